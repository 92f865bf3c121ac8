package session

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// MaxToolAttempts is how often an idempotent call is tried.
const MaxToolAttempts = 5

// Startable reports whether a call waits for a tool worker.
func (call *Call) Startable(now time.Time) bool {
	return call != nil && (call.State == Ready || call.State == Retrying) && !now.Before(call.NotBefore)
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
	// Arguments are what the worker will send, and Terms what the present config asks of them. Repeats is that of the
	// call as the worker read it. If the call has asked again since, they may be out of date, and it does not start.
	Arguments json.RawMessage
	Terms     Terms
	Repeats   int
	// CheckAfter is the attempt's timeout, if the tool has a check.
	CheckAfter time.Duration
	// Builtin is set for a tool that the state machine runs itself.
	Builtin Builtin
}

// Builtin is a TimerCall or an AgentCall.
type Builtin interface {
	// obstacle says why the call cannot run. It is empty if the call can.
	obstacle(*change) string
	start(*change, *Call) error
}

func (in StartCall) apply(c *change) error {
	call := c.Call(in.CallID)
	if !call.Startable(c.now) || c.Active.timedOut(c.now) || call.Repeats != in.Repeats {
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
	case in.Builtin != nil && in.Builtin.obstacle(c) != "":
		c.conclude(call, event.NotRun(in.Builtin.obstacle(c)))
		return nil
	default:
		if mayStart, err := in.admit(c, call); !mayStart {
			return err
		}
	}
	call.NotBefore = time.Time{}
	if call.Reserved {
		call.Effects++
	}
	if call.Runner == event.ByClient {
		c.requestResult(call)
		return nil
	}
	if in.Builtin != nil {
		return in.Builtin.start(c, call)
	}
	call.State = Started
	call.Lease = c.newLease(in.Owner)
	call.CheckAt = time.Time{}
	if in.CheckAfter > 0 {
		call.CheckAt = c.now.Add(in.CheckAfter)
	}
	if in.TokenHash != "" {
		call.TokenHashes = slices.Concat(call.TokenHashes, []string{in.TokenHash})
	}
	c.markStarted(call, event.ToolStarted{TokenHash: in.TokenHash})
	return nil
}

func (c *change) markStarted(call *Call, started event.ToolStarted) {
	call.Attempts++
	c.Active.ResultUnseen = true
	started.CallID = call.ID
	started.ToolName = call.ToolName
	started.Attempt = call.Attempts
	c.emit(c.Active.ID, started)
}

// admit is the last part of the gate, which depends on other calls. If the call may start, it reserves for it.
func (in StartCall) admit(c *change, call *Call) (mayStart bool, _ error) {
	if isFirst, err := c.awaitOriginal(call, in.Terms); !isFirst {
		return false, err
	}
	over, err := c.overLimits(in.Terms.Limits)
	switch {
	case err != nil:
		return false, err
	case over.denies:
		c.finishCall(*call, over.denial())
		return false, nil
	case over.reason != "" && call.OverLimit == "", len(call.Votes) < in.Terms.Approvers:
		call.OverLimit = over.reason
		c.askAgain(call, in.Arguments, in.Terms)
		return false, nil
	}
	err = c.reserve(call, in.Terms)
	return err == nil, err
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
	// NoEffect means that nothing was sent, or that the tool refused the request.
	NoEffect bool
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
	late := PostResult{CallID: in.Call.ID, Result: in.Result, NoEffect: in.NoEffect}
	switch {
	case call != nil && call.Lease.Owner == in.Call.Lease.Owner:
		c.endAttempt(call, in.Attempt, in.Jitter)
	case conclusive && call != nil:
		c.finishOnWordOf(*call, late)
	case conclusive && !c.Deleted():
		return c.recordLate(late)
	}
	return nil
}

func (c *change) endAttempt(call *Call, attempt Attempt, jitter float64) {
	call.Lease = Lease{}
	if attempt.NoEffect && call.Reserved {
		call.Effects--
	}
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

// conclude finishes a call that will not be tried again. If its outcome is unknown, it first asks the tool's check, and
// then a person, as far as its policy says so.
func (c *change) conclude(call *Call, result event.Result) {
	if call.MayHaveRun && result.Outcome != event.OutcomeOK && result.Outcome != event.OutcomeUnknown {
		result = event.Result{
			Outcome: event.OutcomeUnknown,
			Output:  event.UnknownResult("an attempt got no answer").Output + " The last attempt: " + result.Output,
		}
	}
	if result.Outcome == event.OutcomeUnknown && !call.CheckAt.IsZero() {
		c.requestCheck(call, result.Output)
		return
	}
	if result.Outcome != event.OutcomeUnknown || !call.AskIfUnknown {
		c.finishCall(*call, result)
		return
	}
	call.State = AwaitingResolution
	call.ExpiresAt = c.now.Add(c.Active.Pin.ApprovalTimeout)
	call.NotBefore = time.Time{}
	call.ResolutionSeq = c.emit(
		c.Active.ID,
		event.ResolutionRequested{CallID: call.ID, ToolName: call.ToolName, Reason: result.Output, ExpiresAt: call.ExpiresAt},
	)
}
