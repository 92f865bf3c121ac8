package session

import "time"

// Decide is a person's answer on a held call. An answer past the approval's time expires it instead.
type Decide struct {
	CallID        string
	Decision      Verdict
	Reason, Actor string
}

func (in Decide) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil || call.State != Held {
		return ErrNotPending
	}
	if !c.now.Before(call.ExpiresAt) {
		c.expireCalls()
		return nil
	}
	c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: in.Decision, Cause: CauseAnswered, Reason: in.Reason, Actor: in.Actor})
	if in.Decision != Allow {
		call.Denial = "A person denied this call, so it did not run."
		if in.Reason != "" {
			call.Denial += " Their reason: " + in.Reason
		}
	}
	if !call.Confirm {
		c.enforce(call)
		return nil
	}
	c.Active.Verdicts++
	call.State, call.Verdict, call.ExpiresAt = Decided, c.Active.Verdicts, time.Time{}
	return nil
}

// enforce acts on the decision about a call.
func (c *change) enforce(call *Call) {
	if call.Denial == "" {
		c.admit(call)
	} else {
		c.finishCall(*call, Result{Outcome: OutcomeDenied, Output: call.Denial})
	}
}

// PostResult is a client's result for a call that awaits one.
type PostResult struct {
	CallID string
	Result Result
}

func (in PostResult) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil || call.State != Awaited {
		return ErrNotPending
	}
	c.finishCall(*call, in.Result)
	return nil
}

// StartCall is written ahead of running a tool. The worker may run it only if the call's lease is then its own.
type StartCall struct {
	CallID, Owner string
	// Instead, if set, ends the call with this result and does not start it.
	Instead *Result
}

func (in StartCall) apply(c *change) error {
	call := c.Call(in.CallID)
	switch {
	case call == nil || call.State != Ready || c.Active.timedOut(c.now):
	case in.Instead != nil:
		c.finishCall(*call, *in.Instead)
	case len(c.Calls(Started)) < MaxRunningCalls:
		call.State, call.Lease = Started, c.newLease(in.Owner)
		c.Active.Unreported = true
		c.emit(c.Active.ID, ToolStarted{CallID: call.ID, Name: call.Name})
	}
	return nil
}

// KeepCall is a tool worker's heartbeat.
type KeepCall struct{ CallID, Owner string }

func (in KeepCall) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil {
		return ErrFenced
	}
	return c.keep(&call.Lease, in.Owner)
}

// FinishCall records a tool's result.
type FinishCall struct {
	CallID, Owner string
	Result        Result
}

func (in FinishCall) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil || call.Lease.Owner != in.Owner {
		return ErrFenced
	}
	c.finishCall(*call, in.Result)
	return nil
}
