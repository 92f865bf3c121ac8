package event

import "encoding/json"

// The ledger is never rewritten. The events in this file change only what a model is shown of it.

// Entry is one message of a conversation.
type Entry struct {
	Seq     int64       `json:"seq" doc:"The event that put it in the conversation."`
	Role    string      `json:"role" enum:"user,assistant"`
	Content []Part      `json:"content" nullable:"false"`
	Context string      `json:"context,omitempty" doc:"What the model got with a user's message."`
	Calls   []EntryCall `json:"tool_calls,omitempty"`
	Summary bool        `json:"summary,omitempty" doc:"It stands for a part of the conversation that was compacted."`
	Note    bool        `json:"note,omitempty" doc:"Turnbook wrote it, to tell the model what was wrong with its answer, or what a replaced turn did."`

	// TurnID is set for a turn's input, and for a note.
	TurnID string `json:"-"`
	// Refused means that the assistant's message ended its turn with a refusal.
	Refused bool `json:"-"`
	// Omitted lists what is left out of the message, for the model that it was read for.
	Omitted []Omittable `json:"-"`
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
	// Omitted means that Output is only a note, because the provider refused the real one.
	Omitted bool `json:"-"`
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

// HistoryOmitted says what a model is no longer sent, because its provider refused a request that held it.
type HistoryOmitted struct {
	Omissions []Omission `json:"omissions" nullable:"false"`
	Reason    string     `json:"reason" doc:"The provider's refusal."`
	ModelKey  string     `json:"model_key,omitempty" doc:"Stands for the provider and model that refused. Other models are still sent everything but omitted content."`
}

func (HistoryOmitted) EventType() string { return "history.omitted" }

// Omission is one thing that is left out.
type Omission struct {
	What   Omittable `json:"what" enum:"content,attachments,reasoning,form,output_schema,tool_schemas,transcript"`
	Seq    int64     `json:"seq,omitempty" doc:"The message's seq. Absent for reasoning and for transcript."`
	Index  int       `json:"index,omitempty" doc:"Tells apart the messages that have one seq, from 0."`
	CallID string    `json:"call_id,omitempty" doc:"If set, only the result of this call of the message is meant."`
}

// Omittable is a kind of thing that can be left out of a request.
type Omittable string

// What can be left out.
const (
	// OmitContent replaces a message, or a call's result, with a note.
	OmitContent     Omittable = "content"
	OmitAttachments Omittable = "attachments"
	// OmitReasoning rebuilds all earlier answers from their text and calls.
	OmitReasoning Omittable = "reasoning"
	// OmitForm sends a message's calls and results as text, in messages whose roles alternate.
	OmitForm Omittable = "form"
	// OmitOutputSchema and OmitToolSchemas hold for the turn that the message starts. The schemas then go only as text.
	OmitOutputSchema Omittable = "output_schema"
	OmitToolSchemas  Omittable = "tool_schemas"
	// OmitTranscript is a part of the conversation that a compaction's summary, or a seed, does not cover.
	OmitTranscript Omittable = "transcript"
)
