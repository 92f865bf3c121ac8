package session

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// MaxRunningCalls is how many of a session's tools run at once.
const MaxRunningCalls = 8

// Verdict is the gate's answer, or a person's.
type Verdict string

// The verdicts. Anything else denies.
const (
	Allow Verdict = "allow"
	Ask   Verdict = "ask"
	Deny  Verdict = "deny"
	// Malformed is for a call to no tool, or with arguments that do not fit it.
	Malformed Verdict = "malformed"
)

// CallState is where an open call stands. A finished call leaves the head.
type CallState string

// The states of an open call.
const (
	Held    CallState = "held"
	Ready   CallState = "ready"
	Started CallState = "started"
)

// Call is an open tool call. Its arguments are in the ledger, at CallSeq(ID).
type Call struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	State     CallState `json:"state"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Lease     Lease     `json:"lease,omitzero"`
}

// CallRequest is a call that the model wants, with the gate's verdict on it.
type CallRequest struct {
	ProviderCallID string
	Name           string
	Arguments      json.RawMessage
	Verdict        Verdict
	// Reason tells the model why the call does not run.
	Reason string
}

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	Output  string
}

// Unknown is the result of a call that may have taken effect.
func Unknown(cause string) Result {
	return Result{OutcomeUnknown, "The outcome is unknown: " + cause + ". The action may have taken effect; check before repeating it."}
}

// Calls returns the open calls in one state, oldest first.
func (h Head) Calls(state CallState) []Call {
	if h.Active == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Active.Calls), func(call Call) bool { return call.State != state })
}

// Call returns an open call, or nil.
func (h Head) Call(id string) *Call {
	if h.Active == nil {
		return nil
	}
	if i := slices.IndexFunc(h.Active.Calls, func(call Call) bool { return call.ID == id }); i >= 0 {
		return &h.Active.Calls[i]
	}
	return nil
}

func (c *change) requestCalls(requests []CallRequest) error {
	if len(requests) == 0 {
		return nil
	}
	active := c.Active
	if active.Steps++; active.Steps > active.Pin.MaxSteps {
		return c.endTurn(active.ID, failing(Failure{CodeMaxSteps,
			fmt.Sprintf("the agent asked for more than %d rounds of tool calls; raise its max_steps if that is expected", active.Pin.MaxSteps)}))
	}
	for _, request := range requests {
		call := Call{ID: callID(active.ID, c.Seq+1), Name: request.Name, State: Ready}
		c.emit(active.ID, ToolRequested{CallID: call.ID, Name: call.Name, Arguments: request.Arguments, ProviderCallID: request.ProviderCallID})
		switch request.Verdict {
		case Allow:
			active.Calls = append(active.Calls, call)
		case Ask:
			call.State, call.ExpiresAt = Held, c.now.Add(active.Pin.ApprovalTimeout)
			c.emit(active.ID, ApprovalRequested{CallID: call.ID, Name: call.Name, Arguments: request.Arguments, ExpiresAt: call.ExpiresAt})
			active.Calls = append(active.Calls, call)
		case Malformed:
			c.finishCall(call, Result{OutcomeError, request.Reason})
		default:
			c.finishCall(call, Result{OutcomeDenied, request.Reason})
		}
	}
	return nil
}

func (c *change) finishCall(call Call, result Result) {
	c.emit(c.Active.ID, ToolFinished{CallID: call.ID, Name: call.Name, Outcome: result.Outcome, Output: result.Output})
	c.Active.Calls = slices.DeleteFunc(c.Active.Calls, func(open Call) bool { return open.ID == call.ID })
}

func (c *change) closeOpenCalls() {
	for _, call := range slices.Clone(c.Active.Calls) {
		if call.State == Started {
			c.finishCall(call, Unknown("the turn ended while the tool was running"))
			continue
		}
		if call.State == Held {
			c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: Deny, Cause: CauseCancelled})
		}
		c.finishCall(call, Result{OutcomeCancelled, "The turn ended before the tool ran."})
	}
}

func (c *change) expireCalls() {
	for _, call := range c.Calls(Held) {
		if !c.now.Before(call.ExpiresAt) {
			c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: Deny, Cause: CauseExpired})
			c.finishCall(call, Result{OutcomeDenied, "Nobody approved this call in time, so it did not run."})
		}
	}
	for _, call := range c.Calls(Started) {
		if call.Lease.expired(c.now) {
			c.finishCall(call, Unknown("the worker that ran the tool was lost"))
		}
	}
}

// Decide is a person's answer on a held call. An answer past the approval's time expires it instead.
type Decide struct {
	CallID        string
	Decision      Verdict
	Reason, Actor string
}

func (in Decide) apply(c *change) error {
	call := c.Call(in.CallID)
	if call == nil || call.State != Held {
		return ErrNotHeld
	}
	if !c.now.Before(call.ExpiresAt) {
		c.expireCalls()
		return nil
	}
	c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: in.Decision, Cause: CauseAnswered, Reason: in.Reason, Actor: in.Actor})
	if in.Decision == Allow {
		call.State, call.ExpiresAt = Ready, time.Time{}
		return nil
	}
	denial := "A person denied this call, so it did not run."
	if in.Reason != "" {
		denial += " Their reason: " + in.Reason
	}
	c.finishCall(*call, Result{OutcomeDenied, denial})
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
