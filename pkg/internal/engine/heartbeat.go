package engine

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// KeepAlive applies a lease holder's heartbeat each second until stop is called. The context that it returns ends, with
// the cause, when the holder is fenced or when check objects to the head. A nil heartbeat skips that beat.
func (w *Writer) KeepAlive(
	ctx context.Context, heartbeat func() session.Heartbeat, check func(session.Head) error,
) (held context.Context, stop func()) {
	held, lose := context.WithCancelCause(ctx)
	// The heartbeat outlives held, since a worker that has been told to stop still needs its lease to finish a send.
	beating, stopBeating := context.WithCancel(context.WithoutCancel(ctx))
	timing := &w.engine.Timing
	beats := NewSerialExecutor()
	var beat func()
	beat = func() {
		input := heartbeat()
		if input == nil {
			beats.Later(timing.untilNextBeat(), beat)
			return
		}
		head, err := w.beat(beating, input)
		switch {
		case errors.Is(err, session.ErrFenced):
			lose(err)
			return
		case err != nil && beating.Err() == nil:
			slog.WarnContext(ctx, "a lease was not renewed", "error", err)
		case err == nil && check != nil:
			if objection := check(head); objection != nil {
				lose(objection)
			}
		}
		beats.Later(timing.untilNextBeat(), beat)
	}
	beats.Do(func() { beats.Later(timing.untilNextBeat(), beat) })
	return held, func() {
		stopBeating()
		beats.Do(beats.Cancel)
		lose(nil)
	}
}

func (w *Writer) beat(ctx context.Context, heartbeat session.Heartbeat) (head session.Head, err error) {
	var isIdle bool
	w.executor.Do(func() {
		isIdle = w.reload(db.WithPatience(ctx, 0)) == nil && heartbeat.IsIdle(&w.snapshot.Head, w.engine.Env())
		if isIdle {
			w.leaseSeenAt = time.Now()
		}
		head = w.snapshot.Head
	})
	if isIdle {
		return head, nil
	}
	return w.Apply(ctx, heartbeat)
}

func (t *Timing) untilNextBeat() time.Duration {
	now := time.Now()
	period := min(time.Second, t.Lease/6)
	return now.Add(period).Truncate(t.BeatGrid).Sub(now)
}
