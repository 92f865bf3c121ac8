package session

import (
	"cmp"
	"encoding/json"
)

// The ledger is never rewritten. These events change only what a model is shown of it.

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

// ForkSource is where a fork's conversation was copied from.
type ForkSource struct {
	SessionID string `json:"session_id"`
	Seq       int64  `json:"seq"`
}

// HistoryCleared makes the conversation start afresh.
type HistoryCleared struct{}

// CompactionAdvanced holds the summary of the chunks read so far. It does not change the conversation.
type CompactionAdvanced struct {
	Summary string `json:"summary"`
}

// HistoryCompacted replaces the conversation with a summary.
type HistoryCompacted struct {
	Summary  string `json:"summary"`
	InputSeq int64  `json:"input_seq,omitempty" doc:"The turn.accepted event of a turn that overflowed. Its input is kept beside the summary."`
	MidTurn  bool   `json:"mid_turn,omitempty" doc:"The summary includes work on that input, and so follows it."`
}

func (ContextAdded) EventType() string       { return "context.added" }
func (HistoryCleared) EventType() string     { return "history.cleared" }
func (CompactionAdvanced) EventType() string { return "compaction.advanced" }
func (HistoryCompacted) EventType() string   { return "history.compacted" }

// EditHistory adds messages or, given none, clears the conversation.
type EditHistory struct {
	// Key makes the edit safe to repeat, as long as it is the latest.
	Key string
	Add []Entry
}

func (in EditHistory) apply(c *change) error {
	if c.LastEdit == in.Key {
		return nil
	}
	if err := c.checkIdle(); err != nil {
		return err
	}
	if c.LastEdit = in.Key; len(in.Add) > 0 {
		c.emit("", ContextAdded{Messages: in.Add})
	} else {
		c.HistoryFrom = c.emit("", HistoryCleared{})
	}
	// A provider session cannot be edited, so the next turn seeds a new one.
	return c.giveUpHalting()
}

const (
	firstChunkBytes = 256 << 10
	minChunkBytes   = 2 << 10
)

// Compaction is the progress of a summary. It is zero unless one is being made.
type Compaction struct {
	// Through is the last event to summarize.
	Through int64 `json:"through"`
	// Offset is how much of the transcript the summary at SummarySeq covers.
	Offset     int   `json:"offset,omitzero"`
	SummarySeq int64 `json:"summary_seq,omitzero"`
	ChunkBytes int   `json:"chunk_bytes"`
}

// Running reports whether a summary is being made.
func (c Compaction) Running() bool { return c.Through > 0 }

func (c *change) beginCompaction() {
	c.Active.Compaction = Compaction{Through: c.Seq, ChunkBytes: firstChunkBytes}
}

// shrinkContext answers an overflow, and reports false if nothing more can be done. Another's loop compacts for itself.
func (c *change) shrinkContext() bool {
	switch active := c.Active; {
	case active.Compaction.Running():
		active.Compaction.ChunkBytes /= 2
		return active.Compaction.ChunkBytes >= minChunkBytes
	case active.Pin.Hosted || active.Pin.Child || active.Compacted:
		return false
	default:
		c.beginCompaction()
		return true
	}
}

// Summarized is the exit after one chunk of a compaction. An empty summary means that there was nothing to summarize.
type Summarized struct {
	HistoryCompacted
	Reading Reading
	// Offset is how much of the transcript the summary covers, and Done whether that is all of it.
	Offset int
	Done   bool
}

func (e Summarized) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	c.Stream.forgetTrouble()
	// Each chunk has a provider session of its own, so that none sees more than its chunk.
	if err := cmp.Or(c.releaseBinding(e.Reading), c.abandonBinding()); err != nil {
		return err
	}
	active := c.Active
	if !e.Done {
		active.Compaction.Offset, active.Compaction.SummarySeq = e.Offset, c.emit(active.ID, CompactionAdvanced{e.Summary})
		return nil
	}
	active.Compaction, active.Compacted = Compaction{}, true
	if e.Summary != "" {
		c.HistoryFrom = c.emit(active.ID, e.HistoryCompacted)
	}
	if c.Parked == nil {
		return nil
	}
	if err := c.endTurn(active.ID, ending{status: Completed, stopReason: endOfTurn, output: e.Summary}); err != nil {
		return err
	}
	return c.abandonBinding()
}
