package ledger

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// batchesPerRead bounds one query.
	batchesPerRead = 64
	// On DynamoDB a head can be visible before the events of its own commit. A read that finds such a hole waits for
	// it.
	holePause = 20 * time.Millisecond
	holeTries = 50
)

// Events yields the events from one sequence number to another, both included, in order and without a gap.
func (l *Ledger) Events(ctx context.Context, head session.Head, from, to int64) iter.Seq2[event.Event, error] {
	from = max(from, 1)
	to = min(to, head.Seq)
	stored := head.Seq - int64(len(head.Tail))
	if recent, whole := l.cachedEvents(head, from, stored); whole {
		return chain(within(slices.All(recent), from, to), within(slices.All(head.Tail), from, to))
	}
	return chain(l.walk(ctx, from, min(to, stored), +1, func(next int64) store.Range {
		return span(head, eventsKind, db.Ordinal(next), db.Ordinal(stored), int(min(batchesPerRead, to-next+1)))
	}), within(slices.All(head.Tail), from, to))
}

// cachedEvents returns the events from one up to the last that is stored, if this process has just written them all.
func (l *Ledger) cachedEvents(head session.Head, from, last int64) (_ []event.Event, whole bool) {
	var batches []eventBatch
	for last >= from {
		batch := db.RecallImmutable[eventBatch](l.db, keyOf(head, eventsKind, db.Ordinal(last)))
		if batch == nil || batch.IsSplit() || len(batches) == batchesPerRead {
			return nil, false
		}
		batches = append(batches, *batch)
		last = (*batch)[0].Seq - 1
	}
	var events []event.Event
	for _, batch := range slices.Backward(batches) {
		for _, stored := range batch {
			events = append(events, stored.Event)
		}
	}
	return events, true
}

// EventsBackward is Events, newest first.
func (l *Ledger) EventsBackward(ctx context.Context, head session.Head, from, to int64) iter.Seq2[event.Event, error] {
	from = max(from, 1)
	newest := min(to, head.Seq-int64(len(head.Tail)))
	return chain(within(slices.Backward(head.Tail), from, to), l.walk(ctx, newest, from, -1, func(next int64) store.Range {
		// The newest event wanted may lie inside its commit, whose key is then higher.
		if next == newest {
			return span(head, eventsKind, db.Ordinal(next), db.AfterAll, 1)
		}
		window := span(head, eventsKind, db.Ordinal(from), db.Ordinal(next), batchesPerRead)
		window.Descending = true
		return window
	}))
}

func within(tail iter.Seq2[int, event.Event], from, to int64) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		for _, ev := range tail {
			if ev.Seq >= from && ev.Seq <= to && !yield(ev, nil) {
				return
			}
		}
	}
}

func chain(parts ...iter.Seq2[event.Event, error]) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		for _, part := range parts {
			for ev, err := range part {
				if !yield(ev, err) || err != nil {
					return
				}
			}
		}
	}
}

// walk yields the events from first to last, where step is +1 or -1.
// window gives the query that starts at the item which holds an event.
func (l *Ledger) walk(
	ctx context.Context,
	first, last, step int64,
	window func(next int64) store.Range,
) iter.Seq2[event.Event, error] {
	return func(yield func(event.Event, error) bool) {
		next := first
		wanted := func() bool { return (last-next)*step >= 0 }
		for emptyReads := 0; wanted(); {
			readFrom := next
			records, err := l.db.Items.Query(ctx, window(next))
			for ; err == nil && len(records) > 0 && wanted(); records = records[1:] {
				var batch *eventBatch
				batch, err = db.Decode[eventBatch](ctx, l.db, records[0])
				for err == nil && wanted() && batch.has(next) {
					ev, readErr := l.withData(ctx, batch.at(next))
					if !yield(ev, readErr) || readErr != nil {
						return
					}
					next += step
				}
			}
			if err == nil && next == readFrom {
				emptyReads++
				time.Sleep(holePause)
			}
			if emptyReads == holeTries {
				err = fmt.Errorf("event %d is missing from the store", next)
			}
			if err != nil {
				yield(event.Event{}, err)
				return
			}
		}
	}
}
