// Package engine is the only code that commits to a session's head: it loads the head, applies an input, commits, and
// wakes workers.
package engine

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"log/slog"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	wakeTimeout = 10 * time.Second
	// maxCommitsAtOnce saves memory when many turns end together, because a commit doubles its goroutine's stack.
	maxCommitsAtOnce = 64
)

// Timing sets how soon a failure, or new text, is noticed.
type Timing struct {
	Lease          time.Duration
	ReconcileEvery time.Duration
	// BeatGrid, if set, makes heartbeats that are this close together go at once. Waking the process for each of
	// thousands costs more than they do.
	BeatGrid time.Duration
	// DeltaInterval is how long streamed text gathers before it costs a write.
	DeltaInterval time.Duration
}

// Engine writes sessions.
type Engine struct {
	DB     *db.DB
	Ledger *ledger.Ledger
	Timing Timing
	// Spending is told of the usage in each commit.
	Spending *bill.Spending
	// Budgets, if set, gives a tenant's monthly budgets.
	Budgets func(tenant string) usage.MonthBudgets

	queue    queue.Sender
	watchers watchers
	slots    chan struct{}
}

// New returns an engine over a database.
func New(d *db.DB, wakes queue.Sender, timing Timing) *Engine {
	return &Engine{
		DB:       d,
		Ledger:   ledger.New(d),
		Timing:   timing,
		Spending: bill.NewSpending(d),
		queue:    wakes,
		slots:    make(chan struct{}, maxCommitsAtOnce),
	}
}

// Now is the time as sessions record it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Jitter returns a random number from 0 to 1. It uses crypto/rand, because the simulation can seed that.
func Jitter() float64 {
	var drawn [4]byte
	_, _ = rand.Read(drawn[:])
	return float64(binary.LittleEndian.Uint32(drawn[:])) / (1 << 32)
}

// Apply commits an input's effect and returns the head that results.
func (e *Engine) Apply(ctx context.Context, ref session.Ref, input session.Input) (session.Head, error) {
	return e.Writer(ref).Apply(ctx, input)
}

// Wake sends wake-ups. A failure only delays the work until it falls due.
func (e *Engine) Wake(ctx context.Context, wakes ...session.Wake) {
	wakes = slices.DeleteFunc(wakes, func(wake session.Wake) bool { return time.Until(wake.NotBefore) > queue.MaxDelay })
	if len(wakes) == 0 {
		return
	}
	for _, wake := range wakes {
		telemetry.WakeSent(ctx, wake)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wakeTimeout)
	defer cancel()
	if err := e.queue.Send(ctx, wakes...); err != nil {
		slog.WarnContext(
			telemetry.AboutWake(ctx, wakes[0]),
			"a wake-up was not sent; the reconciler will repeat it",
			"worker",
			wakes[0].Worker,
			"error",
			err,
		)
	}
}

// Sleep waits for a duration, or until ctx ends.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
