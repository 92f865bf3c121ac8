package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/walk"
)

const (
	maxPassPeriod = 6 * time.Hour
	// maxSweepGap is twice the longest time between sweeps that a config allows.
	maxSweepGap = 2 * time.Hour
)

var retentionKey = store.Key{Partition: "retention", Sort: "pass"}

// expire deletes the sessions that have been idle for the retention period, which is 0 to keep them for ever. It
// searches the old sessions from time to time. So a new period applies to them too, and a turn pays nothing for it.
func expire(ctx context.Context, e *engine.Engine, retention time.Duration, hasTime func() bool) error {
	if retention == 0 {
		return nil
	}
	pass, _, err := db.GetOrZero[RetentionPass](ctx, e.DB, retentionKey)
	if err != nil {
		return err
	}
	now := engine.Now()
	period := min(retention/24, maxPassPeriod)
	if pass.Done && now.Sub(pass.StartedAt).Abs() < period {
		return nil
	}
	// A record from an older version has no clock.
	pass.Clock.SeenAt = cmp.Or(pass.Clock.SeenAt, pass.StartedAt)
	pass.Clock.Observe(now, period+maxSweepGap)
	if pass.Done || pass.StartedAt.IsZero() {
		pass.Walk = walk.Walk{StartedAt: now}
	}
	idleSince := pass.Clock.Trusted().Add(-retention)
	for err == nil && !pass.Done && hasTime() {
		// The next pass comes back to a session that fails.
		err = pass.Step(ctx, e, idleSince, func(ref session.Ref) error {
			_, err := e.Apply(ctx, ref, session.Expire{IdleSince: idleSince})
			return err
		})
	}
	// This needs no guard, because going over some sessions again does no harm.
	return errors.Join(err, e.DB.Put(ctx, store.Item{Key: retentionKey}, pass))
}

// RetentionPass is where the search for idle sessions has got to.
type RetentionPass struct {
	walk.Walk
	Clock RetentionClock `json:"clock,omitzero"`
}

// RetentionClock guards against a clock that jumps ahead, which would make every session look idle.
// A long stop of the server looks the same, so a jump is believed once it has lasted a day.
type RetentionClock struct {
	// SeenAt is when retention last ran.
	SeenAt time.Time `json:"seen_at"`
	// Until TrustAt, sessions are only as old as they were at BeforeJump.
	BeforeJump time.Time `json:"before_jump,omitzero"`
	TrustAt    time.Time `json:"trust_at,omitzero"`
}

// Observe notes the time, which counts as a jump if it is more than maxGap after the last.
func (c *RetentionClock) Observe(now time.Time, maxGap time.Duration) {
	switch {
	case c.SeenAt.IsZero():
	case now.Sub(c.SeenAt) > maxGap:
		c.BeforeJump = c.SeenAt
		c.TrustAt = now.Add(24 * time.Hour)
	case c.SeenAt.Sub(now) > maxGap:
		// The clock has come back.
		c.TrustAt = time.Time{}
	}
	c.SeenAt = now
}

// Trusted is the time by which sessions' ages are measured.
func (c RetentionClock) Trusted() time.Time {
	if c.SeenAt.Before(c.TrustAt) {
		return c.BeforeJump
	}
	return c.SeenAt
}
