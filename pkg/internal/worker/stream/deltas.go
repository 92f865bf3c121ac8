package stream

import (
	"context"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// deltaWriter coalesces text deltas. Only its executor touches its fields. It is nil for a turn that asked for none.
type deltaWriter struct {
	executor *engine.SerialExecutor
	publish  func(ledger.DeltaPosition, []ledger.Delta)
	interval time.Duration
	place    ledger.DeltaPosition
	offsets  map[string]int
	pending  []ledger.Delta
	// text gathers the text of the last pending delta.
	text strings.Builder
	// reasoned marks the next delta.
	reasoned bool
}

func startDeltaWriter(ctx context.Context, e *engine.Engine, head session.Head) *deltaWriter {
	if head.Active.DeltaFloor == 0 {
		return nil
	}
	return &deltaWriter{
		executor: engine.NewSerialExecutor(), offsets: map[string]int{}, interval: e.Timing.DeltaInterval,
		place: ledger.DeltaPosition{Floor: head.Active.DeltaFloor, Attempt: head.Stream.Claims},
		publish: func(place ledger.DeltaPosition, deltas []ledger.Delta) {
			if err := e.PublishDeltas(ctx, head, place, deltas); err != nil {
				slog.WarnContext(ctx, "text deltas were dropped; the whole message will follow", "error", err)
			}
		},
	}
}

func (w *deltaWriter) do(task func()) {
	if w != nil {
		w.executor.Do(task)
	}
}

func (w *deltaWriter) write() {
	if len(w.pending) > 0 {
		w.place.Batch++
		w.publish(w.place, w.pending)
	}
	w.pending = nil
	w.text.Reset()
	w.executor.Cancel()
}

func (w *deltaWriter) add(messageID, text string) {
	w.do(func() {
		if last := len(w.pending) - 1; last < 0 || w.pending[last].MessageID != messageID {
			w.text.Reset()
			w.pending = append(
				w.pending,
				ledger.Delta{MessageID: messageID, Attempt: w.place.Attempt, Offset: w.offsets[messageID], Reasoned: w.reasoned},
			)
			w.reasoned = false
		}
		w.text.WriteString(text)
		w.pending[len(w.pending)-1].Text = w.text.String()
		w.offsets[messageID] += utf8.RuneCountInString(text)
		// Somebody is waiting to see the answer begin, so its first piece is not gathered.
		if w.place.Batch == 0 && text != "" {
			w.write()
		} else {
			w.executor.Later(w.interval, w.write)
		}
	})
}

func (w *deltaWriter) noteReasoning() { w.do(func() { w.reasoned = true }) }

// flush returns once what was added is stored, so that a message's deltas come before its event.
func (w *deltaWriter) flush() {
	w.do(func() {
		w.write()
		w.reasoned = false
	})
}

func (w *deltaWriter) follow(floor int64) { w.do(func() { w.place.Floor = floor }) }

func (w *deltaWriter) stop() { w.do(func() { w.executor.Cancel() }) }
