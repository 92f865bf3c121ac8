package ledger

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// commitsPerRead bounds one query. A commit's events are one item, keyed by the last one's sequence number.
	commitsPerRead = 64
	// A commit that the head counts may still be landing, so a read that finds a hole waits for it, a little.
	holePause = 20 * time.Millisecond
	holeTries = 50
)

// Events yields the events from one sequence number to another, both included, in order and without a gap.
func (l *Ledger) Events(ctx context.Context, head session.Head, from, to int64) iter.Seq2[session.Event, error] {
	from, to = max(from, 1), min(to, head.Seq)
	stored := head.Seq - int64(len(head.Tail))
	if recent, whole := l.memo.events(head, from, stored); whole {
		return chain(within(slices.All(recent), from, to), within(slices.All(head.Tail), from, to))
	}
	return chain(l.walk(ctx, from, min(to, stored), +1, func(next int64) store.Range {
		return span(head, eventsKind, ordinal(next), ordinal(stored), int(min(commitsPerRead, to-next+1)))
	}), within(slices.All(head.Tail), from, to))
}

// EventsBackward is Events, newest first.
func (l *Ledger) EventsBackward(ctx context.Context, head session.Head, from, to int64) iter.Seq2[session.Event, error] {
	from, newest := max(from, 1), min(to, head.Seq-int64(len(head.Tail)))
	return chain(within(slices.Backward(head.Tail), from, to), l.walk(ctx, newest, from, -1, func(next int64) store.Range {
		// The newest event wanted may lie inside its commit, whose key is then higher.
		if next == newest {
			return span(head, eventsKind, ordinal(next), afterAll, 1)
		}
		window := span(head, eventsKind, ordinal(from), ordinal(next), commitsPerRead)
		window.Descending = true
		return window
	}))
}

func within(tail iter.Seq2[int, session.Event], from, to int64) iter.Seq2[session.Event, error] {
	return func(yield func(session.Event, error) bool) {
		for _, event := range tail {
			if event.Seq >= from && event.Seq <= to && !yield(event, nil) {
				return
			}
		}
	}
}

func chain(parts ...iter.Seq2[session.Event, error]) iter.Seq2[session.Event, error] {
	return func(yield func(session.Event, error) bool) {
		for _, part := range parts {
			for event, err := range part {
				if !yield(event, err) || err != nil {
					return
				}
			}
		}
	}
}

// walk yields the events from first to last. window gives the query that starts at the commit holding an event.
func (l *Ledger) walk(ctx context.Context, first, last, step int64, window func(next int64) store.Range) iter.Seq2[session.Event, error] {
	return func(yield func(session.Event, error) bool) {
		next, holes := first, 0
		wanted := func() bool { return (last-next)*step >= 0 }
		for wanted() {
			commits, err := l.store.Query(ctx, window(next))
			readFrom := next
			for ; err == nil && len(commits) > 0 && wanted(); commits = commits[1:] {
				var events []session.Event
				if err = l.decode(ctx, commits[0], &events); err != nil {
					break
				}
				for i := next - events[0].Seq; i >= 0 && i < int64(len(events)) && wanted(); i += step {
					if next += step; !yield(events[i], nil) {
						return
					}
				}
			}
			if err == nil && next == readFrom {
				if holes++; holes == holeTries {
					err = fmt.Errorf("event %d is missing from the store", next)
				}
				time.Sleep(holePause)
			}
			if err != nil {
				yield(session.Event{}, err)
				return
			}
		}
	}
}

// Payloads is Events with each event's data decoded.
func Payloads(events iter.Seq2[session.Event, error]) iter.Seq2[session.Payload, error] {
	return func(yield func(session.Payload, error) bool) {
		for event, err := range events {
			var data session.Payload
			if err == nil {
				data, err = event.Payload()
			}
			if !yield(data, err) || err != nil {
				return
			}
		}
	}
}

// PayloadAt reads the event at seq, which must have the payload type P.
func PayloadAt[P session.Payload](ctx context.Context, l *Ledger, head session.Head, seq int64) (P, error) {
	var wanted P
	for data, err := range Payloads(l.Events(ctx, head, seq, seq)) {
		if found, ok := data.(P); ok || err != nil {
			return found, err
		}
	}
	return wanted, fmt.Errorf("event %d of session %s is not a %s", seq, head.Ref.ID, wanted.EventType())
}
