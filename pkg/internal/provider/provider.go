// Package provider is the port to the services that run agents. A driver only translates between its wire and the
// neutral types here: leases, retries, the gate, de-duplication and commits are the host's.
package provider

import (
	"context"
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Connect returns the driver for a provider, with its credentials.
type Connect func(context.Context, config.Provider) (Driver, error)

// Driver speaks one provider's protocol. Its errors are *Error or *Lost, or come from the Host.
type Driver interface {
	// Run starts or resumes a turn. It returns the provider's end of it, or nil once it must wait for tool results.
	Run(ctx context.Context, turn Turn, host Host) (*End, error)
	// Halt returns, with a newer checkpoint, once the provider no longer runs the checkpoint's turn.
	// It sends nothing after ctx has ended.
	Halt(ctx context.Context, checkpoint json.RawMessage) (json.RawMessage, error)
	// Usage reads the usage of the checkpoint's turn. It leaves the price to the caller.
	Usage(ctx context.Context, checkpoint json.RawMessage) (session.Reading, error)
	// Delete removes the checkpoint's provider session.
	Delete(ctx context.Context, checkpoint json.RawMessage) error
}

// Turn is what a driver is to run.
type Turn struct {
	Session session.Ref
	ID      string
	// Agent is the pinned definition, with the session's own instructions appended.
	Agent config.Agent
	// Checkpoint is the driver's last, perhaps from an earlier turn. It is nil if there is no provider session yet.
	Checkpoint json.RawMessage
}

// Host is a driver's way to the ledger. Checkpoint, Identify, Say and Call stage their arguments; what is staged is
// committed atomically by the next Commit, Intend or Retract, or when Run returns, with or without an error.
type Host interface {
	Input() ([]session.Part, error)
	// Transcript is the latest part of the conversation before this turn.
	Transcript() (Transcript, error)
	// Result returns how a call ended, if it has.
	Result(providerCallID string) (session.Result, bool)

	Checkpoint(state any)
	Identify(session.Origin)
	// Say stages a session.Message or a session.Reasoning, unless one with its id is known.
	// The last message said that is not empty, known or not, is the turn's answer.
	Say(session.Payload)
	// Call stages a tool call, unless one with its id is known.
	Call(providerCallID, name, arguments string)
	// Delta previews the next piece of a message. A message's deltas must start at its beginning.
	Delta(messageID, text string)

	Commit() error
	// SendBy returns the time by which a request that changes anything must end, so that no successor can overlap it.
	SendBy() (time.Time, error)
	// Intend commits ahead of a request that may start a provider turn.
	Intend() error
	// Retract commits that the provider has clearly refused that request.
	Retract() error
}

// End is the provider's end of a turn.
type End struct {
	// Failure is nil if the turn completed.
	Failure *session.Failure
	// Tokens is nil if the usage is not known yet.
	Tokens *session.Tokens
}

// Error is a provider's refusal, or a failure to reach it. Its message is stored, so it must hold no secret.
type Error struct {
	session.Failure
	// Passing means that a later try may work, though not sooner than After.
	Passing bool
	After   time.Duration
}

func (e *Error) Error() string { return e.Message }

// Passing returns an error that is worth another try.
func Passing(message string) *Error {
	return &Error{Failure: session.Failure{Code: session.CodeProvider, Message: message}, Passing: true}
}

// Final returns an error that fails the turn.
func Final(message string) *Error {
	return &Error{Failure: session.Failure{Code: session.CodeProvider, Message: message}}
}

// Lost means that the provider session cannot be used any more.
type Lost struct {
	Reason string
	// Begun means that the provider had begun the turn. The turn then fails, since running it anew could repeat a tool.
	Begun bool
}

func (l *Lost) Error() string { return l.Reason }
