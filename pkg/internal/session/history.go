package session

import (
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

// shrinkContext reacts to a context that is too long, and reports false if nothing more can be done. It starts a
// compaction, or halves the chunks of the one that is running. A hosted or a child loop compacts by itself.
func (c *change) shrinkContext() bool {
	switch active := c.Active; {
	case active.Compaction.Running():
		active.Compaction.ChunkBytes /= 2
		return active.Compaction.ChunkBytes >= minChunkBytes
	case active.Pin.Mode != OwnLoop || active.Compacted:
		return false
	default:
		c.beginCompaction()
		return true
	}
}

// Summarized is the exit after one chunk of a compaction. An empty summary means that there was nothing to summarize.
type Summarized struct {
	event.HistoryCompacted
	Reading usage.Reading
	// Offset is how much of the transcript the summary covers, and Done whether that is all of it.
	Offset int
	Done   bool
}

func (e Summarized) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	c.Stream.resetRetries()
	// Each chunk has a provider session of its own, so that none sees more than its chunk.
	if err := c.releaseBinding(e.Reading); err != nil {
		return err
	}
	if err := c.abandonBinding(); err != nil {
		return err
	}
	active := c.Active
	if !e.Done {
		active.Compaction.Offset, active.Compaction.SummarySeq = e.Offset, c.emit(
			active.ID,
			event.CompactionAdvanced{Summary: e.Summary},
		)
		return nil
	}
	active.Compaction = Compaction{}
	active.Compacted = true
	if e.Summary != "" {
		c.HistoryFrom = c.emit(active.ID, e.HistoryCompacted)
	}
	if c.Suspended == nil {
		return nil
	}
	if err := c.endTurn(active.ID, ending{status: Completed, stopReason: endOfTurn, output: e.Summary}); err != nil {
		return err
	}
	return c.abandonBinding()
}
