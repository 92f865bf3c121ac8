package client

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"time"
)

// Event is one entry of a session's ledger.
type Event struct {
	// Seq counts from 1 in each session, without a gap.
	Seq    int64           `json:"seq"`
	Type   string          `json:"type"`
	Time   time.Time       `json:"time"`
	TurnID string          `json:"turn_id,omitzero"`
	Data   json.RawMessage `json:"data"`
}

// Payload decodes the event's data as one of this package's payload types. It is nil for any other type of event.
func (e Event) Payload() any {
	switch e.Type {
	case "turn.accepted":
		return decode[TurnAccepted](e)
	case "message":
		return decode[Message](e)
	case "reasoning":
		return decode[Reasoning](e)
	case "tool.requested":
		return decode[ToolRequested](e)
	case "approval.requested":
		return decode[ApprovalRequested](e)
	case "approval.voted":
		return decode[ApprovalVoted](e)
	case "approval.edited":
		return decode[ApprovalEdited](e)
	case "approval.resolved":
		return decode[ApprovalResolved](e)
	case "result.requested":
		return decode[ResultRequested](e)
	case "tool.finished":
		return decode[ToolFinished](e)
	case "model.fell_back":
		return decode[ModelFellBack](e)
	case "usage.recorded":
		return decode[UsageRecorded](e)
	case "turn.completed", "turn.failed", "turn.cancelled":
		ended := TurnEnded{Status: Status(strings.TrimPrefix(e.Type, "turn."))}
		_ = json.Unmarshal(e.Data, &ended)
		return ended
	}
	return nil
}

func decode[P any](e Event) (payload P) {
	_ = json.Unmarshal(e.Data, &payload)
	return payload
}

// The payloads.
type (
	// TurnAccepted holds a turn's input.
	TurnAccepted struct {
		Input []Part `json:"input"`
		// Context is what the model got with the input.
		Context string `json:"context,omitempty"`
	}
	// Message is a whole message from the agent.
	Message struct {
		ID   string `json:"message_id"`
		Text string `json:"text"`
	}
	// Reasoning is a summary of the model's reasoning.
	Reasoning struct {
		Text string `json:"text"`
	}
	// ToolRequested is a call that the model wants. It has not passed the gate yet.
	ToolRequested Call
	// ApprovalRequested asks a person about a call.
	ApprovalRequested Call
	// ResultRequested says that a call waits for its result to be posted. Its arguments are in its ToolRequested, or
	// else in its last ApprovalEdited. A child session's call has them here.
	ResultRequested Call
	// ApprovalResolved is the answer to an approval.
	ApprovalResolved struct {
		CallID string `json:"call_id"`
		Answer
		// Cause is answered, remembered, policy, expired, cancelled or agent_exited.
		Cause string `json:"cause"`
		// VotesNeeded is set only by Client.Answer, if the call still waits for that many more approvers.
		VotesNeeded int `json:"votes_needed,omitempty"`
	}
	// ApprovalVoted is one of several allows that a call needs. The last one is its ApprovalResolved.
	ApprovalVoted struct {
		CallID string `json:"call_id"`
		Vote
		VotesNeeded int `json:"votes_needed"`
	}
	// ApprovalEdited replaces a call's arguments.
	ApprovalEdited struct {
		CallID    string          `json:"call_id"`
		Arguments json.RawMessage `json:"arguments"`
		Vote
	}
	// ToolFinished closes a call.
	ToolFinished struct {
		CallID string `json:"call_id"`
		Name   string `json:"name"`
		// Outcome is ok, error, denied, cancelled or unknown.
		Outcome string `json:"outcome"`
		Output  string `json:"output"`
	}
	// ModelFellBack says that the turn goes on with the next of its agent's fallbacks.
	ModelFellBack struct {
		From  string  `json:"from"`
		To    string  `json:"to"`
		Error Failure `json:"error"`
	}
	// UsageRecorded changes a turn's usage, perhaps after its end.
	UsageRecorded struct {
		Change Figures `json:"change"`
		Usage  Usage   `json:"usage"`
		// SessionID is set if the change is a child session's, whose own ledger has it too.
		SessionID string `json:"session_id,omitempty"`
	}
	// TurnEnded is any of a turn's terminal events.
	TurnEnded struct {
		Status     Status   `json:"-"`
		Output     string   `json:"output"`
		StopReason string   `json:"stop_reason"`
		Error      *Failure `json:"error"`
		Usage      Usage    `json:"usage"`
	}
)

// Events lists a session's events after a sequence number, as far as they go now.
func (c *Client) Events(ctx context.Context, sessionID string, after int64) iter.Seq2[Event, error] {
	return list[Event](
		ctx,
		c,
		sessionPath(sessionID, "events"),
		query("after", fmt.Sprint(after), "limit", "1000"),
		"after",
	)
}
