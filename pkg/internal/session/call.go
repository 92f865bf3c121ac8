package session

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// MaxRunningCalls is how many of a session's tools run at once.
const MaxRunningCalls = 8

// CallState is where an open call stands. A finished call leaves the head.
type CallState string

// The states of an open call.
const (
	AwaitingApproval CallState = "held"
	Ready            CallState = "ready"
	Started          CallState = "started"
	// Retrying is for an idempotent call between two attempts. It keeps its place among the running calls.
	Retrying CallState = "retrying"
	// AwaitingOriginal is for a call that repeats one which is still open, and waits to see how that ends.
	AwaitingOriginal CallState = "behind"
	// Decided is for a call that the provider holds too. Our verdict takes effect once a stream worker has seen that
	// nobody settled the call there first.
	Decided CallState = "decided"
	// AwaitingResult is for a call whose result a client or an async tool is to post.
	AwaitingResult CallState = "awaited"
	// AwaitingResolution is for a call whose outcome is unknown, until a person says how it ended.
	AwaitingResolution CallState = "unresolved"
	// AtProvider is for a call that the provider is running.
	AtProvider CallState = "remote"
)

var (
	// PersonStates are those in which a call waits for a person, and PendingStates for anybody outside.
	PersonStates  = []CallState{AwaitingApproval, AwaitingResolution}
	PendingStates = []CallState{AwaitingApproval, AwaitingResolution, AwaitingResult}

	workingStates = []CallState{Ready, Started, Retrying}
	// In begunStates, a tool may have taken effect.
	begunStates = []CallState{Started, Retrying, AwaitingResult, AwaitingResolution}
)

// CallPolicy is how a call's side effect is looked after.
type CallPolicy struct {
	Idempotent   bool `json:"idempotent,omitzero"`
	Async        bool `json:"async,omitzero"`
	AskIfUnknown bool `json:"ask_if_unknown,omitzero"`
	// DedupeKey, if set, is the same for the calls that stand for one action.
	DedupeKey string `json:"dedupe_key,omitzero"`
	// ResultTimeout bounds the wait for a posted result. The default is the agent's approval timeout.
	ResultTimeout time.Duration `json:"result_timeout,omitzero"`
}

