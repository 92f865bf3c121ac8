package session

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Approver says who may answer an approval.
type Approver int

const (
	// AnyApprover takes a policy's answer, a remembered one, or a person's.
	AnyApprover Approver = iota
	// PolicyOnly denies unless the session's policy allows.
	PolicyOnly
	// PersonOnly needs a person to allow this very call. No policy or remembered answer can allow it.
	PersonOnly
)

// Remembered is an answer that stands for all of a tool's later calls in the session.
type Remembered struct {
	Decision event.Verdict `json:"decision"`
	event.Author
}

// Asking is where a call's approval stands, beyond its votes. It is zero for a plain one.
type Asking struct {
	// Repeats counts how often the call has asked again.
	Repeats int `json:"repeats,omitzero"`
	// Approvers is how many votes it needs, if more than one.
	Approvers int `json:"approvers,omitzero"`
	// OverLimit is what people were told of the limits that it would pass. Once they allow it, it may pass them.
	OverLimit string `json:"over_limit,omitzero"`
	// EditedSeq is its last approval.edited event.
	EditedSeq int64 `json:"edited_seq,omitzero"`
	// AnswerKey is the Key of the last answer, for a call that may ask again.
	AnswerKey string `json:"answer_key,omitzero"`
}

// Revision numbers a call's questions from 1.
func (a Asking) Revision() int { return a.Repeats + 1 }

// Conditions is the approval as people are told of it.
func (a Asking) Conditions(editable []string) event.Conditions {
	return event.Conditions{Revision: a.Revision(), Approvers: a.Approvers, Editable: editable, OverLimit: a.OverLimit}
}

// requestApproval makes a call wait for a person, unless a remembered answer or the session's policy decides it.
func (c *change) requestApproval(call *Call, request CallRequest) {
	call.Approvers = call.approversUnder(request.Terms)
	personOnly := request.Approver == PersonOnly || call.Approvers > 0 || call.OverLimit != ""
	switch earlier, known := c.Remembered[call.Name]; {
	case known && (!personOnly || earlier.Decision == event.Deny):
		c.resolve(call, earlier.resolution())
	case c.Policy == event.AllowAll && !personOnly:
		c.resolve(call, event.ApprovalResolved{Decision: event.Allow, Cause: event.CausePolicy})
	case c.Policy == event.RejectAll || request.Approver == PolicyOnly:
		c.resolve(call, event.ApprovalResolved{Decision: event.Deny, Cause: event.CausePolicy})
	default:
		call.ExpiresAt = c.now.Add(c.Active.Pin.ApprovalTimeout)
		call.PersonOnly = personOnly
		c.ask(call, request)
	}
}

func (c *change) ask(call *Call, request CallRequest) {
	call.State = AwaitingApproval
	c.emit(c.Active.ID, event.ApprovalRequested{
		CallID:     call.ID,
		ToolName:   call.ToolName,
		Arguments:  request.Arguments,
		Question:   request.Question,
		Conditions: call.Conditions(request.Terms.Editable),
		ExpiresAt:  call.ExpiresAt,
	})
}

// askAgain is for a call that was about to start, and turns out to need more than it has been given.
func (c *change) askAgain(call *Call, arguments json.RawMessage, terms Terms) {
	if len(call.Votes) > 0 {
		call.Repeats++
	}
	call.Votes = nil
	call.NotBefore = time.Time{}
	// If the provider had paused the call, it has been told that the call goes on.
	call.Confirm = false
	c.requestApproval(call, CallRequest{Arguments: arguments, Terms: terms})
}

func (r Remembered) resolution() event.ApprovalResolved {
	return event.ApprovalResolved{Decision: r.Decision, Cause: event.CauseRemembered, Remember: true, Author: r.Author}
}

func (c *change) remember(tool string, answer Remembered) {
	all := map[string]Remembered{tool: answer}
	maps.Copy(all, c.Remembered)
	c.Remembered = all
	for _, call := range c.Calls(AwaitingApproval) {
		if call.Name == tool && (!call.PersonOnly || answer.Decision == event.Deny) {
			c.resolve(c.Call(call.ID), answer.resolution())
		}
	}
}

func (c *change) resolve(call *Call, resolved event.ApprovalResolved) {
	resolved.CallID = call.ID
	c.emit(c.Active.ID, resolved)
	switch {
	case resolved.Decision == event.Allow:
	case resolved.Cause == event.CausePolicy:
		call.Denial = "This call needs an approval, which this session cannot give, so it did not run."
	case resolved.Reason == "":
		call.Denial = "A person denied this call, so it did not run."
	default:
		call.Denial = "A person denied this call, so it did not run. Their reason: " + resolved.Reason
	}
	if !call.Confirm {
		c.enforce(call)
		return
	}
	c.Active.Verdicts++
	call.State = Decided
	call.VerdictSeq = c.Active.Verdicts
	call.ExpiresAt = time.Time{}
}

// enforce acts on the decision about a call.
func (c *change) enforce(call *Call) {
	if call.Denial == "" {
		c.dispatch(call)
	} else {
		c.finishCall(*call, event.Result{Outcome: event.OutcomeDenied, Output: call.Denial})
	}
}
