package follow

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// Reader translates a session's events and deltas into one protocol.
type Reader interface {
	Event(event.Event) error
	Delta(turnID string, delta ledger.Delta) error
	// CaughtUp is called once the reader has had everything so far. It reports whether the stream is complete.
	CaughtUp(context.Context, session.Head) (bool, error)
}

// ErrComplete is what a Reader returns for the last event that it wants.
var ErrComplete = errors.New("the stream is complete")

// recheckEvery is how long a stream may outlive its credential.
const recheckEvery = time.Minute

// Stream gives a reader everything after an event, as it comes. It also ends if the session is deleted, or if the
// caller's credential stops working. It reports whether a failure, which it logs, has cut the stream short.
func (f Follower) Stream(
	ctx context.Context,
	out *Frames,
	to Reader,
	opened session.Head,
	after int64,
	limit time.Duration,
) (hasFailed bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stream := &eventStream{ledger: f.Engine.Ledger, reader: to, opened: opened, seq: after, checkedAt: time.Now()}
	err := f.Until(ctx, opened.Ref, limit, nil, func() (Progress, error) {
		progress, err := stream.advance(ctx)
		// Not every reader can resume, so the stream outlasts throttling.
		if errors.Is(err, store.ErrThrottled) {
			progress, err = NoNews, nil
		}
		if time.Since(out.lastWrite) >= heartbeatEvery {
			out.Printf(": heartbeat\n\n")
		}
		if progress == Done || out.Flush() != nil {
			return Done, err
		}
		return progress, err
	})
	hasFailed = err != nil && ctx.Err() == nil && out.err == nil
	if hasFailed {
		slog.ErrorContext(
			telemetry.About(ctx, telemetry.Subject{Ref: opened.Ref}),
			"an event stream failed; its reader can resume",
			"error", err,
		)
	}
	return hasFailed
}

// Wait gives a reader the events after one, without deltas, until it is complete or the time is up. With no time, it
// gives those that there are.
func (f Follower) Wait(ctx context.Context, to Reader, opened session.Head, after int64, limit time.Duration) error {
	stream := &eventStream{
		ledger: f.Engine.Ledger, reader: to, opened: opened, seq: after, checkedAt: time.Now(), skipsDeltas: true,
	}
	return f.Until(ctx, opened.Ref, limit, nil, func() (Progress, error) { return stream.advance(ctx) })
}

// eventStream gives a reader the events and the deltas of a session, in order.
type eventStream struct {
	ledger      *ledger.Ledger
	reader      Reader
	opened      session.Head
	skipsDeltas bool
	// checkedAt is when the caller's credential was last known to work.
	checkedAt time.Time
	// seq is the last event given, and given counts the events and deltas.
	seq, given int64
	// deltas is the position in the deltas of the turn whose text is being streamed. Its Floor is 0 if there is none.
	deltas ledger.DeltaCursor
	// previewed is that turn's id.
	previewed string
}

// advance gives the reader whatever is new.
func (s *eventStream) advance(ctx context.Context) (Progress, error) {
	if time.Since(s.checkedAt) >= recheckEvery {
		if works, err := auth.CallerOf(ctx).StillWorks(ctx); !works {
			return Done, err
		}
		s.checkedAt = time.Now()
	}
	ahead := s.readDeltasAhead(ctx)
	snapshot, err := s.ledger.Load(ctx, s.opened.Ref)
	ahead.reading.Wait()
	if err != nil || snapshot.Deleted() || snapshot.Incarnation != s.opened.Incarnation {
		return Done, err
	}
	givenBefore := s.given
	if err := s.catchUp(ctx, snapshot.Head, ahead); errors.Is(err, ErrComplete) {
		return Done, nil
	} else if err != nil {
		return Done, err
	}
	switch done, err := s.reader.CaughtUp(ctx, snapshot.Head); {
	case done || err != nil:
		return Done, err
	case s.given > givenBefore:
		return News, nil
	default:
		return NoNews, nil
	}
}

// deltasAhead is a read of the next deltas that is made at the same time as the read of the head.
type deltasAhead struct {
	reading sync.WaitGroup
	isRead  bool
	deltas  []ledger.Delta
	cursor  ledger.DeltaCursor
}

func (s *eventStream) readDeltasAhead(ctx context.Context) *deltasAhead {
	ahead := &deltasAhead{cursor: s.deltas}
	if s.ledger.ReadsAhead && s.deltas.Floor > 0 && !s.skipsDeltas {
		ahead.reading.Go(func() {
			deltas, err := s.ledger.Deltas(ctx, s.opened, &ahead.cursor)
			ahead.deltas = deltas
			ahead.isRead = err == nil
		})
	}
	return ahead
}

func (s *eventStream) catchUp(ctx context.Context, head session.Head, ahead *deltasAhead) error {
	// With new events, the deltas must be read again, to give them in order.
	if ahead.isRead && head.Seq == s.seq {
		s.deltas = ahead.cursor
		return s.giveDeltas(ahead.deltas)
	}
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
	s.given++
	return s.reader.Event(ev)
}

func (s *eventStream) writeDeltas(ctx context.Context, head session.Head) error {
	if s.deltas.Floor == 0 || s.skipsDeltas {
		return nil
	}
	deltas, err := s.ledger.Deltas(ctx, head, &s.deltas)
	return cmp.Or(err, s.giveDeltas(deltas))
}

func (s *eventStream) giveDeltas(deltas []ledger.Delta) error {
	for _, delta := range deltas {
		s.given++
		if err := s.reader.Delta(s.previewed, delta); err != nil {
			return err
		}
	}
	return nil
}
