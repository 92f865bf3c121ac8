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
	// commitsPerRead bounds one query. The events of one commit are one item, whose key is the last event's number.
	commitsPerRead = 64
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
		return span(head, eventsKind, db.Ordinal(next), db.Ordinal(stored), int(min(commitsPerRead, to-next+1)))
	}), within(slices.All(head.Tail), from, to))
}

// cachedEvents returns the events from one up to the last that is stored, if this process has just written them all.
func (l *Ledger) cachedEvents(head session.Head, from, last int64) (_ eventBatch, whole bool) {
	var batches []eventBatch
	for last >= from {
		batch := db.RecallImmutable[eventBatch](l.db, keyOf(head, eventsKind, db.Ordinal(last)))
		if batch == nil || len(batches) == commitsPerRead {
			return nil, false
		}
		batches = append(batches, *batch)
		last = (*batch)[0].Seq - 1
	}
	slices.Reverse(batches)
	return slices.Concat(batches...), true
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
		window := span(head, eventsKind, db.Ordinal(from), db.Ordinal(next), commitsPerRead)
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

// eventBatch is the events of one item, in order.
type eventBatch []event.Event

// Clone makes an eventBatch a db.Cacheable. Events are never edited, so they need no copy.
func (b eventBatch) Clone() eventBatch { return b }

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
					if !yield(batch.at(next), nil) {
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

func (b eventBatch) has(seq int64) bool       { return seq >= b[0].Seq && seq <= b[len(b)-1].Seq }
func (b eventBatch) at(seq int64) event.Event { return b[seq-b[0].Seq] }

// Payloads is Events with each event's data decoded.
func Payloads(events iter.Seq2[event.Event, error]) iter.Seq2[event.Payload, error] {
	return func(yield func(event.Payload, error) bool) {
		for ev, err := range events {
			var data event.Payload
			if err == nil {
				data, err = ev.Payload()
			}
			if !yield(data, err) || err != nil {
				return
			}
		}
	}
}

// PayloadAt reads the event at seq, which must have the payload type P.
func PayloadAt[P event.Payload](ctx context.Context, l *Ledger, head session.Head, seq int64) (P, error) {
	var wanted P
	for data, err := range Payloads(l.Events(ctx, head, seq, seq)) {
		if found, ok := data.(P); ok || err != nil {
			return found, err
		}
	}
	return wanted, fmt.Errorf("event %d of session %s is not a %s", seq, head.Ref.ID, wanted.EventType())
}
