// Package provider defines the interfaces to the services that run agents. A driver only translates between its
// vendor's API and the types here. The host takes care of leases, retries, the gate, de-duplication and commits.
package provider

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Connect returns the driver for a provider, with its credentials.
type Connect func(context.Context, config.Provider) (Driver, error)

// Hosted returns the driver for a provider that keeps sessions.
func (connect Connect) Hosted(ctx context.Context, account config.Provider) (HostedDriver, error) {
	driver, err := connect(ctx, account)
	hosted, ok := driver.(HostedDriver)
	if err == nil && !ok {
		err = fmt.Errorf("a provider of kind %s keeps no sessions", account.Kind)
	}
	return hosted, err
}

// Driver is a LoopDriver, a HostedDriver or a ChildDriver. They differ in what they need of their host.
//
// Run starts or resumes a turn. It returns the provider's end of the turn, or nil once it must wait for tool results.
// Its errors are *Error or *Lost, or come from the host.
type Driver any

// LoopDriver is Turnbook's own loop over a model API.
type LoopDriver interface {
	Run(ctx context.Context, turn Turn, host LoopHost) (*End, error)
}

// ChildDriver talks to a child process that runs the loop.
type ChildDriver interface {
	Run(ctx context.Context, turn Turn, host ChildHost) (*End, error)
}

// HostedDriver talks to a provider that runs the loop, in a session that outlives our workers.
type HostedDriver interface {
	Run(ctx context.Context, turn Turn, host HostedHost) (*End, error)
	// Halt returns, with a newer checkpoint, once the provider no longer runs the checkpoint's turn.
	// It sends nothing after ctx has ended.
	Halt(ctx context.Context, checkpoint json.RawMessage) (json.RawMessage, error)
	// Usage reads the usage of the checkpoint's turn. It leaves the price to the caller.
	Usage(ctx context.Context, checkpoint json.RawMessage) (usage.Reading, error)
	// Delete removes the checkpoint's provider session.
	Delete(ctx context.Context, checkpoint json.RawMessage) error
}

// Turn is what a driver is to run.
type Turn struct {
	Session session.Ref
	ID      string
	// Agent is the pinned definition, with the session's own instructions appended.
	Agent *config.Agent
	// Checkpoint is the last one that the driver saved, perhaps in an earlier turn. It is nil if there is no provider
	// session yet.
	Checkpoint json.RawMessage
	// Step counts the turn's finished model calls, in our own loop.
	Step int
	// Rounds counts the turn's rounds of tool calls.
	Rounds int
	// Failures counts the provider's retryable errors since the model last answered, and Silences those of them in
	// which it sent nothing for too long.
	Failures, Silences int
	// Compacted means that the conversation has been compacted since the model last answered.
	Compacted bool
	// Workspace and Child are for an ACP agent.
	Workspace event.Workspace
	Child     session.ChildState
	// Summary marks a compaction, in which no tool may run.
	Summary bool
	// NeedsProof means that the summary's chunk would be skipped if it were refused, though the provider has not yet
	// been seen to write any summary.
	NeedsProof bool
}

// Call is a tool call as a provider shows it.
type Call struct {
	ID, Name, Arguments string
	// Server and Tool are set for an MCP tool that the provider calls by itself.
	Server, Tool string
	// Verdict is the provider's own verdict, if it has one. Any but allow and deny holds the call for a person.
	Verdict event.Verdict
	// Remote means that the provider runs the tool.
	Remote bool
	// Permission is set if a child asks whether it may run the tool.
	Permission *Permission
	// Shared means that other clients may have tools in the session. A call for a tool that we lack then waits for them.
	Shared bool
	// Result is the result that the provider already has.
	Result *event.Result
}

// End is the provider's end of a turn.
type End struct {
	// Failure is nil if the turn completed.
	Failure *event.Failure
	// StopReason is empty for an ordinary end.
	StopReason string
	// Usage is a hosted turn's, without its model and price.
	Usage usage.Reading
	// Lost means that the provider session has ended too.
	Lost bool
	// Compact means that the turn has not ended, and goes on once the conversation has been compacted.
	Compact bool
}

// The stop reasons of an answer that may be cut short.
const (
	MaxTokens = "max_tokens"
	Refusal   = event.RefusalStop
)

// FinishReasons maps the vendors' reasons for cutting an answer short to stop reasons.
var FinishReasons = map[string]string{
	"length": MaxTokens, "model_length": MaxTokens, "max_tokens": MaxTokens, "model_context_window_exceeded": MaxTokens,
	"content_filter": Refusal, "refusal": Refusal, "sensitive": Refusal, "safety": Refusal,
}
