package frontend

import (
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// View shows a turn in one protocol.
type View interface {
	// Show takes one of this file's updates, and reports whether the view is complete.
	Show(update any) (isComplete bool)
}

// Preview continues a message that is still being written.
type Preview struct {
	MessageID, Text string
	// ReasoningID is set with a message's first piece if a Reasoning will follow that belongs ahead of the message.
	ReasoningID string
}

// Message is a finished message. Its ID is unique in the session, which a provider's need not be.
type Message struct {
	ID, Text string
	// Rest is what the previews have not shown. If Anew, those were from a failed attempt, and Rest is all of the text.
	Rest string
	Anew bool
}

// Reasoning is a summary of the model's reasoning.
type Reasoning struct{ ID, Text string }

// Call is a tool call, with its latest arguments.
type Call struct {
	ID, Name  string
	Arguments json.RawMessage
	IsClients bool
	// InChild means that it is a call of an agent that the turn has called. It has no Finished update.
	InChild bool
}

// CallOf is a call that waits.
func CallOf(call turns.Pending) Call {
	return Call{call.CallID, call.Name, call.Arguments, call.Runner == event.ByClient, call.SessionID != ""}
}

// Requested is a call that the model has asked for. It has not passed the gate, so a front end must not run it.
type Requested struct{ Call }

// Started is a call that Turnbook has begun to run.
type Started struct{ Call }

// Released is a call to a client tool that has passed the gate.
type Released struct{ Call }

// Asked is a request for an approval.
type Asked struct {
	Call
	QuestionID string
}

// Answered is a vote, an edit or a decision about a call. Only a decision has Resolved.
type Answered struct {
	Call
	Resolved *event.ApprovalResolved
}

// Finished is a call with its result.
type Finished struct {
	Call
	event.Result
}

// Spent adds to the turn's tokens.
type Spent struct{ usage.Tokens }

// Waiting means that only an answer from outside can move the turn on. It repeats for as long as that is so.
type Waiting struct{ Pending []turns.Pending }

// HeldUp means that the turn is queued behind one that waits for a person. Its Message tells the user so.
type HeldUp struct{ Message }

// Ended is the end of the turn.
type Ended struct {
	Status     session.Status
	StopReason string
	OutputJSON json.RawMessage
	Failure    event.Failure
	Usage      usage.Usage
}

// Unfinished is the failure that a stream ends with when its turn goes on. A client would take a stream that just stops
// for a success.
func Unfinished(remedy string) event.Failure {
	return event.Failure{Code: "unfinished", Message: "the stream ended before the turn did; " + remedy}
}
