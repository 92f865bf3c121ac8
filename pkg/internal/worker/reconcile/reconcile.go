// Package reconcile looks at whatever is overdue. That one mechanism covers lost messages, dead workers and time-outs.
package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/erasure"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/schedule"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	concurrency   = 16
	stopMargin    = 10 * time.Second
	rollupTimeout = 30 * time.Second
	maxSlice      = 20 * time.Second
)

var errOutOfTime = errors.New("the sweep ran out of time")

// Summary counts a sweep's work.
type Summary struct {
	// Due counts the items looked at. Due times are rounded down, so some need nothing yet.
	Due    int64 `json:"due"`
	Failed int64 `json:"failed"`
	// Unfinished means that time ran out. What is left stays due for the next sweep.
	Unfinished bool `json:"unfinished"`
}

// Run is all that the reconciler does once in each period.
func Run(ctx context.Context, runtime worker.Runtime) (Summary, error) {
	scheduleErr := schedule.FireDue(ctx, runtime.Turns)
	summary, sweepErr := sweep(ctx, runtime)
	warmErr := runtime.Catalogues.Warm(ctx)
	expireErr := expire(ctx, runtime.Engine, runtime.Config.Retention, timeSlice(ctx))
	backfillErr := runtime.Backfill.Continue(ctx, timeSlice(ctx))
	return summary, errors.Join(scheduleErr, sweepErr, warmErr, expireErr, backfillErr)
}

// timeSlice returns a function that reports whether long work may go on. What is left of that waits for the next sweep.
func timeSlice(ctx context.Context) (hasTime func() bool) {
	end := time.Now().Add(maxSlice)
	if deadline, isLimited := ctx.Deadline(); isLimited && time.Until(deadline) < maxSlice+stopMargin {
		end = deadline.Add(-stopMargin)
	}
	return func() bool { return ctx.Err() == nil && time.Now().Before(end) }
}

// dueItem is something in the due index: a tenant's rollup, a delivery, a batch, an erasure, a job, or else a head.
type dueItem struct {
	session.Ref
	rollup                                bool
	deliveryID, batchID, erasureID, jobID string
}

func parseDue(key store.Key) dueItem {
	if tenant, ok := bill.ParseKey(key); ok {
		return dueItem{Ref: session.Ref{Tenant: tenant}, rollup: true}
	}
	if tenant, id, ok := outbox.ParseKey(key); ok {
		return dueItem{Ref: session.Ref{Tenant: tenant}, deliveryID: id}
	}
	if tenant, id, ok := batch.ParseKey(key); ok {
		return dueItem{Ref: session.Ref{Tenant: tenant}, batchID: id}
	}
	if tenant, id, ok := erasure.ParseKey(key); ok {
		return dueItem{Ref: session.Ref{Tenant: tenant}, erasureID: id}
	}
	ref, jobID := ledger.ParseKey(key)
	return dueItem{Ref: ref, jobID: jobID}
}

// sweep acts on everything that is due. One item's failure does not hold up the others.
func sweep(ctx context.Context, runtime worker.Runtime) (Summary, error) {
	e := runtime.Engine
	return visit(ctx, e, time.Now(), func(due dueItem) (err error) {
		switch {
		case due.rollup:
			err = rollUp(ctx, e, due.Tenant)
		case due.deliveryID != "":
			err = tickDelivery(ctx, e, due)
		case due.batchID != "":
			err = runtime.Batches.Tick(ctx, due.Tenant, due.batchID)
		case due.erasureID != "":
			err = runtime.Erasures.Tick(ctx, due.Tenant, due.erasureID)
		case due.jobID != "":
			_, err = e.Apply(ctx, due.Ref, session.TickJob{JobID: due.jobID})
		default:
			_, err = e.Apply(ctx, due.Ref, session.Tick{})
		}
		return err
	})
}

func tickDelivery(ctx context.Context, e *engine.Engine, due dueItem) error {
	delivery, version, err := outbox.Get(ctx, e.DB, due.Tenant, due.deliveryID)
	if delivery == nil || !delivery.Tick(e.Env()) {
		return err
	}
	return e.SaveDelivery(ctx, delivery, version)
}

// rollUp leaves what it has no time for to the next sweep.
func rollUp(ctx context.Context, e *engine.Engine, tenant string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, rollupTimeout, errOutOfTime)
	defer cancel()
	if err := bill.RollUp(ctx, e.DB, tenant); !errors.Is(context.Cause(ctx), errOutOfTime) {
		return err
	}
	return nil
}

// Restore resends the wake-ups that an in-memory queue lost with its process, without waiting for them to fall due.
func Restore(ctx context.Context, e *engine.Engine) error {
	_, err := visit(ctx, e, time.Now().Add(queue.MaxDelay+e.Timing.Lease), func(due dueItem) error {
		wakes, err := pendingWakes(ctx, e, due)
		e.Wake(ctx, wakes...)
		return err
	})
	return err
}

func pendingWakes(ctx context.Context, e *engine.Engine, due dueItem) ([]session.Wake, error) {
	if due.rollup {
		return nil, nil
	}
	if due.batchID != "" {
		return []session.Wake{batch.Wake(due.Tenant, due.batchID)}, nil
	}
	if due.erasureID != "" {
		return []session.Wake{erasure.Wake(due.Tenant, due.erasureID)}, nil
	}
	if due.deliveryID != "" {
		delivery, _, err := outbox.Get(ctx, e.DB, due.Tenant, due.deliveryID)
		if delivery == nil {
			return nil, err
		}
		return []session.Wake{delivery.Wake()}, nil
	}
	snapshot, err := e.Ledger.Load(ctx, due.Ref)
	if err != nil || due.jobID == "" {
		return snapshot.PendingWakes(), err
	}
	job, err := e.Ledger.Job(ctx, snapshot.Head, due.jobID)
	if job == nil {
		return nil, err
	}
	return []session.Wake{job.Wake(due.Ref)}, nil
}

func visit(ctx context.Context, e *engine.Engine, by time.Time, act func(dueItem) error) (summary Summary, err error) {
	listing, cancel := worker.WindDown(ctx, stopMargin, errOutOfTime)
	defer cancel()
	var running errgroup.Group
	running.SetLimit(concurrency)
	var failed atomic.Int64
	for key, listErr := range e.DB.Items.Due(listing, by) {
		summary.Unfinished = listing.Err() != nil
		if summary.Unfinished {
			break
		}
		if err = listErr; err != nil {
			break
		}
		summary.Due++
		due := parseDue(key)
		running.Go(func() error {
			if err := act(due); err != nil {
				failed.Add(1)
				slog.ErrorContext(
					telemetry.About(ctx, telemetry.Subject{Ref: due.Ref}),
					"an overdue item could not be handled",
					"item",
					due.jobID+due.deliveryID+due.batchID+due.erasureID,
					"error",
					err,
					telemetry.Measure(stackspec.OverdueWork, 1),
				)
			}
			return nil
		})
	}
	_ = running.Wait()
	summary.Failed = failed.Load()
	return summary, err
}
