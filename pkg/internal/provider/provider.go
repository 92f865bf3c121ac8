// Package provider is the port to the services that run agents. A driver only translates between its wire and the
// neutral types here: leases, retries, the gate, de-duplication and commits are the host's.
package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Connect returns the driver for a provider, with its credentials.
type Connect func(context.Context, config.Provider) (Driver, error)

// Hosted returns the driver for a provider that keeps sessions.
func (connect Connect) Hosted(ctx context.Context, account config.Provider) (Hosted, error) {
	driver, err := connect(ctx, account)
	hosted, ok := driver.(Hosted)
	if err == nil && !ok {
		err = fmt.Errorf("a provider of kind %s keeps no sessions", account.Kind)
	}
	return hosted, err
}

// Driver speaks one provider's protocol. Its errors are *Error or *Lost, or come from the Host.
type Driver interface {
	// Run starts or resumes a turn. It returns the provider's end of it, or nil once it must wait for tool results.
	Run(ctx context.Context, turn Turn, host Host) (*End, error)
}

// Hosted is a driver whose provider runs the loop, in a session that outlives our workers.
type Hosted interface {
	Driver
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
	Agent *config.Agent
	// Checkpoint is the driver's last, perhaps from an earlier turn. It is nil if there is no provider session yet.
	Checkpoint json.RawMessage
	// Step counts the turn's finished model calls, in our own loop.
	Step int
	// Workspace and Child are for an ACP agent.
	Workspace session.Workspace
	Child     session.ChildState
	// Summary marks a compaction, in which no tool may run.
	Summary bool
}

// Call is a tool call as a provider shows it.
type Call struct {
	ID, Name, Arguments string
	// Server and Tool are set for an MCP tool that the provider calls by itself.
	Server, Tool string
	// Mark is the provider's own verdict, if it has one. Any but allow and deny holds the call for a person.
	Mark session.Verdict
	// Remote means that the provider runs the tool.
	Remote bool
	// Permission is set if a child asks whether it may run the tool.
	Permission *Permission
	// Shared means that other clients may have tools in the session. A call for a tool that we lack then waits for them.
	Shared bool
	// Result is the result that the provider already has.
	Result *session.Result
}

// Host is a driver's way to the ledger. Checkpoint, Identify, Spend, Say, Call, Save and Withdraw stage their arguments; what is staged is
// committed atomically by the next Commit, Intend or Retract, or when Run returns, with or without an error.
type Host interface {
	ChildHost

	Input() ([]session.Part, error)
	// Seed is the latest part of the conversation before this turn, as text. It is empty if there is none.
	Seed() (string, error)
	// History is the whole conversation, this turn included. Every call in it has a result.
	History() ([]session.Entry, error)
	// Approved reports whether a person has allowed a call.
	Approved(providerCallID string) bool
	// Result returns how a call ended, if it has.
	Result(providerCallID string) (session.Result, bool)

	Checkpoint(state any)
	Identify(session.Origin)
	// Spend stages the usage of a model call, of an ACP prompt, or of a hosted turn so far. Nil means that it is not known.
	Spend(*session.Tokens)
	// Say stages an event, unless it is a session.Message or a session.Reasoning whose id is known.
	// The last message said that is not empty, known or not, is the turn's answer.
	Say(session.Payload)
	// Call stages a tool call. Of one whose id is known, it takes only a verdict or a result that is new.
	Call(Call)
	// Delta previews the next piece of a message. A message's deltas must start at its beginning.
	Delta(messageID, text string)

	Commit() error
	// SendBy returns the time by which a request that changes anything must end, so that no successor can overlap it.
	SendBy() (time.Time, error)
	// Intend commits ahead of a request that may start a provider turn or a model call.
	Intend() error
	// Retract commits that the provider has clearly refused that request.
	Retract() error
}

// End is the provider's end of a turn.
type End struct {
	// Failure is nil if the turn completed.
	Failure *session.Failure
	// StopReason is empty for an ordinary end.
	StopReason string
	// Usage is a hosted turn's, without its model and price.
	Usage session.Reading
	// Lost means that the provider session has ended too.
	Lost bool
}

// The stop reasons of an answer that may be cut short.
const (
	MaxTokens = "max_tokens"
	Refusal   = "refusal"
)

// FinishReasons turns those of Chat Completions into stop reasons.
var FinishReasons = map[string]string{"length": MaxTokens, "content_filter": Refusal}
