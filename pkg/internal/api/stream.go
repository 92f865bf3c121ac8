package api

import (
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
)

// heartbeatEvery keeps proxies from closing a quiet stream.
const heartbeatEvery = 15 * time.Second

// eventStream writes one reader's server-sent events.
type eventStream struct {
	ledger *ledger.Ledger
	out    http.ResponseWriter
	// seq is the last event written.
	seq int64
	// deltas is the place in the text of the turn previewed. It has no floor while there is none.
	deltas    ledger.DeltaCursor
	previewed string
	lastWrite time.Time
	// gone is the error of the first write that failed.
	gone error
}

func (s *Server) streamEvents(response huma.Context, opened session.Head, after int64) {
	_, out := humago.Unwrap(response)
	out.Header().Set("Content-Type", eventStreamType)
	out.Header().Set("X-Accel-Buffering", "no")
	connection := http.NewResponseController(out)
	// A reader that stops reading must not hold the stream past its time.
	_ = connection.SetWriteDeadline(time.Now().Add(stackspec.IntakeTimeout))
	defer func() { _ = connection.SetWriteDeadline(time.Time{}) }()

	ctx, cancel := context.WithTimeout(response.Context(), stackspec.MaxWait)
	defer cancel()
	stream := &eventStream{ledger: s.Engine.Ledger, out: out, seq: after}
	stream.write("retry: 250\n\n")
	err := s.follow(ctx, opened.Ref, stackspec.MaxWait, func() (bool, error) {
		snapshot, err := s.Engine.Ledger.Load(ctx, opened.Ref)
		if err != nil || snapshot.Deleted() || snapshot.Incarnation != opened.Incarnation {
			return true, err
		}
		err = stream.catchUp(ctx, snapshot.Head)
		if time.Since(stream.lastWrite) >= heartbeatEvery {
			stream.write(": heartbeat\n\n")
		}
		return stream.gone != nil || connection.Flush() != nil, err
	})
	if err != nil && ctx.Err() == nil {
		slog.ErrorContext(ctx, "an event stream failed; its reader can resume", "error", err)
	}
}

func (s *eventStream) write(format string, args ...any) {
	if s.gone == nil {
		_, s.gone = fmt.Fprintf(s.out, format, args...)
		s.lastWrite = time.Now()
	}
}

func (s *eventStream) catchUp(ctx context.Context, head session.Head) error {
	for event, err := range s.ledger.Events(ctx, head, s.seq+1, head.Seq) {
		if err == nil {
			err = s.writeEvent(ctx, head, event)
		}
		if err != nil || s.gone != nil {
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
	encoded, err := plainjson.Marshal(event)
	if err != nil {
		return err
	}
	s.write("id: %d\nevent: %s\ndata: %s\n\n", event.Seq, event.Type, encoded)
	s.seq = event.Seq
	return nil
}

func (s *eventStream) writeDeltas(ctx context.Context, head session.Head) error {
	if s.deltas.Floor == 0 {
		return nil
	}
	deltas, err := s.ledger.Deltas(ctx, head, &s.deltas)
	for _, delta := range deltas {
		encoded, err := plainjson.Marshal(delta)
		if err != nil {
			return err
		}
		s.write("event: delta\ndata: %s\n\n", encoded)
	}
	return err
}
