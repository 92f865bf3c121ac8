package session

import (
	"encoding/base64"
	"encoding/json"
	"time"
)

// Part is a piece of a turn's input.
type Part struct {
	Type      string `json:"type" enum:"text,image,document"`
	Text      string `json:"text,omitempty" doc:"For text."`
	MediaType string `json:"media_type,omitempty" doc:"For an image: image/png, image/jpeg, image/gif or image/webp. For a document: application/pdf or text/plain."`
	Data      string `json:"data,omitempty" doc:"For an image or a document: its bytes in base64."`
}

// The types of part.
const (
	TextPart     = "text"
	ImagePart    = "image"
	DocumentPart = "document"
)

// PlainText is the media type of a document that is text.
const PlainText = "text/plain"

// DataURL is an image or a document as a data: URL.
func (p Part) DataURL() string { return "data:" + p.MediaType + ";base64," + p.Data }

// Decoded is a document's content.
func (p Part) Decoded() string {
	content, _ := base64.StdEncoding.DecodeString(p.Data)
	return string(content)
}

// Metadata is the caller's own data, which Turnbook stores and never reads.
type Metadata map[string]json.RawMessage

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

// SessionOpened is every session's first event.
type SessionOpened struct {
	Agent string `json:"agent"`
	User  string `json:"user,omitempty"`
	Details
}

// TurnAccepted holds a turn's input.
type TurnAccepted struct {
	Kind         TurnKind        `json:"kind" enum:"message,compaction"`
	Input        []Part          `json:"input,omitempty"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Metadata     Metadata        `json:"metadata,omitempty"`
}

// TurnStarted marks a turn leaving the queue.
type TurnStarted struct {
	AgentVersion string `json:"agent_version" doc:"A hash of the agent definition that the turn is pinned to."`
	InputSeq     int64  `json:"input_seq" doc:"The turn.accepted event that holds the input."`
	Stream       bool   `json:"stream" doc:"Whether the turn has text deltas."`
}

// Message is a whole message from the agent.
type Message struct {
	MessageID string `json:"message_id"`
	Role      string `json:"role" enum:"assistant"`
	Text      string `json:"text"`
	Phase     string `json:"phase,omitempty" doc:"commentary or final_answer, if the provider says."`
}

// Reasoning is a summary of the model's reasoning.
type Reasoning struct {
	ReasoningID string `json:"reasoning_id"`
	Text        string `json:"text"`
}

// ModelResponded comes ahead of the messages and calls of one model call in our own loop.
type ModelResponded struct {
	Raw       json.RawMessage `json:"raw,omitempty" doc:"The output in the provider's own form, with its reasoning and signatures."`
	ReplayKey string          `json:"replay_key" doc:"The raw form is replayed only under the provider, model, instructions and tools that this stands for."`
	Calls     int             `json:"calls" doc:"How many tool calls the raw form holds."`
	Fresh     bool            `json:"fresh,omitempty" doc:"The provider refused the earlier raw forms, which are not replayed from here on."`
}

// ToolRequested holds the only arguments that the call can run with.
type ToolRequested struct {
	CallID         string          `json:"call_id"`
	Name           string          `json:"name"`
	Arguments      json.RawMessage `json:"arguments" doc:"The exact JSON that the tool gets. A string if the model sent something else than JSON."`
	ProviderCallID string          `json:"provider_call_id"`
	Runner         Runner          `json:"runner" enum:"turnbook,client,provider" doc:"Who runs the tool. A client posts its result."`
}

// ApprovalRequested asks a person about a call.
type ApprovalRequested struct {
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	ExpiresAt time.Time       `json:"expires_at"`
}

// ApprovalResolved ends the wait for a person.
type ApprovalResolved struct {
	CallID   string  `json:"call_id"`
	Decision Verdict `json:"decision" enum:"allow,deny"`
	Cause    Cause   `json:"cause" enum:"answered,expired,cancelled"`
	Reason   string  `json:"reason,omitempty"`
	Actor    string  `json:"actor,omitempty"`
}

// Cause is what ended the wait for an approval.
type Cause string

// The causes.
const (
	CauseAnswered  Cause = "answered"
	CauseExpired   Cause = "expired"
	CauseCancelled Cause = "cancelled"
)

// ToolStarted is committed before the tool is called.
type ToolStarted struct {
	CallID string `json:"call_id"`
	Name   string `json:"name"`
}

// ToolFinished closes a call.
type ToolFinished struct {
	CallID  string            `json:"call_id"`
	Name    string            `json:"name"`
	Outcome Outcome           `json:"outcome" enum:"ok,error,denied,cancelled,unknown"`
	Output  string            `json:"output"`
	Blocks  []json.RawMessage `json:"blocks,omitempty" doc:"The result's content blocks, if it was posted as such. Output is then their text."`
}

// Result is how the call ended.
func (f ToolFinished) Result() Result { return Result{f.Outcome, f.Output, f.Blocks} }

// UsageRecorded changes a turn's usage.
type UsageRecorded struct {
	Model  string  `json:"model,omitempty"`
	Change Figures `json:"change" doc:"The difference from what was recorded before. A correction may be negative."`
	Usage  Usage   `json:"usage" doc:"The turn's usage after this change."`
}

// TurnCompleted ends a turn with its answer.
type TurnCompleted struct {
	Output     string          `json:"output"`
	OutputJSON json.RawMessage `json:"output_json,omitempty"`
	StopReason string          `json:"stop_reason"`
	Usage      Usage           `json:"usage"`
}

// TurnFailed ends a turn with an error.
type TurnFailed struct {
	Error Failure `json:"error"`
	Usage Usage   `json:"usage"`
}

// TurnCancelled ends a turn on request.
type TurnCancelled struct {
	Reason string `json:"reason" enum:"cancelled,interrupted"`
	Usage  Usage  `json:"usage"`
}

func (SessionOpened) EventType() string     { return "session.opened" }
func (TurnAccepted) EventType() string      { return "turn.accepted" }
func (TurnStarted) EventType() string       { return "turn.started" }
func (Message) EventType() string           { return "message" }
func (Reasoning) EventType() string         { return "reasoning" }
func (ToolRequested) EventType() string     { return "tool.requested" }
func (ApprovalRequested) EventType() string { return "approval.requested" }
func (ApprovalResolved) EventType() string  { return "approval.resolved" }
func (ToolStarted) EventType() string       { return "tool.started" }
func (ToolFinished) EventType() string      { return "tool.finished" }
func (UsageRecorded) EventType() string     { return "usage.recorded" }
func (TurnCompleted) EventType() string     { return "turn.completed" }
func (TurnFailed) EventType() string        { return "turn.failed" }
func (TurnCancelled) EventType() string     { return "turn.cancelled" }
func (ModelResponded) EventType() string    { return "model.responded" }
