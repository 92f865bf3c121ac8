package provider

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// This file keeps a model that never stops from using up the worker's memory.

const (
	// MaxAnswerBytes is about 16 times the text of a 128,000-token answer.
	MaxAnswerBytes = 8 << 20
	// MaxEventBytes is larger, since one event may hold a whole answer beside a tool's result or the request.
	MaxEventBytes = 2 * MaxAnswerBytes
	// maxEvents ends a stream whose events add nothing. A real answer has at most about one for each token.
	maxEvents = 2_000_000

	// itemBytes and fieldBytes are about the memory that an empty one takes.
	itemBytes  = 512
	fieldBytes = 64
)

// ErrAnswerTooLarge fails the turn. Another try would most likely run on too, and be paid for again.
var ErrAnswerTooLarge error = &Error{Failure: event.Failure{Code: event.CodeProvider, Message: fmt.Sprintf(
	"the model's answer is over the limit of %d MiB or %d million streamed events; "+
		"ask for less in one turn, or set a lower max_output_tokens",
	MaxAnswerBytes>>20, maxEvents/1_000_000,
)}}

// AnswerSize counts what a model has written. It leaves out what the stream repeats around each piece, which for a
// real answer is a hundred times as much.
type AnswerSize struct {
	bytes, events int
	// admitted is what bytes was at the last Admit.
	admitted int
}

// Add counts text. A negative count is for text that is no longer held.
func (s *AnswerSize) Add(bytes int) { s.bytes += bytes }

// AddItem counts a new message, block or call, with the bytes in it.
func (s *AnswerSize) AddItem(bytes int) { s.bytes += itemBytes + bytes }

// AddField counts a new entry in a map, with the bytes in it.
func (s *AnswerSize) AddField(bytes int) { s.bytes += fieldBytes + bytes }

// AddEvent counts an event of the stream, whatever is in it.
func (s *AnswerSize) AddEvent() { s.events++ }

// Err is ErrAnswerTooLarge if a count is past its limit.
func (s *AnswerSize) Err() error {
	if s.bytes > MaxAnswerBytes || s.events > maxEvents {
		return ErrAnswerTooLarge
	}
	return nil
}

// Admit is Err, except that it also waits for memory if the answer has grown far larger than real ones do.
func (s *AnswerSize) Admit(ctx context.Context) error {
	grown := s.bytes - s.admitted
	s.admitted = s.bytes
	return cmp.Or(s.Err(), admit.Grow(ctx, grown))
}

// WholeEvents passes a stream of server-sent events on, with LF as its line ending, and holds each event back until it
// has ended. The parsers need that: they would gather an endless event, and scan it from its start at every read.
func WholeEvents(stream io.Reader) io.Reader { return &wholeEvents{stream: stream} }

type wholeEvents struct {
	stream io.Reader
	// held has been read from the stream. Its first whole bytes are events that have ended.
	held  []byte
	whole int
	// lineEnds counts the line endings since the last other byte.
	lineEnds int
	afterCR  bool
	size     AnswerSize
	err      error
}

func (w *wholeEvents) Read(into []byte) (int, error) {
	for w.whole == 0 && w.err == nil && len(into) > 0 {
		w.fill(into)
	}
	if len(w.held) == 0 {
		return 0, w.err
	}
	n := copy(into, w.held[:w.whole])
	w.held = w.held[n:]
	w.whole -= n
	return n, nil
}

// fill reads once from the stream. It borrows the caller's buffer, so that a waiting turn has none of its own.
func (w *wholeEvents) fill(buffer []byte) {
	var n int
	n, w.err = w.stream.Read(buffer)
	w.held = slices.Grow(w.held, n)
	for _, c := range buffer[:n] {
		w.hold(c)
	}
	if len(w.held)-w.whole > MaxEventBytes || w.size.Err() != nil {
		w.held = w.held[:w.whole]
		w.err = ErrAnswerTooLarge
	}
	// It is for the parser to say what a last event without an end is worth.
	if w.err != nil {
		w.whole = len(w.held)
	}
}

func (w *wholeEvents) hold(c byte) {
	endsCRLF := w.afterCR && c == '\n'
	w.afterCR = c == '\r'
	switch {
	case endsCRLF:
	case c == '\r' || c == '\n':
		w.held = append(w.held, '\n')
		w.lineEnds++
		if w.lineEnds == 2 {
			w.whole = len(w.held)
			w.size.AddEvent()
		}
	default:
		w.held = append(w.held, c)
		w.lineEnds = 0
	}
}
