package event

import (
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// TurnKind is what a turn is for.
type TurnKind string

// The kinds of turn. A compaction is a turn so that it is queued, cancelled, recovered and billed like any other.
const (
	MessageTurn    TurnKind = "message"
	CompactionTurn TurnKind = "compaction"
)

// RetryCounts counts the failures that a turn has survived.
type RetryCounts struct {
	Retries    int `json:"retries,omitzero" required:"false" doc:"The provider's passing errors."`
	Recoveries int `json:"recoveries,omitzero" required:"false" doc:"The workers that were lost while they drove it."`
}

// TurnAccepted holds a turn's input.
type TurnAccepted struct {
	Kind         TurnKind        `json:"kind" enum:"message,compaction"`
	Input        []Part          `json:"input,omitempty"`
	Context      string          `json:"context,omitempty" doc:"Text that the model gets with the input. It is not the user's message."`
	Instructions string          `json:"instructions,omitempty" doc:"Appended to the agent's instructions, for this turn only."`
	ReplacesSeq  int64           `json:"replaces_seq,omitempty" doc:"The turns from this event on leave the conversation, since this one answers in their place."`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Metadata     Metadata        `json:"metadata,omitempty"`
	RunAt        *time.Time      `json:"run_at,omitempty" doc:"The turn does not start before this."`
	TimerCallID  string          `json:"timer_call_id,omitempty" doc:"The call with which the agent set this turn as a timer."`
}

func (TurnAccepted) EventType() string { return "turn.accepted" }

// TurnStarted says that a turn has left the queue.
type TurnStarted struct {
	AgentVersion string `json:"agent_version" doc:"A hash of the agent definition that the turn is pinned to."`
	InputSeq     int64  `json:"input_seq" doc:"The turn.accepted event that holds the input."`
	Stream       bool   `json:"stream" doc:"Whether the turn has text deltas."`
}

func (TurnStarted) EventType() string { return "turn.started" }

// Message is a whole message from the agent.
type Message struct {
	MessageID string `json:"message_id"`
	Role      string `json:"role" enum:"assistant"`
	Text      string `json:"text"`
	Phase     string `json:"phase,omitempty" doc:"commentary or final_answer, if the provider says."`
}

func (Message) EventType() string { return "message" }

// Reasoning is a summary of the model's reasoning.
type Reasoning struct {
	ReasoningID string `json:"reasoning_id"`
	Text        string `json:"text"`
}

func (Reasoning) EventType() string { return "reasoning" }

// ModelResponded comes ahead of the messages and calls of one model call in our own loop.
type ModelResponded struct {
	Raw           json.RawMessage `json:"raw,omitempty" doc:"The output in the provider's own form, with its reasoning and signatures."`
	ReplayKey     string          `json:"replay_key" doc:"The raw form is replayed only under the provider, model, instructions and tools that this stands for."`
	Calls         int             `json:"calls" doc:"How many tool calls the raw form holds."`
	Fresh         bool            `json:"fresh,omitempty" doc:"The provider refused the earlier raw forms, which are not replayed from here on."`
	Refused       bool            `json:"refused,omitempty" doc:"The model, or its provider's filter, refused to answer."`
	ModelKey      string          `json:"model_key,omitempty" doc:"Stands for the provider and model alone. Set only with calls."`
	ContextTokens int64           `json:"context_tokens,omitempty" doc:"The call's input and output together. Set only for an agent with context_tokens."`
}

func (ModelResponded) EventType() string { return "model.responded" }

// ModelFellBack says that the turn goes on with the next of its agent's fallbacks.
type ModelFellBack struct {
	From  string  `json:"from" doc:"The model that failed."`
	To    string  `json:"to" doc:"The model that takes over."`
	Error Failure `json:"error" doc:"The last error of the model that failed."`
}

func (ModelFellBack) EventType() string { return "model.fell_back" }

// AnswerRejected sends an answer back to the model: it did not match the output schema, or had a malformed tool call.
type AnswerRejected struct {
	Reason string `json:"reason" doc:"What the model is told."`
}

func (AnswerRejected) EventType() string { return "answer.rejected" }

// RefusalStop is the stop reason of a turn that the model or its provider's filter refused to answer.
const RefusalStop = "refusal"

// UsageRecorded changes a turn's usage.
type UsageRecorded struct {
	Model  string        `json:"model,omitempty"`
	Change usage.Figures `json:"change" doc:"The difference from what was recorded before. A correction may be negative."`
	Usage  usage.Usage   `json:"usage" doc:"The turn's usage after this change."`
	Relayed
}

func (UsageRecorded) EventType() string { return "usage.recorded" }

// TurnCompleted ends a turn with its answer.
type TurnCompleted struct {
	Output     string          `json:"output"`
	OutputJSON json.RawMessage `json:"output_json,omitempty"`
	StopReason string          `json:"stop_reason"`
	Usage      usage.Usage     `json:"usage"`
	RetryCounts
}

func (TurnCompleted) EventType() string { return "turn.completed" }

// TurnFailed ends a turn with an error.
type TurnFailed struct {
	Error Failure     `json:"error"`
	Usage usage.Usage `json:"usage"`
	RetryCounts
}

func (TurnFailed) EventType() string { return "turn.failed" }

// TurnCancelled ends a turn on request.
type TurnCancelled struct {
	Reason string      `json:"reason" enum:"cancelled,interrupted"`
	Usage  usage.Usage `json:"usage"`
	RetryCounts
}

func (TurnCancelled) EventType() string { return "turn.cancelled" }

// ToolsOmitted follows turn.started if the turn runs without some of its agent's tools.
type ToolsOmitted struct {
	Tools []OmittedTools `json:"tools" nullable:"false"`
}

func (ToolsOmitted) EventType() string { return "tools.omitted" }

// OmittedTools is one tool that the model is not offered, or all the tools of a server.
type OmittedTools struct {
	Server string `json:"server,omitempty" doc:"The MCP server."`
	Tool   string `json:"tool,omitempty" doc:"Absent if all of the server's tools are left out."`
	Reason string `json:"reason"`
}

// InputBytes is about the size of the input.
func (t TurnAccepted) InputBytes() (bytes int) {
	for _, part := range t.Input {
		bytes += len(part.Text) + len(part.Data)
	}
	return bytes + len(t.Context) + len(t.Instructions)
}
