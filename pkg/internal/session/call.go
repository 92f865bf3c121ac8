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
	// Decided is for a call that the provider holds too. Our verdict takes effect once a stream worker has seen that
	// nobody settled the call there first.
	Decided CallState = "decided"
	// Awaited is for a call whose result a client is to post.
	Awaited CallState = "awaited"
	// Remote is for a call that the provider is running.
	Remote CallState = "remote"
)

// Runner is who runs a call once the gate lets it through.
type Runner string

// The runners.
const (
	ByTurnbook Runner = "turnbook"
	ByClient   Runner = "client"
	ByProvider Runner = "provider"
)

// Call is an open tool call. Its arguments are in the ledger, at CallSeq(ID).
type Call struct {
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	State  CallState `json:"state"`
	Runner Runner    `json:"runner"`
	// Confirm means that the provider holds the call too, and waits for our verdict.
	Confirm bool `json:"confirm,omitzero"`
	// Verdict numbers the decision on a Decided call, and Denial is what the model is told if that was no.
	Verdict   int       `json:"verdict,omitzero"`
	Denial    string    `json:"denial,omitzero"`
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
	Reason  string
	Runner  Runner
	Confirm bool
	// Result is set if the call had ended at the provider before we saw it.
	Result *Result
}

// Result is how a call ended.
type Result struct {
	Outcome Outcome
	Output  string
	Blocks  []json.RawMessage
}

// Unknown is the result of a call that may have taken effect.
func Unknown(cause string) Result {
	return Result{Outcome: OutcomeUnknown, Output: "The outcome is unknown: " + cause + ". The action may have taken effect; check before repeating it."}
}

// Calls returns the open calls in any of the states, oldest first.
func (h Head) Calls(states ...CallState) []Call {
	if h.Active == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.Active.Calls), func(call Call) bool { return !slices.Contains(states, call.State) })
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
		call := Call{ID: callID(active.ID, c.Seq+1), Name: request.Name, Runner: request.Runner, Confirm: request.Confirm}
		c.emit(active.ID, ToolRequested{
			CallID: call.ID, Name: call.Name, Arguments: request.Arguments, ProviderCallID: request.ProviderCallID, Runner: call.Runner,
		})
		switch {
		case request.Result != nil:
			c.finishCall(call, *request.Result)
		case request.Verdict == Allow:
			c.admit(&call)
			active.Calls = append(active.Calls, call)
		case request.Verdict == Ask:
			call.State, call.ExpiresAt = Held, c.now.Add(active.Pin.ApprovalTimeout)
			c.emit(active.ID, ApprovalRequested{CallID: call.ID, Name: call.Name, Arguments: request.Arguments, ExpiresAt: call.ExpiresAt})
			active.Calls = append(active.Calls, call)
		case request.Verdict == Malformed:
			c.finishCall(call, Result{Outcome: OutcomeError, Output: request.Reason})
		default:
			c.finishCall(call, Result{Outcome: OutcomeDenied, Output: request.Reason})
		}
	}
	return nil
}

// admit hands a call that has passed the gate to its runner.
func (c *change) admit(call *Call) {
	call.State, call.ExpiresAt = Ready, time.Time{}
	switch call.Runner {
	case ByClient:
		call.State, call.ExpiresAt = Awaited, c.now.Add(c.Active.Pin.ApprovalTimeout)
		c.Active.Unreported = true
	case ByProvider:
		call.State = Remote
	}
}

func (c *change) finishCall(call Call, result Result) {
	c.emit(c.Active.ID, ToolFinished{CallID: call.ID, Name: call.Name, Outcome: result.Outcome, Output: result.Output, Blocks: result.Blocks})
	c.Active.Calls = slices.DeleteFunc(c.Active.Calls, func(open Call) bool { return open.ID == call.ID })
}

// closeCall finishes a call in whatever state it is.
func (c *change) closeCall(call Call, result Result) {
	if call.State == Held {
		c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: Deny, Cause: CauseCancelled})
	}
	c.finishCall(call, result)
}

func (c *change) closeOpenCalls() {
	for _, call := range slices.Clone(c.Active.Calls) {
		if call.State == Held || call.State == Ready || call.State == Decided && call.Runner == ByTurnbook {
			c.closeCall(call, Result{Outcome: OutcomeCancelled, Output: "The turn ended before the tool ran."})
		} else {
			c.closeCall(call, Unknown("the turn ended before the tool's result came"))
		}
	}
}

func (c *change) expireCalls() {
	for _, call := range c.Calls(Held) {
		if !c.now.Before(call.ExpiresAt) {
			c.emit(c.Active.ID, ApprovalResolved{CallID: call.ID, Decision: Deny, Cause: CauseExpired})
			c.finishCall(call, Result{Outcome: OutcomeDenied, Output: "Nobody approved this call in time, so it did not run."})
		}
	}
	for _, call := range c.Calls(Awaited) {
		if !c.now.Before(call.ExpiresAt) {
			c.finishCall(call, Unknown("no result was posted in time"))
		}
	}
	for _, call := range c.Calls(Started) {
		if call.Lease.expired(c.now) {
			c.finishCall(call, Unknown("the worker that ran the tool was lost"))
		}
	}
}
