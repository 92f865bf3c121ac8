// Package follow waits for a session to change, and streams its events in any protocol.
package follow

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// heartbeatEvery keeps proxies from closing a quiet stream.
const heartbeatEvery = 15 * time.Second

// Follower follows sessions.
type Follower struct {
	Engine *engine.Engine
	// Poll is how often to look for what other processes have written. This process's own writes are seen at once.
	Poll time.Duration
	// Draining, if set, is closed when waits and streams are to end.
	Draining <-chan struct{}
}

// Until calls check now, and again after each change that passes the filter. It returns when check is done or fails,
// the time is up, ctx ends, or the server shuts down.
func (f Follower) Until(
	ctx context.Context, ref session.Ref, limit time.Duration, filter engine.Filter, check func() (done bool, err error),
) error {
	changed, stop := f.Engine.Watch(ref, filter)
	defer stop()
	timeUp := time.After(limit)
	for {
		if done, err := check(); done || err != nil || limit == 0 {
			return err
		}
		admit.Settle(ctx)
		select {
		case <-changed:
		case <-time.After(min(f.Poll, heartbeatEvery)):
		case <-timeUp:
			return nil
		case <-f.Draining:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}
