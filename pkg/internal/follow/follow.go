// Package follow waits for a session to change, and streams its events in any protocol.
package follow

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	// heartbeatEvery keeps proxies from closing a quiet stream.
	heartbeatEvery = 15 * time.Second
	// A reader that has seen no news for a while pauses for this part of that time, up to maxSlowdown times its Poll.
	// So a slower poll adds at most a tenth to what the reader has already waited.
	quietPart   = 10
	maxSlowdown = 8
)

// Follower follows sessions.
type Follower struct {
	Engine *engine.Engine
	// Poll is how often to look for what other processes have written. This process's own writes are seen at once.
	Poll time.Duration
	// Draining, if set, is closed when waits and streams are to end.
	Draining <-chan struct{}
}

// Progress is what one look at a session found.
type Progress int

// The kinds of progress.
const (
	NoNews Progress = iota
	News
	Done
)

// Until calls look now, and again after each change that passes the filter. It returns when look is done or fails,
// the time is up, ctx ends, or the server shuts down.
func (f Follower) Until(
	ctx context.Context, ref session.Ref, limit time.Duration, filter engine.Filter, look func() (Progress, error),
) error {
	changed, stop := f.Engine.Watch(ref, filter)
	defer stop()
	timeUp := time.After(limit)
	lastNews := time.Now()
	for {
		progress, err := look()
		if progress == Done || err != nil || limit == 0 {
			return err
		}
		if progress == News {
			lastNews = time.Now()
		}
		admit.Settle(ctx)
		select {
		case <-changed:
		case <-time.After(f.pauseAfter(time.Since(lastNews))):
		case <-timeUp:
			return nil
		case <-f.Draining:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

func (f Follower) pauseAfter(quiet time.Duration) time.Duration {
	return min(max(f.Poll, quiet/quietPart), maxSlowdown*f.Poll, heartbeatEvery)
}
