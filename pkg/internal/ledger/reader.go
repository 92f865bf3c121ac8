package ledger

import (
	"context"
	"fmt"
	"iter"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Decoded is an event with its data decoded. Its payload may be shared, so it must not be edited.
type Decoded struct {
	Seq    int64
	TurnID string
	// Payload is nil for a type that this version does not know.
	Payload event.Payload
	// Bytes is about the event's size as JSON.
	Bytes int
}

func decode(ev event.Event) (Decoded, error) {
	payload, err := ev.Payload()
	return Decoded{Seq: ev.Seq, TurnID: ev.TurnID, Payload: payload, Bytes: eventOverhead + len(ev.Data)}, err
}

// Reader reads the decoded events of a session, as far as one head has them.
type Reader struct {
	Head   session.Head
	ledger *Ledger
	// window is read from memory. It has no gaps.
	window []Decoded
}

// Reader returns a reader that holds only one event at a time.
func (l *Ledger) Reader(head session.Head) *Reader { return &Reader{Head: head, ledger: l} }

// ReaderOf returns a reader of a whole ledger that has been exported.
func ReaderOf(events []event.Event) (_ *Reader, err error) {
	window := make([]Decoded, len(events))
	for i, ev := range events {
		if ev.Seq != int64(i+1) {
			return nil, fmt.Errorf("event %d is missing", i+1)
		}
		window[i], err = decode(ev)
		if err != nil {
			return nil, fmt.Errorf("event %d: %w", ev.Seq, err)
		}
	}
	return &Reader{Head: session.Head{Seq: int64(len(events))}, window: window}, nil
}

// Events yields the events from one sequence number to another, both included.
func (r *Reader) Events(ctx context.Context, from, to int64) iter.Seq2[Decoded, error] {
	return func(yield func(Decoded, error) bool) {
		next := max(from, 1)
		for ; next <= to && holds(r.window, next); next++ {
			if !yield(r.window[next-r.window[0].Seq], nil) {
				return
			}
		}
		if next > to || r.ledger == nil {
			return
		}
		for ev, err := range r.ledger.Events(ctx, r.Head, next, to) {
			var decoded Decoded
			if err == nil {
				decoded, err = decode(ev)
			}
			if !yield(decoded, err) || err != nil {
				return
			}
		}
	}
}

func holds(events []Decoded, seq int64) bool {
	return len(events) > 0 && seq >= events[0].Seq && seq <= events[len(events)-1].Seq
}

// PayloadAt reads the event at seq, which must have the payload type P.
func PayloadAt[P event.Payload](ctx context.Context, r *Reader, seq int64) (P, error) {
	var wanted P
	for ev, err := range r.Events(ctx, seq, seq) {
		if found, ok := ev.Payload.(P); ok || err != nil {
			return found, err
		}
	}
	return wanted, fmt.Errorf("event %d of session %s is not a %s", seq, r.Head.Ref.ID, wanted.EventType())
}
