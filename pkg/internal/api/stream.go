package api

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// heartbeatEvery keeps proxies from closing a quiet stream.
const heartbeatEvery = 15 * time.Second

// frames writes server-sent events.
type frames struct {
	out       http.ResponseWriter
	lastWrite time.Time
	// gone is the error of the first write that failed.
	gone error
}

func (f *frames) write(format string, args ...any) {
	if f.gone == nil {
		_, f.gone = fmt.Fprintf(f.out, format, args...)
		f.lastWrite = time.Now()
	}
}

// data writes a frame, after any other fields of it.
func (f *frames) data(fields string, value any) error {
	encoded, err := plainjson.Marshal(value)
	if err == nil {
		f.write("%sdata: %s\n\n", fields, encoded)
	}
	return cmp.Or(err, f.gone)
}

// reader is a protocol in which a session is streamed.
type reader interface {
	event(session.Event) error
	delta(ledger.Delta) error
	// caughtUp reports whether the stream is complete.
	caughtUp(context.Context, session.Head) (bool, error)
}

// plainReader is the ledger as it is.
type plainReader struct{ *frames }

func (r plainReader) event(event session.Event) error {
	return r.data(fmt.Sprintf("id: %d\nevent: %s\n", event.Seq, event.Type), event)
}

func (r plainReader) delta(delta ledger.Delta) error { return r.data("event: delta\n", delta) }

func (plainReader) caughtUp(context.Context, session.Head) (bool, error) { return false, nil }

// eventStream gives a reader the events and the deltas of a session, in order.
type eventStream struct {
	ledger *ledger.Ledger
	reader reader
	// seq is the last event given.
	seq int64
	// deltas is the place in the text of the turn previewed. It has no floor while there is none.
	deltas    ledger.DeltaCursor
	previewed string
}

func openFrames(response huma.Context) *frames {
	_, out := humago.Unwrap(response)
	out.Header().Set("Content-Type", eventStreamType)
	out.Header().Set("X-Accel-Buffering", "no")
	return &frames{out: out}
}

func (s *Server) streamEvents(response huma.Context, opened session.Head, after int64) {
	out := openFrames(response)
	out.write("retry: 250\n\n")
	s.stream(response.Context(), out, plainReader{out}, opened, after, stackspec.MaxWait)
}

func (s *Server) stream(ctx context.Context, out *frames, to reader, opened session.Head, after int64, limit time.Duration) {
	connection := http.NewResponseController(out.out)
	defer func() { _ = connection.SetWriteDeadline(time.Time{}) }()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stream := &eventStream{ledger: s.Engine.Ledger, reader: to, seq: after}
	err := s.follow(ctx, opened.Ref, limit, nil, func() (done bool, _ error) {
		// A reader that stops reading must not hold the stream.
		_ = connection.SetWriteDeadline(time.Now().Add(stackspec.IntakeTimeout))
		snapshot, err := s.Engine.Ledger.Load(ctx, opened.Ref)
		if err != nil || snapshot.Deleted() || snapshot.Incarnation != opened.Incarnation {
			return true, err
		}
		if err = stream.catchUp(ctx, snapshot.Head); err == nil {
			done, err = to.caughtUp(ctx, snapshot.Head)
		}
		if time.Since(out.lastWrite) >= heartbeatEvery {
			out.write(": heartbeat\n\n")
		}
		return done || out.gone != nil || connection.Flush() != nil, err
	})
	if err != nil && ctx.Err() == nil && out.gone == nil {
		slog.ErrorContext(telemetry.About(ctx, telemetry.Subject{Ref: opened.Ref}), "an event stream failed; its reader can resume", "error", err)
	}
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
		s.deltas, s.previewed = ledger.DeltaCursor{Floor: head.Active.DeltaFloor}, head.Active.ID
	}
	return s.writeDeltas(ctx, head)
}

func (s *eventStream) writeEvent(ctx context.Context, head session.Head, event session.Event) error {
	previewing := s.deltas.Floor > 0
	switch {
	case time.Since(event.Time) > ledger.DeltaLifetime || event.EndsTurn() && event.TurnID == s.previewed:
		s.deltas = ledger.DeltaCursor{}
	case session.Is[session.TurnStarted](event):
		data, err := event.Payload()
		if err != nil {
			return err
		}
		if s.deltas = (ledger.DeltaCursor{}); data.(session.TurnStarted).Stream {
			s.deltas.Floor, s.previewed = event.Seq, event.TurnID
		}
	case previewing && session.Is[session.Message](event):
		if err := s.writeDeltas(ctx, head); err != nil {
			return err
		}
		s.deltas = ledger.DeltaCursor{Floor: event.Seq}
	}
	s.seq = event.Seq
	return s.reader.event(event)
}

func (s *eventStream) writeDeltas(ctx context.Context, head session.Head) error {
	if s.deltas.Floor == 0 {
		return nil
	}
	deltas, err := s.ledger.Deltas(ctx, head, &s.deltas)
	for _, delta := range deltas {
		if err := s.reader.delta(delta); err != nil {
			return err
		}
	}
	return err
}
