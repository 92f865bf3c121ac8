package session

import (
	"encoding/json"
)

// Metadata is the caller's own data. Turnbook reads only what it puts there for an AG-UI run.
type Metadata map[string]json.RawMessage

// OrEmpty is for answers, which show none as an empty object.
func (m Metadata) OrEmpty() Metadata {
	if m == nil {
		return Metadata{}
	}
	return m
}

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
	Trouble
}

// TurnFailed ends a turn with an error.
type TurnFailed struct {
	Error Failure `json:"error"`
	Usage Usage   `json:"usage"`
	Trouble
}

// TurnCancelled ends a turn on request.
type TurnCancelled struct {
	Reason string `json:"reason" enum:"cancelled,interrupted"`
	Usage  Usage  `json:"usage"`
	Trouble
}

func (SessionOpened) EventType() string  { return "session.opened" }
func (TurnAccepted) EventType() string   { return "turn.accepted" }
func (TurnStarted) EventType() string    { return "turn.started" }
func (Message) EventType() string        { return "message" }
func (Reasoning) EventType() string      { return "reasoning" }
func (UsageRecorded) EventType() string  { return "usage.recorded" }
func (TurnCompleted) EventType() string  { return "turn.completed" }
func (TurnFailed) EventType() string     { return "turn.failed" }
func (TurnCancelled) EventType() string  { return "turn.cancelled" }
func (ModelResponded) EventType() string { return "model.responded" }
