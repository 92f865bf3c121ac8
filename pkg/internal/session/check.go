package session

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

const (
	// maxChecks is how often a tool's check is asked about one call.
	maxChecks = 3
	// checkWithin bounds the wait for tool workers that never record an answer.
	checkWithin = 15 * time.Minute
)

// Checkable reports whether a call waits for a tool worker to ask the tool's check.
func (call *Call) Checkable(now time.Time) bool {
	return call != nil && call.State == AwaitingCheck && !now.Before(call.NotBefore)
}

// requestCheck waits out the attempt's timeout, since until then the tool may not even have the request.
func (c *change) requestCheck(call *Call, reason string) {
	call.State = AwaitingCheck
	call.NotBefore = c.now
	if call.CheckAt.After(c.now) {
		call.NotBefore = call.CheckAt
	}
	call.ExpiresAt = call.NotBefore.Add(checkWithin)
	checking := event.ToolChecking{CallID: call.ID, ToolName: call.ToolName, Reason: reason, CheckAt: call.NotBefore}
	c.emit(c.Active.ID, checking)
}

// FinishCheck records what a tool's check said. A check changes nothing at the tool, so it needs no lease.
type FinishCheck struct {
	CallID string
	// Checks is the call's, as the worker read it.
	Checks int
	// Result is unknown if the check could not say, or did not answer.
	Result event.Result
	Jitter float64
}

func (in FinishCheck) apply(c *change) error {
	word := PostResult{
		CallID: in.CallID, Result: in.Result, NoEffect: in.Result.Outcome == event.OutcomeError,
		Author: event.Author{KeyID: event.CheckKeyID},
	}
	call := c.Call(in.CallID)
	isKnown := in.Result.Outcome != event.OutcomeUnknown
	switch {
	case call == nil && isKnown && !c.Deleted():
		return c.recordLate(word)
	case call == nil:
	case isKnown:
		c.finishOnWordOf(*call, word)
	case call.State != AwaitingCheck || call.Checks != in.Checks:
	case call.Checks+1 < maxChecks:
		call.NotBefore = c.now.Add(retryDelay(call.Checks, 0, in.Jitter))
		call.Checks++
	default:
		c.giveUpChecking(call)
	}
	return nil
}

func (c *change) giveUpChecking(call *Call) {
	call.CheckAt = time.Time{}
	c.conclude(call, event.UnknownResult("the tool gave no answer, and its check could not say how the call ended"))
}
