package event

import (
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// ToolName says which tool a call is for.
type ToolName struct {
	Name   string `json:"name" doc:"The name that the model uses."`
	Server string `json:"server,omitempty" doc:"For an MCP tool: its server."`
	Tool   string `json:"tool,omitempty" doc:"For an MCP tool: its name on that server."`
}

// Runner is who runs a call once the gate lets it through.
type Runner string

// The runners.
const (
	ByTurnbook Runner = "turnbook"
	ByClient   Runner = "client"
	ByProvider Runner = "provider"
)

// Outcome is how a tool call ended.
type Outcome string

// The outcomes. Unknown means that the tool may or may not have taken effect.
const (
	OutcomeOK        Outcome = "ok"
	OutcomeError     Outcome = "error"
	OutcomeDenied    Outcome = "denied"
	OutcomeCancelled Outcome = "cancelled"
	OutcomeUnknown   Outcome = "unknown"
)

// Result is how a call ended.
type Result struct {
	Outcome  Outcome           `json:"outcome" enum:"ok,error,denied,cancelled,unknown"`
	Output   string            `json:"output"`
	Blocks   []json.RawMessage `json:"blocks,omitempty" doc:"The result's content blocks, if it holds more than text. Output is then their text."`
	Withheld bool              `json:"withheld,omitempty" doc:"Redaction failed, so the tool's own output was dropped."`
}

// Attachments returns the result's images and documents.
func (r Result) Attachments() (parts []Part) {
	for _, block := range r.Blocks {
		var part Part
		if json.Unmarshal(block, &part) == nil && part.IsAttachment() {
			parts = append(parts, part)
		}
	}
	return parts
}

// UnknownResult is the result of a call that may have taken effect.
func UnknownResult(cause string) Result {
	return Result{
		Outcome: OutcomeUnknown,
		Output:  "The outcome is unknown: " + cause + ". The action may have taken effect; check before repeating it.",
	}
}

// NotRun is the result of a call that could not start.
func NotRun(cause string) Result {
	return Result{Outcome: OutcomeError, Output: "The tool did not run: " + cause}
}

// ToolRequested holds the arguments that the call runs with, unless an approver edits them.
type ToolRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Arguments      json.RawMessage `json:"arguments" doc:"The exact JSON that the tool gets. A string if the model sent something else than JSON."`
	ProviderCallID string          `json:"provider_call_id"`
	Runner         Runner          `json:"runner" enum:"turnbook,client,provider" doc:"Who runs the tool. A client does so after result.requested."`
	Bound          []string        `json:"bound,omitempty" doc:"The arguments that were set from the session. The model is not shown them."`
	Question
}

func (ToolRequested) EventType() string { return "tool.requested" }

// ForModel is the arguments without those that are bound.
func (r ToolRequested) ForModel() json.RawMessage {
	if len(r.Bound) == 0 {
		return r.Arguments
	}
	decoded, _ := plainjson.Decode(r.Arguments)
	arguments, isObject := decoded.(*plainjson.Object)
	if !isObject {
		return r.Arguments
	}
	for _, name := range r.Bound {
		arguments.Delete(name)
	}
	return plainjson.Encode(arguments)
}

// ToolStarted is committed before the tool is called.
type ToolStarted struct {
	CallID string `json:"call_id"`
	ToolName
	Attempt        int    `json:"attempt" doc:"Above 1 only for an idempotent tool."`
	TokenHash      string `json:"callback_token_hash,omitempty" doc:"For an async tool: a hash of the token that it was given."`
	ChildSessionID string `json:"child_session_id,omitempty" doc:"For an agent tool: the session that answers the call."`
}

func (ToolStarted) EventType() string { return "tool.started" }

// ToolRetrying says how an attempt at an idempotent call failed.
type ToolRetrying struct {
	CallID string `json:"call_id"`
	ToolName
	Attempt int `json:"attempt"`
	Result
	NextAttemptAt time.Time `json:"next_attempt_at"`
}

func (ToolRetrying) EventType() string { return "tool.retrying" }

// ToolChecking says that a call's outcome is unknown, and that the tool's check will be asked.
type ToolChecking struct {
	CallID string `json:"call_id"`
	ToolName
	Reason  string    `json:"reason" doc:"Why the outcome is unknown."`
	CheckAt time.Time `json:"check_at"`
}

func (ToolChecking) EventType() string { return "tool.checking" }

// ResultRequested says that a call now waits for its result to be posted.
type ResultRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Runner    Runner    `json:"runner" enum:"turnbook,client" doc:"client if your app is to run the tool; turnbook if an async tool has taken the call."`
	ExpiresAt time.Time `json:"expires_at"`
	Relayed
	Arguments json.RawMessage `json:"arguments,omitempty" doc:"Set only with session_id, since this ledger then has no tool.requested for the call."`
}

func (ResultRequested) EventType() string { return "result.requested" }

// ResolutionRequested asks a person how a call ended.
type ResolutionRequested struct {
	CallID string `json:"call_id"`
	ToolName
	Reason    string    `json:"reason" doc:"Why the outcome is unknown."`
	ExpiresAt time.Time `json:"expires_at"`
	Relayed
}

func (ResolutionRequested) EventType() string { return "resolution.requested" }

// ToolFinished closes a call.
type ToolFinished struct {
	CallID string `json:"call_id"`
	ToolName
	Result
	DuplicateOf    string          `json:"duplicate_of,omitempty" doc:"The call did not run, because it repeats this one, whose result it has."`
	InOtherSession bool            `json:"in_other_session,omitempty" doc:"The call that it repeats is in another session. Its output is given only to the same user."`
	FirstArguments json.RawMessage `json:"first_arguments,omitempty" doc:"The arguments that the repeated call ran with, if its tool.requested is not here or does not have them."`
	EditedSeq      int64           `json:"edited_seq,omitempty" doc:"The call's last approval.edited event."`
	ChildSessionID string          `json:"child_session_id,omitempty" doc:"For an agent tool: the session that says what was done."`
	Author
}

func (ToolFinished) EventType() string { return "tool.finished" }

// LateResult says how a call really ended, after it was closed as unknown.
type LateResult struct {
	CallID string `json:"call_id"`
	ToolName
	Result
	Author
}

func (LateResult) EventType() string { return "tool.late_result" }
