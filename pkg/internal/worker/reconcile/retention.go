package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	sessionsPerStep = 100
	maxPassPeriod   = 6 * time.Hour
	// maxSweepGap is twice the longest time between sweeps that a config allows.
	maxSweepGap = 2 * time.Hour
	// passSlice is how much of a sweep's time a pass may take. It goes on in the next.
	passSlice = 20 * time.Second
)

// Expire deletes the sessions that have been idle for the retention period, which is 0 if they are kept for ever.
// It goes through those that are old enough, so that a new period applies to old sessions and a turn pays nothing.
func Expire(ctx context.Context, e *engine.Engine, retention time.Duration) error {
	if retention == 0 {
		return nil
	}
	pass, err := e.Ledger.RetentionPass(ctx)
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
		pass = ledger.RetentionPass{StartedAt: now, Clock: pass.Clock}
	}
	going, cancel := worker.WindDown(ctx, stopMargin, errOutOfTime)
	defer cancel()
	defer time.AfterFunc(passSlice, cancel).Stop()
	for err == nil && !pass.Done && going.Err() == nil {
		err = expireSome(ctx, e, &pass, pass.Clock.Trusted().Add(-retention))
	}
	return errors.Join(err, e.Ledger.SaveRetentionPass(ctx, pass))
}

// expireSome moves on even past a session that fails, which the next pass will come to again.
func expireSome(ctx context.Context, e *engine.Engine, pass *ledger.RetentionPass, idleSince time.Time) error {
	tenants, nextTenant, err := e.Ledger.Tenants(ctx, ledger.Page{Cursor: pass.Tenants, Limit: 1})
	if err != nil || len(tenants) == 0 {
		pass.Done = err == nil
		return err
	}
	refs, next, err := e.Ledger.OpenedBefore(ctx, tenants[0], idleSince, ledger.Page{Cursor: pass.Sessions, Limit: sessionsPerStep})
	if err != nil {
		return err
	}
	if pass.Sessions = next; next == "" {
		pass.Tenants, pass.Done = nextTenant, nextTenant == ""
	}
	var expiring errgroup.Group
	expiring.SetLimit(concurrency)
	for _, ref := range refs {
		expiring.Go(func() error {
			_, err := e.Apply(ctx, ref, session.Expire{IdleSince: idleSince})
			return err
		})
	}
	return expiring.Wait()
}
