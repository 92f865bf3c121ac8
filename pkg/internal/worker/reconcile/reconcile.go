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
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	concurrency = 16
	stopMargin  = 10 * time.Second
	foldSlice   = 30 * time.Second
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

// Sweep ticks everything that is due. One item's failure does not hold up the others.
func Sweep(ctx context.Context, e *engine.Engine) (Summary, error) {
	return visit(ctx, e, time.Now(), func(due ledger.Due) error {
		if due.Tab {
			return fold(ctx, e, due.Tenant)
		}
		if due.NoticeID != "" {
			notice, version, err := e.Ledger.Notice(ctx, due.Tenant, due.NoticeID)
			if notice == nil || !notice.Tick(e.Env()) {
				return err
			}
			return e.SaveNotice(ctx, notice, version)
		}
		var tick session.Input = session.Tick{}
		if due.ChoreID != "" {
			tick = session.TickChore{ChoreID: due.ChoreID}
		}
		_, err := e.Apply(ctx, due.Ref, tick)
		return err
	})
}

// fold leaves what it has no time for to the next sweep.
func fold(ctx context.Context, e *engine.Engine, tenant string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, foldSlice, errOutOfTime)
	defer cancel()
	if err := bill.Fold(ctx, e.Ledger, tenant); !errors.Is(context.Cause(ctx), errOutOfTime) {
		return err
	}
	return nil
}

// Restore resends the wake-ups that an in-memory queue lost with its process, without waiting for them to fall due.
func Restore(ctx context.Context, e *engine.Engine) (Summary, error) {
	return visit(ctx, e, time.Now().Add(queue.MaxDelay+e.Timing.Lease), func(due ledger.Due) error {
		if due.Tab {
			return nil
		}
		if due.NoticeID != "" {
			notice, _, err := e.Ledger.Notice(ctx, due.Tenant, due.NoticeID)
			if notice != nil {
				e.Wake(ctx, notice.Wake())
			}
			return err
		}
		snapshot, err := e.Ledger.Load(ctx, due.Ref)
		if err != nil {
			return err
		}
		if due.ChoreID == "" {
			e.Wake(ctx, snapshot.Wants()...)
			return nil
		}
		chore, err := e.Ledger.Chore(ctx, snapshot.Head, due.ChoreID)
		if chore != nil {
			e.Wake(ctx, chore.Wake(due.Ref))
		}
		return err
	})
}

func visit(ctx context.Context, e *engine.Engine, by time.Time, act func(ledger.Due) error) (summary Summary, err error) {
	listing, cancel := worker.WindDown(ctx, stopMargin, errOutOfTime)
	defer cancel()
	var running errgroup.Group
	running.SetLimit(concurrency)
	var failed atomic.Int64
	for due, listErr := range e.Ledger.Due(listing, by) {
		if summary.Unfinished = listing.Err() != nil; summary.Unfinished {
			break
		}
		if err = listErr; err != nil {
			break
		}
		summary.Due++
		running.Go(func() error {
			if err := act(due); err != nil {
				failed.Add(1)
				slog.ErrorContext(telemetry.About(ctx, telemetry.Subject{Ref: due.Ref}), "an overdue item could not be handled",
					"item", due.ChoreID+due.NoticeID, "error", err, telemetry.Measure(stackspec.OverdueWork, 1))
			}
			return nil
		})
	}
	_ = running.Wait()
	summary.Failed = failed.Load()
	return summary, err
}
