package session

import (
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

// requestApproval makes a call wait for a person, unless a remembered answer or the session's policy decides it.
func (c *change) requestApproval(call *Call, request CallRequest) {
	switch earlier, known := c.Remembered[call.Name]; {
	case known && (request.Approver != PersonOnly || earlier.Decision == event.Deny):
		c.resolve(call, earlier.resolution())
	case c.Policy == event.AllowAll && request.Approver != PersonOnly:
		c.resolve(call, event.ApprovalResolved{Decision: event.Allow, Cause: event.CausePolicy})
	case c.Policy == event.RejectAll || request.Approver == PolicyOnly:
		c.resolve(call, event.ApprovalResolved{Decision: event.Deny, Cause: event.CausePolicy})
	default:
		call.State = AwaitingApproval
		call.ExpiresAt = c.now.Add(c.Active.Pin.ApprovalTimeout)
		call.PersonOnly = request.Approver == PersonOnly
		c.emit(c.Active.ID, event.ApprovalRequested{
			CallID:    call.ID,
			ToolName:  call.ToolName,
			Arguments: request.Arguments,
			Question:  request.Question,
			ExpiresAt: call.ExpiresAt,
		})
	}
}

func (r Remembered) resolution() event.ApprovalResolved {
	return event.ApprovalResolved{Decision: r.Decision, Cause: event.CauseRemembered, Remember: true, Author: r.Author}
}

// ResolveApproval is a person's answer to an approval. If the approval has already expired, the call is denied instead.
type ResolveApproval struct {
	CallID   string
	Decision event.Verdict
	Reason   string
	Remember bool
	OptionID string
	event.Author
}

func (in ResolveApproval) apply(c *change) error {
	if call := c.Call(in.CallID); call == nil || call.State != AwaitingApproval {
		return ErrNotPending
	}
	c.expireCalls()
	call := c.Call(in.CallID)
	if call == nil {
		return nil
	}
	name := call.Name
	c.resolve(call, event.ApprovalResolved{
		Decision: in.Decision,
		Cause:    event.CauseAnswered,
		Reason:   in.Reason,
		Remember: in.Remember,
		OptionID: in.OptionID,
		Author:   in.Author,
	})
	if in.Remember {
		c.remember(name, Remembered{in.Decision, in.Author})
	}
	return nil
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
