package session

import (
	"cmp"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// EditHistory adds messages or, given none, clears the conversation.
type EditHistory struct {
	// Key makes the edit safe to repeat, as long as it is the latest.
	Key string
	Add []event.Entry
}

func (in EditHistory) apply(c *change) error {
	if c.LastEdit == in.Key {
		return nil
	}
	if err := c.checkIdle(); err != nil {
		return err
	}
	c.LastEdit = in.Key
	if len(in.Add) > 0 {
		c.emit("", event.ContextAdded{Messages: in.Add})
	} else {
		c.HistoryFrom = c.emit("", event.HistoryCleared{})
		c.setHistoryBytes(0)
	}
	// A provider session cannot be edited, so the next turn seeds a new one.
	return c.giveUpHalting()
}

// maxInputBytes is the most that a turn's input can add to the ledger.
const maxInputBytes = 4 << 20

// IsUnmeasured reports whether HistoryBytes is too low for our own loop. The first release did not store it at all.
func (h Head) IsUnmeasured() bool { return h.BytesArePartial || h.Seq > 0 && h.HistoryBytes == 0 }

func (c *change) setHistoryBytes(bytes int64) {
	c.HistoryBytes = bytes
	c.BytesArePartial = false
}

func (c *change) countHistoryBytes(added []event.Event) {
	for _, ev := range added {
		c.HistoryBytes += int64(len(ev.Data))
	}
	// A hosted or a child provider keeps the conversation, so its worker reads only the turn that it runs.
	if c.Active == nil && c.endedAtProvider {
		c.HistoryBytes = min(c.HistoryBytes, int64(len(c.Queue))*maxInputBytes)
		c.BytesArePartial = true
	}
}

// ResumePoint stands for the events of a turn before Seq.
type ResumePoint struct {
	Seq        int64 `json:"seq"`
	ModelCalls int   `json:"model_calls,omitzero"`
	// AnswerSeq is the turn's last message that is not empty.
	AnswerSeq int64 `json:"answer_seq,omitzero"`
}

const firstChunkBytes = 256 << 10

// Compaction is the progress of a summary. It is zero unless one is being made.
type Compaction struct {
	// Through is the last event to summarize.
	Through int64 `json:"through"`
	// Offset is how much of the transcript the summary at SummarySeq covers.
	Offset     int   `json:"offset,omitzero"`
	SummarySeq int64 `json:"summary_seq,omitzero"`
	ChunkBytes int   `json:"chunk_bytes"`
	// Refusals counts the chunks that the provider would not summarize.
	Refusals int `json:"refusals,omitzero"`
	// Lossy means that the summary does not cover some part.
	Lossy bool `json:"lossy,omitzero"`
}

// Running reports whether a summary is being made.
func (c Compaction) Running() bool { return c.Through > 0 }

func (c *change) beginCompaction() {
	c.Active.Compaction = Compaction{Through: c.Seq, ChunkBytes: firstChunkBytes}
}

// Compact has the conversation summarized before the turn goes on.
type Compact struct{}

func (Compact) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	c.startAfresh()
	c.beginCompaction()
	return c.abandonBinding()
}

// ChunkRefused is the exit after a chunk that the provider would not summarize. The next chunk is a smaller one, or
// else starts after it.
type ChunkRefused struct {
	Reading usage.Reading
	// ChunkBytes, if set, is the size to try next.
	ChunkBytes int
	// SkipTo is otherwise the offset to go on from, and Reason why the summary will lack what comes before it.
	SkipTo int
	Reason string
}

func (e ChunkRefused) leave(c *change) error {
	if err := c.releaseBinding(e.Reading); err != nil || c.Active == nil {
		return err
	}
	c.startAfresh()
	compaction := &c.Active.Compaction
	compaction.Refusals++
	compaction.ChunkBytes = cmp.Or(e.ChunkBytes, firstChunkBytes)
	if e.ChunkBytes == 0 {
		compaction.Offset = e.SkipTo
		c.loseTranscript(e.Reason)
	}
	return c.abandonBinding()
}

func (c *change) loseTranscript(reason string) {
	c.Active.Compaction.Lossy = true
	c.emit(c.Active.ID, event.HistoryOmitted{Omissions: []event.Omission{{What: event.OmitTranscript}}, Reason: reason})
}

// Summarized is the exit after one chunk of a compaction. An empty summary means that there was nothing to summarize.
type Summarized struct {
	event.HistoryCompacted
	Reading usage.Reading
	// Offset is how much of the transcript the summary covers, and Done whether that is all of it.
	Offset int
	Done   bool
	// Resume is what the turn has done so far, and InputBytes the size of its input, which is kept beside the summary.
	Resume     ResumePoint
	InputBytes int64
	// Loss, if set, is why the summary does not cover all of its chunk.
	Loss string
}

func (e Summarized) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	c.startAfresh()
	// Each chunk has a provider session of its own, so that none sees more than its chunk.
	if err := c.releaseBinding(e.Reading); err != nil {
		return err
	}
	if err := c.abandonBinding(); err != nil {
		return err
	}
	if e.Loss != "" {
		c.loseTranscript(e.Loss)
	}
	active := c.Active
	if !e.Done {
		active.Compaction.Offset = e.Offset
		active.Compaction.SummarySeq = c.emit(active.ID, event.CompactionAdvanced{Summary: e.Summary})
		return nil
	}
	active.Compaction = Compaction{}
	active.Compacted = true
	if e.Summary != "" {
		c.HistoryFrom = c.emit(active.ID, e.HistoryCompacted)
		c.setHistoryBytes(e.InputBytes)
		active.Resume = e.Resume
		active.Resume.Seq = c.HistoryFrom
	}
	if c.Suspended == nil {
		return nil
	}
	if err := c.endTurn(active.ID, ending{status: Completed, stopReason: EndOfTurn, output: e.Summary}); err != nil {
		return err
	}
	return c.abandonBinding()
}
