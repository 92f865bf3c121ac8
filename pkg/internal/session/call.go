package session

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

const (
	// MaxRunningCalls is how many of a session's tools run at once.
	MaxRunningCalls = 8
	// MaxOpenCalls is how many calls a model may ask for in one step.
	MaxOpenCalls = 5000
)

// CallState is where an open call stands. A finished call leaves the head.
type CallState string

// The states of an open call. The package comment has every transition.
const (
	// AwaitingApproval lasts until a person allows or denies the call. At ExpiresAt it is denied.
	AwaitingApproval CallState = "held"
	// Ready means that the call may run. A tool worker is woken for it, and moves it to Started. NotBefore is set
	// while it waits for the same action in another session.
	Ready CallState = "ready"
	// Started means that a tool worker holds the call's lease, and the tool may be running. The worker records how it
	// ended. If the lease expires first, the outcome is unknown.
	Started CallState = "started"
	// Retrying is the pause between two attempts at an idempotent call. A tool worker starts it again at NotBefore.
	// It still counts toward MaxRunningCalls.
	Retrying CallState = "retrying"
	// AwaitingOriginal means that another open call has the same dedupe key. When that one finishes, this one is Ready
	// again, and runs only if the other failed.
	AwaitingOriginal CallState = "behind"
	// Decided means that we have an answer for a call that can also be answered at the provider. The answer takes effect
	// once a stream worker has seen that nobody answered there first.
	Decided CallState = "decided"
	// AwaitingResult lasts until a client or an async tool posts the result. At ExpiresAt the outcome is unknown.
	AwaitingResult CallState = "awaited"
	// AwaitingResolution means that the outcome is unknown, and a person has been asked how the call ended.
	// If nobody says by ExpiresAt, the call finishes as unknown.
	AwaitingResolution CallState = "unresolved"
	// AwaitingCheck means that the outcome is unknown, and that a tool worker is to ask the tool's check at NotBefore.
	// If none has an answer by ExpiresAt, the outcome stays unknown.
	AwaitingCheck CallState = "checking"
	// AwaitingChild lasts until the turn of the call's child session ends.
	AwaitingChild CallState = "with_child"
	// AtProvider means that the provider runs the tool. The call finishes when a stream worker reports its result.
	AtProvider CallState = "remote"
)

var (
	// PersonStates are the states in which a call waits for a person.
	PersonStates = []CallState{AwaitingApproval, AwaitingResolution}
	// PendingStates are the states in which a call waits for anyone outside: a person, a client or an async tool.
	PendingStates = []CallState{AwaitingApproval, AwaitingResolution, AwaitingResult}

	// workingStates are the states in which a tool worker has the call, or is wanted for it.
	workingStates = []CallState{Ready, Started, Retrying, AwaitingCheck}
	// begunStates are the states in which the tool may already have taken effect.
	begunStates = []CallState{Started, Retrying, AwaitingResult, AwaitingCheck, AwaitingResolution, AwaitingChild}
)

// CallPolicy says whether a call may be retried or de-duplicated, and what happens if its outcome is unknown.
type CallPolicy struct {
	Idempotent   bool `json:"idempotent,omitzero"`
	Async        bool `json:"async,omitzero"`
	AskIfUnknown bool `json:"ask_if_unknown,omitzero"`
	CallsAgent   bool `json:"calls_agent,omitzero"`
	// DedupeKey, if set, is the same for the calls that stand for one action.
	DedupeKey string `json:"dedupe_key,omitzero"`
	// ResultTimeout bounds the wait for a posted result. The default is the agent's approval timeout.
	ResultTimeout time.Duration `json:"result_timeout,omitzero"`
}