// Call is an open tool call. Its arguments are in the ledger, at CallSeq(ID).
type Call struct {
	ID string `json:"id"`
	event.ToolName
	CallPolicy
	State  CallState    `json:"state"`
	Runner event.Runner `json:"runner"`
	// Confirm means that the provider holds the call too, and waits for our verdict.
	Confirm    bool `json:"confirm,omitzero"`
	PersonOnly bool `json:"person_only,omitzero"`
	// Verdict numbers the decision on a Decided call, and Denial is what the model is told if that was no.
	Verdict   int       `json:"verdict,omitzero"`
	Denial    string    `json:"denial,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Lease     Lease     `json:"lease,omitzero"`
	// TokenHashes are those of an async call's callback tokens.
	TokenHashes []string  `json:"token_hashes,omitempty"`
	Attempts    int       `json:"attempts,omitzero"`
	NotBefore   time.Time `json:"not_before,omitzero"`
	// PickedUp means that a tool worker has taken the call and not yet started it.
	PickedUp bool `json:"picked_up,omitzero"`
	// MayHaveRun means that an earlier attempt may have taken effect.
	MayHaveRun bool `json:"doubtful,omitzero"`
}

// CallRequest is a call that the model wants, with the gate's verdict on it.
type CallRequest struct {
	ProviderCallID string
	event.ToolName
	CallPolicy
	Arguments json.RawMessage
	Verdict   event.Verdict
	event.Question
	Approver Approver
	// Reason tells the model why the call does not run.
	Reason  string
	Runner  event.Runner
	Confirm bool
	// Result is set if the call had ended at the provider before we saw it.
	Result *event.Result
}

// Calls returns the open calls in any of the states, oldest first.
func (h Head) Calls(states ...CallState) (calls []Call) {
	if h.Active == nil {
		return nil
	}
	for _, call := range h.Active.Calls {
		if slices.Contains(states, call.State) {
			calls = append(calls, call)
		}
	}
	return calls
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
	active.Steps++
	if active.Steps > active.Pin.MaxSteps {
		return c.endTurn(active.ID, failing(event.TooManySteps(active.Pin.MaxSteps)))
	}
	for _, request := range requests {
		if err := c.requestCall(request); err != nil {
			return err
		}
	}
	return nil
}

func (c *change) requestCall(request CallRequest) error {
	active := c.Active
	active.Calls = append(active.Calls, Call{
		ID: callID(
			active.ID,
			c.Seq+1,
		),
		ToolName:   request.ToolName,
		CallPolicy: request.CallPolicy,
		Runner:     request.Runner,
		Confirm:    request.Confirm,
	})
	call := &active.Calls[len(active.Calls)-1]
	c.emit(active.ID, event.ToolRequested{
		CallID:         call.ID,
		ToolName:       call.ToolName,
		Arguments:      request.Arguments,
		ProviderCallID: request.ProviderCallID,
		Runner:         call.Runner,
		Question:       request.Question,
	})
	switch {
	case request.Result != nil:
		c.finishCall(*call, *request.Result)
	case request.Verdict == event.Malformed:
		c.finishCall(*call, event.Result{Outcome: event.OutcomeError, Output: request.Reason})
	case request.Verdict != event.Allow && request.Verdict != event.Ask:
		c.finishCall(*call, event.Result{Outcome: event.OutcomeDenied, Output: request.Reason})
	default:
		// Nobody is asked about a call that would not run.
		if repeated, err := c.finishDuplicate(*call); repeated || err != nil {
			return err
		}
		if request.Verdict == event.Ask {
			c.hold(call, request)
		} else {
			c.admit(call)
		}
	}
	return nil
}

// admit hands a call that has passed the gate to its runner.
func (c *change) admit(call *Call) {
	call.State = Ready
	call.ExpiresAt = time.Time{}
	switch {
	// A call that is de-duplicated takes its values in a commit of its own, even if a client runs it.
	case call.Runner == event.ByClient && call.DedupeKey == "":
		c.await(call)
	case call.Runner == event.ByProvider:
		call.State = AtProvider
	}
}

func (c *change) finishCall(call Call, result event.Result) {
	c.finish(call, event.ToolFinished{Result: result})
}

func (c *change) finish(call Call, how event.ToolFinished) {
	how.CallID = call.ID
	how.ToolName = call.ToolName
	c.emit(c.Active.ID, how)
	c.Active.Calls = slices.DeleteFunc(c.Active.Calls, func(open Call) bool { return open.ID == call.ID })
	c.releaseDuplicates(call)
}

// closeCall finishes a call in whatever state it is.
func (c *change) closeCall(call Call, cause event.Cause, result event.Result) {
	if call.State == AwaitingApproval {
		c.emit(c.Active.ID, event.ApprovalResolved{CallID: call.ID, Decision: event.Deny, Cause: cause})
	}
	c.finishCall(call, result)
}

func (c *change) closeOpenCalls(cause event.Cause) {
	for _, call := range slices.Clone(c.Active.Calls) {
		result := event.UnknownResult("the turn ended before the tool's result came")
		switch {
		case call.MayHaveRun, call.State == Decided && call.Runner != event.ByTurnbook:
		case call.State == Retrying:
			result = event.Result{
				Outcome: event.OutcomeCancelled,
				Output:  "The tool failed, and the turn ended before it was tried again.",
			}
		case slices.Contains([]CallState{AwaitingApproval, Ready, AwaitingOriginal, Decided}, call.State):
			result = event.Result{Outcome: event.OutcomeCancelled, Output: "The turn ended before the tool ran."}
		}
		c.closeCall(call, cause, result)
	}
}

func (c *change) expireCalls() {
	for _, call := range c.Calls(PendingStates...) {
		switch {
		case c.now.Before(call.ExpiresAt):
		case call.State == AwaitingApproval:
			c.closeCall(
				call,
				event.CauseExpired,
				event.Result{Outcome: event.OutcomeDenied, Output: "Nobody approved this call in time, so it did not run."},
			)
		case call.State == AwaitingResolution:
			c.finishCall(call, event.UnknownResult("nobody said in time how the call ended"))
		default:
			c.conclude(c.Call(call.ID), event.UnknownResult("no result was posted in time"))
		}
	}
	for _, call := range c.Calls(Started) {
		if call.Lease.expired(c.now) {
			c.endAttempt(c.Call(call.ID), Attempt{Result: event.UnknownResult("the worker that ran the tool was lost")}, 0)
		}
	}
}
