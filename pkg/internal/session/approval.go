package session

import (
	"maps"
	"time"
)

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

// PermissionPolicy answers a session's approvals in place of a person. It is empty if a person is asked.
type PermissionPolicy string

// The policies.
const (
	AskPerson PermissionPolicy = "ask"
	AllowAll  PermissionPolicy = "allow_all"
	RejectAll PermissionPolicy = "reject_all"
)

// Asking says who may answer an approval.
type Asking int

const (
	// AskAnyone takes a policy's answer, a remembered one, or a person's.
	AskAnyone Asking = iota
	// AskPolicy denies unless the session's policy allows.
	AskPolicy
	// AskPersonOnly is for what an organization reserves for a person.
	AskPersonOnly
)

// Question is what an agent adds when it asks about a tool of its own.
type Question struct {
	Title   string   `json:"title,omitempty" doc:"The agent's own words for the call."`
	Options []Option `json:"options,omitempty" doc:"The agent's own choices. An answer may name one."`
}

// Option is one of an agent's choices.
type Option struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Kind string `json:"kind" doc:"allow_once, allow_always, reject_once or reject_always."`
}

// Verdict is what choosing the option means. A kind that is not known denies.
func (o Option) Verdict() Verdict {
	if o.Kind == "allow_once" || o.Kind == "allow_always" {
		return Allow
	}
	return Deny
}

// Cause is what settled an approval.
type Cause string

// The causes.
const (
	CauseAnswered   Cause = "answered"
	CauseRemembered Cause = "remembered"
	CausePolicy     Cause = "policy"
	CauseExpired    Cause = "expired"
	CauseCancelled  Cause = "cancelled"
	// CauseAgentExited is for a turn that ended on the agent's side.
	CauseAgentExited Cause = "agent_exited"
)

// Author is who answered for a call.
type Author struct {
	Actor string `json:"actor,omitempty" doc:"Who answered, as the caller named them."`
	KeyID string `json:"key_id,omitempty" doc:"The credential that the answer came with."`
}

// CallbackKeyID is the KeyID of an async tool's own answer.
const CallbackKeyID = "callback"

// isTool reports whether a result is the tool's own word.
func (a Author) isTool() bool { return a.KeyID == "" || a.KeyID == CallbackKeyID }

// Remembered is an answer that stands for all of a tool's later calls in the session.
type Remembered struct {
	Decision Verdict `json:"decision"`
	Author
}

// hold makes a call wait for a person, unless the session already has their answer.
func (c *change) hold(call *Call, request CallRequest) {
	switch earlier, known := c.Remembered[call.Name]; {
	case known && (request.Asking != AskPersonOnly || earlier.Decision == Deny):
		c.decide(call, earlier.resolution())
	case c.Policy == AllowAll && request.Asking != AskPersonOnly:
		c.decide(call, ApprovalResolved{Decision: Allow, Cause: CausePolicy})
	case c.Policy == RejectAll || request.Asking == AskPolicy:
		c.decide(call, ApprovalResolved{Decision: Deny, Cause: CausePolicy})
	default:
		call.State, call.ExpiresAt, call.PersonOnly = Held, c.now.Add(c.Active.Pin.ApprovalTimeout), request.Asking == AskPersonOnly
		c.emit(c.Active.ID, ApprovalRequested{
			CallID: call.ID, ToolName: call.ToolName, Arguments: request.Arguments, Question: request.Question, ExpiresAt: call.ExpiresAt,
		})
	}
}

func (r Remembered) resolution() ApprovalResolved {
	return ApprovalResolved{Decision: r.Decision, Cause: CauseRemembered, Remember: true, Author: r.Author}
}

// Decide is a person's answer on a held call. An answer past the approval's time expires it instead.
type Decide struct {
	CallID   string
	Decision Verdict
	Reason   string
	Remember bool
	OptionID string
	Author
}

func (in Decide) apply(c *change) error {
	if call := c.Call(in.CallID); call == nil || call.State != Held {
		return ErrNotPending
	}
	c.expireCalls()
	call := c.Call(in.CallID)
	if call == nil {
		return nil
	}
	name := call.Name
	c.decide(call, ApprovalResolved{
		Decision: in.Decision, Cause: CauseAnswered, Reason: in.Reason, Remember: in.Remember, OptionID: in.OptionID, Author: in.Author,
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
	for _, call := range c.Calls(Held) {
		if call.Name == tool && (!call.PersonOnly || answer.Decision == Deny) {
			c.decide(c.Call(call.ID), answer.resolution())
		}
	}
}

func (c *change) decide(call *Call, resolved ApprovalResolved) {
	resolved.CallID = call.ID
	c.emit(c.Active.ID, resolved)
	switch {
	case resolved.Decision == Allow:
	case resolved.Cause == CausePolicy:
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
	call.State, call.Verdict, call.ExpiresAt = Decided, c.Active.Verdicts, time.Time{}
}

// enforce acts on the decision about a call.
func (c *change) enforce(call *Call) {
	if call.Denial == "" {
		c.admit(call)
	} else {
		c.finishCall(*call, Result{Outcome: OutcomeDenied, Output: call.Denial})
	}
}