// Call is an open tool call. Its arguments are in the ledger, at CallSeq(ID) or else at EditedSeq.
type Call struct {
	ID string `json:"id"`
	event.ToolName
	CallPolicy
	State  CallState    `json:"state"`
	Runner event.Runner `json:"runner"`
	// Confirm means that the provider has paused the call too, and must be sent our verdict.
	Confirm    bool `json:"confirm,omitzero"`
	PersonOnly bool `json:"person_only,omitzero"`
	Asking
	// Votes are the allows that people have given since the call last asked. The list is replaced, never edited.
	Votes []Vote `json:"votes,omitempty"`
	// HasTerms means that StartCall has something to check, even if a client runs the call.
	HasTerms bool `json:"has_terms,omitzero"`
	// Reserved means that the call has a Reservation. Effects then counts the attempts that may have taken effect.
	Reserved bool `json:"reserved,omitzero"`
	Effects  int  `json:"effects,omitzero"`
	// CheckAt is set if the tool has a check. It is when the last attempt's timeout passes.
	CheckAt time.Time `json:"check_at,omitzero"`
	Checks  int       `json:"checks,omitzero"`
	// VerdictSeq is the number that Active.Verdicts gave to a Decided call. Denial is what the model is told, if it was
	// denied.
	VerdictSeq int       `json:"verdict,omitzero"`
	Denial     string    `json:"denial,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	Lease      Lease     `json:"lease,omitzero"`
	// TokenHashes are those of an async call's callback tokens.
	TokenHashes []string  `json:"token_hashes,omitempty"`
	Attempts    int       `json:"attempts,omitzero"`
	NotBefore   time.Time `json:"not_before,omitzero"`
	// PickedUp means that a tool worker has taken the call and not yet started it.
	PickedUp bool `json:"picked_up,omitzero"`
	// MayHaveRun means that an earlier attempt may have taken effect.
	MayHaveRun bool `json:"doubtful,omitzero"`
	// ResolutionSeq is the event that asked a person how the call ended.
	ResolutionSeq int64 `json:"resolution_seq,omitzero"`
	// ChildStatus is Queued, Running or Waiting, as the call's child session last reported.
	ChildStatus Status `json:"child_status,omitzero"`
}

// Equal reports whether two calls are the same in every field. Reflection would be too slow for a large step.
func (call *Call) Equal(other *Call) bool {
	return call.ID == other.ID &&
		call.ToolName == other.ToolName &&
		call.CallPolicy == other.CallPolicy &&
		call.State == other.State &&
		call.Runner == other.Runner &&
		call.Confirm == other.Confirm &&
		call.PersonOnly == other.PersonOnly &&
		call.Asking == other.Asking &&
		slices.Equal(call.Votes, other.Votes) &&
		call.HasTerms == other.HasTerms &&
		call.Reserved == other.Reserved &&
		call.Effects == other.Effects &&
		call.CheckAt.Equal(other.CheckAt) &&
		call.Checks == other.Checks &&
		call.VerdictSeq == other.VerdictSeq &&
		call.Denial == other.Denial &&
		call.ExpiresAt.Equal(other.ExpiresAt) &&
		call.Lease.Owner == other.Lease.Owner &&
		call.Lease.Until.Equal(other.Lease.Until) &&
		slices.Equal(call.TokenHashes, other.TokenHashes) &&
		call.Attempts == other.Attempts &&
		call.NotBefore.Equal(other.NotBefore) &&
		call.PickedUp == other.PickedUp &&
		call.MayHaveRun == other.MayHaveRun &&
		call.ResolutionSeq == other.ResolutionSeq &&
		call.ChildStatus == other.ChildStatus
}

// CallRequest is a call that the model wants, with the gate's verdict on it.
type CallRequest struct {
	ProviderCallID string
	event.ToolName
	CallPolicy
	Arguments json.RawMessage
	// Bound names the arguments that were set from the session.
	Bound   []string
	Verdict event.Verdict
	Terms   Terms
	event.Question
	Approver Approver
	// Reason tells the model why the call does not run.
	Reason  string
	Runner  event.Runner
	Confirm bool
	// Result is set if the call had ended at the provider before we saw it.
	Result *event.Result
}

func (c *change) requestCalls(requests []CallRequest) error {
	if len(requests) == 0 {
		return nil
	}
	active := c.Active
	active.Rounds++
	if active.Rounds > active.Pin.MaxSteps {
		return c.endTurn(active.ID, failing(event.TooManySteps(active.Pin.MaxSteps)))
	}
	if len(active.Calls)+len(requests) > MaxOpenCalls {
		return c.endTurn(active.ID, failing(event.TooManyCalls(MaxOpenCalls)))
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
		ID:         c.callID(c.Seq + 1),
		ToolName:   request.ToolName,
		CallPolicy: request.CallPolicy,
		Runner:     request.Runner,
		Confirm:    request.Confirm,
		HasTerms:   !request.Terms.IsZero(),
	})
	call := &active.Calls[len(active.Calls)-1]
	c.emit(active.ID, event.ToolRequested{
		CallID:         call.ID,
		ToolName:       call.ToolName,
		Arguments:      request.Arguments,
		ProviderCallID: request.ProviderCallID,
		Runner:         call.Runner,
		Bound:          request.Bound,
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
		return c.passOn(call, request)
	}
	return nil
}

// passOn takes a call that the gate has not denied. Nobody is asked about one that would not run.
func (c *change) passOn(call *Call, request CallRequest) error {
	if _, repeated, err := c.finishDuplicate(*call, request.Terms); repeated || err != nil {
		return err
	}
	if request.Verdict == event.Allow && request.Terms.Approvers == 0 {
		c.dispatch(call)
		return nil
	}
	over, err := c.overLimits(request.Terms.Limits)
	switch {
	case err != nil:
	case over.denies:
		c.finishCall(*call, over.denial())
	default:
		call.OverLimit = over.reason
		c.requestApproval(call, request)
	}
	return err
}

// dispatch hands a call that has passed the gate to whoever runs it.
func (c *change) dispatch(call *Call) {
	call.State = Ready
	call.ExpiresAt = time.Time{}
	switch {
	// A client's call stays Ready if StartCall must first claim its dedupe key, or reserve for it.
	case call.Runner == event.ByClient && call.DedupeKey == "" && !call.HasTerms:
		c.requestResult(call)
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
	how.EditedSeq = call.EditedSeq
	if call.State == AwaitingChild {
		how.ChildSessionID = c.ChildSessionID(call.ID)
	}
	c.emit(c.Active.ID, how)
	if call.Reserved {
		c.settlements = append(c.settlements, settlement{call.ID, how.Outcome, call.Effects == 0})
	}
	if i := c.callIndex(call.ID); i >= 0 {
		c.Active.Calls = slices.Delete(c.Active.Calls, i, i+1)
	}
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
	open := c.Active.Calls
	c.Active.Calls = nil
	for _, call := range open {
		result := event.UnknownResult("the turn ended before the tool's result came")
		switch {
		case call.MayHaveRun, call.State == Decided && call.Runner != event.ByTurnbook:
			// The tool may have run, so the outcome stays unknown.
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
