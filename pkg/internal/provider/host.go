package provider

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// A host is a driver's only way to the ledger. Most of its methods only stage what they are given: they hold it in
// memory. Everything that is staged goes into one commit at the next Commit, CommitIntent or WithdrawIntent, or when
// Run returns, even with an error.

// Recorder is the part of a host that every driver needs.
type Recorder interface {
	// SetOrigin stages which model serves the turn, and where the provider shows it.
	SetOrigin(session.Origin)
	// AddUsage stages the usage of a model call, of an ACP prompt, or of a hosted turn so far. The host prices it.
	AddUsage(usage.Reading)
	// Emit stages an event. It skips an event.Message or an event.Reasoning whose id the ledger already has.
	// The last message that is not empty, skipped or not, is the turn's answer.
	Emit(event.Payload)
	// Call stages a tool call. Of a call whose id is already known, it takes only a new verdict or result.
	Call(Call)
	// Delta shows readers the next piece of a message. A message's deltas must start at its beginning.
	Delta(messageID, text string)
	// Reasoned says that reasoning is being streamed, so that readers can keep its place ahead of the next message.
	Reasoned()
	// Result returns how a call ended, if it has.
	Result(providerCallID string) (event.Result, bool)

	// CommitIntent must come before a request that may start a provider turn or a model call. If the worker then dies,
	// the ledger shows that something may have been paid for.
	CommitIntent() error
	// WithdrawIntent commits that the provider has clearly refused that request.
	WithdrawIntent() error
}

// LoopHost is the host of Turnbook's own loop, which sends the whole conversation at each step.
type LoopHost interface {
	Recorder
	// History is the whole conversation, this turn included, without what the model has refused before. Every call
	// in it has a result.
	History() ([]event.Entry, error)
	// IsStrict reports whether the turn is under a strict budget.
	IsStrict() bool
	// ReserveIntent is CommitIntent under a strict budget, given the call's tokens. The call must keep to the output
	// limit that it returns.
	ReserveIntent(session.WorstCase) (outputLimit int, _ error)
}

// SessionHost is for a driver whose provider keeps the conversation in a session of its own.
type SessionHost interface {
	Recorder
	// Input is the turn's input.
	Input() ([]event.Part, error)
	// Seed is the latest part of the conversation before this turn, as text for a new provider session.
	Seed() (string, error)
	// Checkpoint stages the state from which the next worker's driver resumes.
	Checkpoint(state any)
	// Commit commits what is staged.
	Commit() error
}

// HostedHost is the host of a driver whose provider runs the loop on its own machines.
type HostedHost interface {
	SessionHost
	// SendBy is the deadline for a request that changes anything, so that it cannot overlap the next worker's.
	SendBy() (time.Time, error)
	// Approved reports whether a person has allowed a call.
	Approved(providerCallID string) bool
}

// ChildHost is the host of a driver that runs a child process.
type ChildHost interface {
	SessionHost
	// SaveFiles stages the files from which another worker can resume the child's session. Nil drops them.
	SaveFiles(files []byte) error
	// LoadFiles returns what was last saved, or nil.
	LoadFiles() ([]byte, error)

	// Changed signals when the session may have moved on, as when a call has been answered.
	Changed() <-chan struct{}
	// Refresh reads what has changed. It fails if the turn is over.
	Refresh() error
	// Permitted reports whether the child may run one of its own tools, and which of its options a person chose.
	Permitted(providerCallID string) (optionID string, _ bool)
	// Withdraw stages that the child no longer waits for a call. If the call has not started, it never will.
	Withdraw(providerCallID string)
}
