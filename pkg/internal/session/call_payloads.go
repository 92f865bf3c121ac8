package session

import (
	"encoding/json"
	"time"
)

// ToolRequested holds the only arguments that the call can run with.
type ToolRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Arguments      json.RawMessage `json:"arguments" doc:"The exact JSON that the tool gets. A string if the model sent something else than JSON."`
	ProviderCallID string          `json:"provider_call_id"`
	Runner         Runner          `json:"runner" enum:"turnbook,client,provider" doc:"Who runs the tool. A client does so after result.requested."`
	Question
}

// ApprovalRequested asks a person about a call.
type ApprovalRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Arguments json.RawMessage `json:"arguments"`
	Question
	ExpiresAt time.Time `json:"expires_at"`
}

// ApprovalResolved settles an approval. If the session already had the answer, no ApprovalRequested came before it.
type ApprovalResolved struct {
	CallID   string  `json:"call_id"`
	Decision Verdict `json:"decision" enum:"allow,deny"`
	Cause    Cause   `json:"cause" enum:"answered,remembered,policy,expired,cancelled,agent_exited"`
	Reason   string  `json:"reason,omitempty"`
	Remember bool    `json:"remember,omitempty" doc:"The decision stands for this tool's other calls in the session."`
	OptionID string  `json:"option_id,omitempty"`
	Author
}

// ToolStarted is committed before the tool is called.
type ToolStarted struct {
	CallID string `json:"call_id"`
	ToolName
	Attempt   int    `json:"attempt" doc:"Above 1 only for an idempotent tool."`
	TokenHash string `json:"callback_token_hash,omitempty" doc:"For an async tool: a hash of the token that it was given."`
}

// ToolRetrying says how an attempt at an idempotent call failed.
type ToolRetrying struct {
	CallID string `json:"call_id"`
	ToolName
	Attempt int `json:"attempt"`
	Result
	NextAttemptAt time.Time `json:"next_attempt_at"`
}

// ResultRequested says that a call now waits for its result to be posted.
type ResultRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Runner    Runner    `json:"runner" enum:"turnbook,client" doc:"client if your app is to run the tool; turnbook if an async tool has taken the call."`
	ExpiresAt time.Time `json:"expires_at"`
}

// ResolutionRequested asks a person how a call ended.
type ResolutionRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Reason    string    `json:"reason" doc:"Why the outcome is unknown."`
	ExpiresAt time.Time `json:"expires_at"`
}

// ToolFinished closes a call.
type ToolFinished struct {
	CallID string `json:"call_id"`
	ToolName
	Result
	DuplicateOf string `json:"duplicate_of,omitempty" doc:"The call did not run, because it repeats this one, whose result it has."`
	Author
}

// LateResult says how a call really ended, after it was closed as unknown.
type LateResult struct {
	CallID string `json:"call_id"`
	ToolName
	Result
	Author
}

func (ToolRequested) EventType() string       { return "tool.requested" }
func (ApprovalRequested) EventType() string   { return "approval.requested" }
func (ApprovalResolved) EventType() string    { return "approval.resolved" }
func (ToolStarted) EventType() string         { return "tool.started" }
func (ToolRetrying) EventType() string        { return "tool.retrying" }
func (ResultRequested) EventType() string     { return "result.requested" }
func (ResolutionRequested) EventType() string { return "resolution.requested" }
func (ToolFinished) EventType() string        { return "tool.finished" }
func (LateResult) EventType() string          { return "tool.late_result" }
