package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// MaxToolAttempts is how often an idempotent call is tried.
const MaxToolAttempts = 5

// Startable reports whether a call waits for a tool worker.
func (call *Call) Startable(now time.Time) bool {
	return call != nil && (call.State == Ready || call.State == Retrying && !now.Before(call.NotBefore))
}

func (h Head) freeSlots() int {
	free := MaxRunningCalls
	for range h.callsIn(Started, Retrying) {
		free--
	}
	return free
}

// PickUpCall starts the turn's clock, which is stopped while its call waits in a queue. So if workers keep failing
// to prepare the call, the turn still ends, by its timeout.
type PickUpCall struct{ CallID string }

func (in PickUpCall) apply(c *change) error {
	if call := c.Call(in.CallID); call.Startable(c.now) {
		call.PickedUp = true
	}
	return nil
}

// pickedUpCall returns a call that a tool worker has taken and not started, or nil.
func (h Head) pickedUpCall() *Call {
	for call := range h.callsIn(Ready, Retrying) {
		if call.PickedUp {
			return call
		}
	}
	return nil
}

// StartCall is committed before a tool runs, so that a crash can never run it twice unnoticed. The worker may run the
// tool only if the call's lease is then its own.
type StartCall struct {
	CallID, Owner string
	// TokenHash is the hash of an async tool's callback token.
	TokenHash string
	// Instead, if set, ends the call with this result and does not start it.
	Instead *event.Result
}

func (in StartCall) apply(c *change) error {
	call := c.Call(in.CallID)
	if !call.Startable(c.now) || c.Active.timedOut(c.now) {
		return nil
	}
	call.PickedUp = false
	switch {
	case in.Instead != nil:
		c.conclude(call, *in.Instead)
		return nil
	case call.State == Retrying:
	case c.freeSlots() == 0:
		return nil
	default:
		if first, err := c.claimDedupeKey(call); !first {
			return err
		}
	}
	if call.Runner == event.ByClient {
		c.requestResult(call)
		return nil
	}
	call.State = Started
	call.Lease = c.newLease(in.Owner)
	call.NotBefore = time.Time{}
	call.Attempts++
	if in.TokenHash != "" {
		call.TokenHashes = slices.Concat(call.TokenHashes, []string{in.TokenHash})
	}
	c.Active.ResultUnseen = true
	c.emit(
		c.Active.ID,
		event.ToolStarted{CallID: call.ID, ToolName: call.ToolName, Attempt: call.Attempts, TokenHash: in.TokenHash},
	)
	return nil
}

// KeepCall is a tool worker's heartbeat.
type KeepCall struct{ CallID, Owner string }

// IsIdle makes KeepCall a Heartbeat.
func (in KeepCall) IsIdle(head *Head, env Env) bool {
	call := head.Call(in.CallID)
	return call != nil && call.Lease.isFresh(in.Owner, env)
}

func (in KeepCall) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil {
		return ErrFenced
	}
	return c.renew(&call.Lease, in.Owner)
}

// Attempt is how one try at a tool ended.
type Attempt struct {
	event.Result
	// Retryable means that another attempt may work. After is the least delay that the tool asked for.
	Retryable bool
	After     time.Duration
	// ResultLater means that an async tool has taken the call, and will post its result.
	ResultLater bool
}

// FinishCall records how an attempt ended. It also takes the result of a worker whose lease has expired, because that
// is the only way to learn what the tool did.
type FinishCall struct {
	// Call is the call as the worker started it.
	Call Call
	Attempt
	// Jitter, from 0 to 1, lengthens the delay before a retry by up to a half.
	Jitter float64
}

func (in FinishCall) apply(c *change) error {
	call := c.Call(in.Call.ID)
	// An idempotent tool may have had other attempts, so one error does not say how the call ended.
	conclusive := !in.ResultLater &&
		(in.Outcome == event.OutcomeOK || in.Outcome == event.OutcomeError && !in.Call.Idempotent)
	switch {
	case call != nil && call.Lease.Owner == in.Call.Lease.Owner:
		c.endAttempt(call, in.Attempt, in.Jitter)
	case conclusive && call != nil:
		c.finishCall(*call, in.Result)
	case conclusive && !c.Deleted():
		return c.recordLate(in.Call.ID, in.Result, event.Author{})
	}
	return nil
}

func (c *change) endAttempt(call *Call, attempt Attempt, jitter float64) {
	call.Lease = Lease{}
	unknown := attempt.Outcome == event.OutcomeUnknown
	switch {
	case attempt.ResultLater:
		c.requestResult(call)
	case call.Idempotent && call.Attempts < MaxToolAttempts && (unknown || attempt.Retryable):
		call.State = Retrying
		call.MayHaveRun = call.MayHaveRun || unknown
		call.NotBefore = c.now.Add(retryDelay(call.Attempts-1, min(attempt.After, maxRetryDelay), jitter))
		c.emit(
			c.Active.ID,
			event.ToolRetrying{
				CallID:        call.ID,
				ToolName:      call.ToolName,
				Attempt:       call.Attempts,
				Result:        attempt.Result,
				NextAttemptAt: call.NotBefore,
			},
		)
	default:
		c.conclude(call, attempt.Result)
	}
}

func (c *change) requestResult(call *Call) {
	call.State, call.ExpiresAt = AwaitingResult, c.now.Add(cmp.Or(call.ResultTimeout, c.Active.Pin.ApprovalTimeout))
	c.Active.ResultUnseen = true
	c.emit(
		c.Active.ID,
		event.ResultRequested{CallID: call.ID, ToolName: call.ToolName, Runner: call.Runner, ExpiresAt: call.ExpiresAt},
	)
}

// conclude finishes a call that will not be tried again. If its outcome is unknown and its policy says so, it asks a
// person instead.
func (c *change) conclude(call *Call, result event.Result) {
	if call.MayHaveRun && result.Outcome != event.OutcomeOK && result.Outcome != event.OutcomeUnknown {
		result = event.Result{
			Outcome: event.OutcomeUnknown,
			Output:  event.UnknownResult("an attempt got no answer").Output + " The last attempt: " + result.Output,
		}
	}
	if result.Outcome != event.OutcomeUnknown || !call.AskIfUnknown {
		c.finishCall(*call, result)
		return
	}
	call.State = AwaitingResolution
	call.ExpiresAt = c.now.Add(c.Active.Pin.ApprovalTimeout)
	call.NotBefore = time.Time{}
	c.emit(
		c.Active.ID,
		event.ResolutionRequested{CallID: call.ID, ToolName: call.ToolName, Reason: result.Output, ExpiresAt: call.ExpiresAt},
	)
}
