package stream

import (
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file decides what follows from a model's try at one chunk of a compaction.

// concludeChunk turns the end of a summary's run into an exit.
func (h *host) concludeChunk(end session.End) session.Exit {
	c := h.chunk
	switch {
	case c.prompt == nil && c.transcriptBytes > 0:
		// The last part was skipped.
		end.Output = c.soFar
	case c.prompt == nil:
	case end.Failure != nil && end.Failure.Code == event.CodeContextLength:
		return h.chunkRefused(end, end, true)
	case end.Failure != nil:
		return end
	case h.ranOn(end):
		end.Output = plainjson.Cut(end.Output, max(minChunkBytes, len(c.soFar), len(c.text)/2))
		c.result.Loss = "the model did not end its summary, so only the start of that is kept"
	case h.head.Suspended == nil && end.Output == "" && end.StopReason == "":
		// Asking again would most likely pay for another empty answer.
		kept := c.soFar + "\n" + c.text
		end.Output = strings.ToValidUTF8(kept[max(0, len(kept)-max(minChunkBytes, len(c.text)/4)):], "")
		c.result.Loss = "the model wrote no summary, so only the end of the conversation is kept"
	case end.Output == "" || end.StopReason != "":
		end.Failure = &event.Failure{
			Code:    event.CodeProvider,
			Message: "the model gave no whole summary, so the conversation is as it was",
		}
		return h.chunkRefused(end, end, false)
	}
	c.result.Summary = end.Output
	if c.result.Done && (h.active.Compaction.Lossy || c.result.Loss != "") {
		c.result.Summary = strings.TrimSpace(end.Output + "\n" + c.lossNote)
	}
	c.result.Reading = end.Reading
	return c.result
}

// ranOn reports whether a turn's summary reached the token limit though it had room, as a small model's does when it
// repeats itself. A smaller chunk would end the same way.
func (h *host) ranOn(end session.End) bool {
	return h.head.Suspended == nil && end.StopReason == provider.MaxTokens && len(end.Output) > len(h.chunk.text)/4
}

// chunkRefused halves a chunk that the provider will not summarize, whether for its size or for something in it, and
// skips what cannot be halved. A turn that has overflowed cannot go on otherwise. But a compaction that someone asked
// for loses nothing: it only halves a chunk that may be too large, and otherwise ends with failure.
func (h *host) chunkRefused(end session.End, failure session.Exit, mayBeSize bool) session.Exit {
	c := h.chunk
	refused := session.ChunkRefused{Reading: end.Reading, SkipTo: c.result.Offset, Reason: end.Failure.Message}
	isAskedFor := h.head.Suspended != nil
	isHopeless := h.active.Compaction.Refusals >= maxChunkRefusals
	canHalve := c.canHalve()
	switch {
	case isAskedFor && (isHopeless || !canHalve || !mayBeSize):
		return failure
	case isHopeless:
		refused.SkipTo = c.transcriptBytes
	case canHalve:
		refused.ChunkBytes = len(c.text) / 2
	}
	return refused
}
