package event

import "encoding/json"

// The ledger is never rewritten. The events in this file change only what a model is shown of it.

// Entry is one message of a conversation.
type Entry struct {
	Seq     int64       `json:"seq" doc:"The event that put it in the conversation."`
	Role    string      `json:"role" enum:"user,assistant"`
	Content []Part      `json:"content" nullable:"false"`
	Calls   []EntryCall `json:"tool_calls,omitempty"`
	Summary bool        `json:"summary,omitempty" doc:"It stands for a part of the conversation that was compacted."`

	// OutputSchema is what a user's message asked the answer to match.
	OutputSchema json.RawMessage `json:"-"`
	// Response is the assistant's message in its provider's own form.
	Response *ModelResponded `json:"-"`
}

// The roles.
const (
	UserRole      = "user"
	AssistantRole = "assistant"
)

// EntryCall is a tool call with its result.
type EntryCall struct {
	CallID      string          `json:"call_id"`
	Name        string          `json:"name"`
	Arguments   json.RawMessage `json:"arguments"`
	Outcome     Outcome         `json:"outcome,omitempty" enum:"ok,error,denied,cancelled,unknown" doc:"Absent while the call is open."`
	Output      string          `json:"output"`
	Attachments []Part          `json:"attachments,omitempty" doc:"The result's images and documents."`

	ProviderCallID string `json:"-"`
}

// ContextAdded adds messages to the conversation without a turn.
type ContextAdded struct {
	Messages   []Entry    `json:"messages" nullable:"false"`
	ForkedFrom ForkSource `json:"forked_from,omitzero" required:"false"`
}

func (ContextAdded) EventType() string { return "context.added" }

// ForkSource is where a fork's conversation was copied from.
type ForkSource struct {
	SessionID string `json:"session_id"`
	Seq       int64  `json:"seq"`
}

// HistoryCleared makes the conversation start afresh.
type HistoryCleared struct{}

func (HistoryCleared) EventType() string { return "history.cleared" }

// CompactionAdvanced holds the summary of the chunks read so far. It does not change the conversation.
type CompactionAdvanced struct {
	Summary string `json:"summary"`
}

func (CompactionAdvanced) EventType() string { return "compaction.advanced" }

// HistoryCompacted replaces the conversation with a summary.
type HistoryCompacted struct {
	Summary  string `json:"summary"`
	InputSeq int64  `json:"input_seq,omitempty" doc:"The turn.accepted event of a turn that overflowed. Its input is kept beside the summary."`
	MidTurn  bool   `json:"mid_turn,omitempty" doc:"The summary includes work on that input, and so follows it."`
}

func (HistoryCompacted) EventType() string { return "history.compacted" }
