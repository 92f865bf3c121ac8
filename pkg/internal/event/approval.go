package event

import (
	"encoding/json"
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

// IsTool reports whether a result came from the tool itself, and not from a person or a client.
func (a Author) IsTool() bool { return a.KeyID == "" || a.KeyID == CallbackKeyID }

const (
	// CallbackKeyID is the KeyID of an async tool's own answer.
	CallbackKeyID = "callback"
	// CheckKeyID is the KeyID of an answer from a tool's check.
	CheckKeyID = "check"
)

// Conditions say what it takes to approve a call.
type Conditions struct {
	Revision  int      `json:"revision,omitempty" doc:"Counts from 1. It rises when the call asks again: after an edit, or on meeting a limit."`
	Approvers int      `json:"approvers,omitempty" doc:"How many different keys must allow it, if more than one."`
	Editable  []string `json:"editable,omitempty" doc:"The arguments that an approver may change."`
	OverLimit string   `json:"over_limit,omitempty" doc:"The limits that the call would pass."`
}

// ApprovalRequested asks a person about a call. If the call asks again, the votes start again.
type ApprovalRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Arguments json.RawMessage `json:"arguments"`
	Question
	Conditions
	ExpiresAt time.Time `json:"expires_at"`
	Relayed
}

func (ApprovalRequested) EventType() string { return "approval.requested" }

// ApprovalVoted is one of several allows that a call needs. The last one is its ApprovalResolved.
type ApprovalVoted struct {
	CallID      string `json:"call_id"`
	VotesNeeded int    `json:"votes_needed" doc:"How many more must allow the call."`
	Reason      string `json:"reason,omitempty"`
	Author
	Relayed
}

func (ApprovalVoted) EventType() string { return "approval.voted" }

// ApprovalEdited replaces the arguments of a call that waits for approval.
type ApprovalEdited struct {
	CallID    string          `json:"call_id"`
	Arguments json.RawMessage `json:"arguments" doc:"All of the new arguments. The call's tool.requested has the model's."`
	Author
	Relayed
}

func (ApprovalEdited) EventType() string { return "approval.edited" }

// ApprovalResolved settles an approval. If the session already had the answer, no ApprovalRequested came before it.
type ApprovalResolved struct {
	CallID   string  `json:"call_id"`
	Decision Verdict `json:"decision" enum:"allow,deny"`
	Cause    Cause   `json:"cause" enum:"answered,remembered,policy,expired,cancelled,agent_exited"`
	Reason   string  `json:"reason,omitempty"`
	Remember bool    `json:"remember,omitempty" doc:"The decision stands for this tool's other calls in the session."`
	OptionID string  `json:"option_id,omitempty"`
	// VotesNeeded is never in the ledger.
	VotesNeeded int `json:"votes_needed,omitempty" doc:"Only in the reply to an allow: the call still waits for this many more."`
	Author
	Relayed
}

func (ApprovalResolved) EventType() string { return "approval.resolved" }
