package follow

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// Reader translates a session's events and deltas into one protocol.
type Reader interface {
	Event(event.Event) error
	Delta(ledger.Delta) error
	// CaughtUp is called once the reader has had everything so far. It reports whether the stream is complete.
	CaughtUp(context.Context, session.Head) (bool, error)
}

// Stream gives a reader everything after an event, as it comes. It also ends if the session is deleted.
func (f Follower) Stream(
	ctx context.Context,
	out *Frames,
	to Reader,
	opened session.Head,
	after int64,
	limit time.Duration,
) {
	connection := http.NewResponseController(out.out)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stream := &eventStream{ledger: f.Engine.Ledger, reader: to, seq: after}
	err := f.Until(ctx, opened.Ref, limit, nil, func() (done bool, _ error) {
		snapshot, err := f.Engine.Ledger.Load(ctx, opened.Ref)
		if err != nil || snapshot.Deleted() || snapshot.Incarnation != opened.Incarnation {
			return true, err
		}
		err = stream.catchUp(ctx, snapshot.Head)
		if err == nil {
			done, err = to.CaughtUp(ctx, snapshot.Head)
		}
		if time.Since(out.lastWrite) >= heartbeatEvery {
			out.Printf(": heartbeat\n\n")
		}
		if done || out.err != nil {
			return true, err
		}
		disconnected := connection.Flush() != nil
		return disconnected, err
	})
	if err != nil && ctx.Err() == nil && out.err == nil {
		slog.ErrorContext(
			telemetry.About(ctx, telemetry.Subject{Ref: opened.Ref}),
			"an event stream failed; its reader can resume",
			"error", err,
		)
	}
}

// eventStream gives a reader the events and the deltas of a session, in order.
type eventStream struct {
	ledger *ledger.Ledger
	reader Reader
	// seq is the last event given.
	seq int64
	// deltas is the position in the deltas of the turn whose text is being streamed. Its Floor is 0 if there is none.
	deltas ledger.DeltaCursor
	// previewed is that turn's id.
	previewed string
}

func (s *eventStream) catchUp(ctx context.Context, head session.Head) error {
	for event, err := range s.ledger.Events(ctx, head, s.seq+1, head.Seq) {
		if err == nil {
			err = s.writeEvent(ctx, head, event)
		}
		if err != nil {
			return err
		}
	}
	// A reader that joined in the middle of a turn learns from the head where its deltas are.
	if head.Active != nil && head.Active.DeltaFloor != s.deltas.Floor {
		s.deltas = ledger.DeltaCursor{Floor: head.Active.DeltaFloor}
		s.previewed = head.Active.ID
	}
	return s.writeDeltas(ctx, head)
}

func (s *eventStream) writeEvent(ctx context.Context, head session.Head, ev event.Event) error {
	previewing := s.deltas.Floor > 0
	switch {
	case time.Since(ev.Time) > ledger.DeltaLifetime || ev.EndsTurn() && ev.TurnID == s.previewed:
		s.deltas = ledger.DeltaCursor{}
	case event.Is[event.TurnStarted](ev):
		data, err := ev.Payload()
		if err != nil {
			return err
		}
		s.deltas = ledger.DeltaCursor{}
		if data.(event.TurnStarted).Stream {
			s.deltas.Floor = ev.Seq
			s.previewed = ev.TurnID
		}
	case previewing && event.Is[event.Message](ev):
		if err := s.writeDeltas(ctx, head); err != nil {
			return err
		}
		s.deltas = ledger.DeltaCursor{Floor: ev.Seq}
	}
	s.seq = ev.Seq
	return s.reader.Event(ev)
}

func (s *eventStream) writeDeltas(ctx context.Context, head session.Head) error {
	if s.deltas.Floor == 0 {
		return nil
	}
	deltas, err := s.ledger.Deltas(ctx, head, &s.deltas)
	for _, delta := range deltas {
		if err := s.reader.Delta(delta); err != nil {
			return err
		}
	}
	return err
}
