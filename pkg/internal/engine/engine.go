// Package engine is the only code that commits to a session's head: it loads the head, applies an input, commits, and
// wakes workers.
package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	// A conflict means that another writer made progress, so conflicts get more tries than a failing store.
	maxConflicts   = 100
	maxStoreErrors = 4
	maxPause       = 250 * time.Millisecond
	wakeTimeout    = 10 * time.Second
	// maxCommitsAtOnce saves memory when many turns end together, because a commit doubles its goroutine's stack.
	maxCommitsAtOnce = 64
)

// Timing sets how soon a failure is noticed.
type Timing struct {
	Lease          time.Duration
	ReconcileEvery time.Duration
}

// Engine writes sessions.
type Engine struct {
	DB     *db.DB
	Ledger *ledger.Ledger
	Timing Timing

	queue    queue.Sender
	watchers watchers
	slots    chan struct{}
}

// New returns an engine over a database.
func New(d *db.DB, wakes queue.Sender, timing Timing) *Engine {
	return &Engine{
		DB:     d,
		Ledger: ledger.New(d),
		Timing: timing,
		queue:  wakes,
		slots:  make(chan struct{}, maxCommitsAtOnce),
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

// storeError marks a failure to read or commit, as opposed to the state machine's refusal.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// Apply commits an input's effect and returns the head that results.
func (e *Engine) Apply(ctx context.Context, ref session.Ref, input session.Input) (session.Head, error) {
	decision, err := e.applyWithRetry(ctx, ref, input)
	return decision.Head, err
}

func (e *Engine) applyWithRetry(ctx context.Context, ref session.Ref, input session.Input) (*session.Decision, error) {
	conflicts := 0
	storeErrors := 0
	for {
		decision, err := e.tryWhenFree(ctx, ref, input, conflicts+storeErrors > 0)
		if _, retry := errors.AsType[storeError](err); !retry {
			return decision, err
		}
		if errors.Is(err, store.ErrConflict) {
			conflicts++
		} else {
			storeErrors++
		}
		pause := min(maxPause, time.Duration(conflicts*conflicts+50*storeErrors*storeErrors)*time.Millisecond)
		if conflicts == maxConflicts || storeErrors == maxStoreErrors || errors.Is(err, store.ErrUnwritable) ||
			Sleep(ctx, time.Duration(Jitter()*float64(pause))) != nil {
			return decision, fmt.Errorf("commit to session %s: %w", ref.ID, err)
		}
	}
}

func (e *Engine) tryWhenFree(
	ctx context.Context,
	ref session.Ref,
	input session.Input,
	retried bool,
) (*session.Decision, error) {
	e.slots <- struct{}{}
	defer func() { <-e.slots }()
	return e.try(ctx, ref, input, retried)
}

func (e *Engine) try(
	ctx context.Context,
	ref session.Ref,
	input session.Input,
	retried bool,
) (*session.Decision, error) {
	before, err := e.Ledger.Load(ctx, ref)
	unchanged := func() *session.Decision { return &session.Decision{Head: before.Head} }
	if err != nil {
		return unchanged(), storeError{err}
	}
	decision, err := session.Apply(before.Head, input, session.Env{
		Now: Now(), Lease: e.Timing.Lease, Records: records{ctx, &before},
	})
	if err != nil || !decision.Changed {
		// An earlier try may have been stored although it reported an error. It was then not synced, and woke nobody.
		if retried {
			err = cmp.Or(err, e.Ledger.Sync(ctx))
			e.Wake(ctx, before.PendingWakes()...)
			e.watchers.notify(&before.Head)
		}
		e.Wake(ctx, decision.Wakes...)
		return unchanged(), err
	}
	if err := e.Ledger.Commit(ctx, &before, &decision, e.Timing.ReconcileEvery); err != nil {
		return unchanged(), storeError{err}
	}
	e.Wake(ctx, decision.Wakes...)
	e.watchers.notify(&decision.Head)
	telemetry.Committed(ctx, &decision)
	return &decision, nil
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

// records is the session.Records of one try. Its errors make the engine try again.
type records struct {
	ctx      context.Context
	snapshot *ledger.Snapshot
}

func (r records) Turn(id string) (*session.Turn, error) {
	return retryable(r.snapshot.Turn(r.ctx, id))
}

func (r records) Job(id string) (*session.Job, error) {
	return retryable(r.snapshot.Job(r.ctx, id))
}

func (r records) Pointer(id string) (*session.Pointer, error) {
	return retryable(r.snapshot.Pointer(r.ctx, id))
}

func (r records) SpentKey(turnID string) (*session.SpentKey, error) {
	return retryable(r.snapshot.SpentKey(r.ctx, turnID))
}

func (r records) CallHistory(callID string) (event.CallHistory, error) {
	return retryable(r.snapshot.CallHistory(r.ctx, callID))
}

func retryable[T any](record T, err error) (T, error) {
	if err != nil {
		return record, storeError{err}
	}
	return record, nil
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
