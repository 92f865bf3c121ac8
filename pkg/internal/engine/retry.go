package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file decides how long a writer goes on trying to commit.

const (
	// A conflict means that another writer made progress, so conflicts get more tries than a failing store.
	maxConflicts     = 100
	maxConflictPause = 250 * time.Millisecond
	maxStoreErrors   = 4
	// leaseGrace is how long Record goes on past the end of a lease. An expired lease is still good until the
	// reconciler notices it.
	leaseGrace = 30 * time.Second
)

// storeError marks a failure to read or commit, as opposed to the state machine's refusal.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// tries counts the failed tries at one commit.
type tries struct {
	began, throttledAt             time.Time
	conflicts, throttles, failures int
}

// retryRule says whether to try again, after a try that ended with a storeError.
type retryRule func(tries, error) bool

// Apply commits an input's effect and returns the head that results.
func (w *Writer) Apply(ctx context.Context, input session.Input) (session.Head, error) {
	decision, err := w.applyWithRetry(ctx, input, briefly(ctx))
	return decision.Head, err
}

// briefly is for an input that its sender can send again.
func briefly(ctx context.Context) retryRule {
	return func(so tries, err error) bool {
		if errors.Is(err, store.ErrThrottled) {
			return time.Since(so.began) < db.Patience(ctx)
		}
		return so.conflicts < maxConflicts && so.failures < maxStoreErrors && !errors.Is(err, store.ErrUnwritable)
	}
}

// Record is Apply for what a lease holder has learnt and nobody else knows, such as a paid answer or a tool's result.
// It tries for as long as the lease lasts, even if ctx ends.
func (w *Writer) Record(ctx context.Context, input session.Input) (session.Head, error) {
	decision, err := w.applyWithRetry(context.WithoutCancel(ctx), input, w.whileLeased)
	return decision.Head, err
}

func (w *Writer) whileLeased(so tries, _ error) bool {
	var from time.Time
	w.executor.Do(func() { from = w.leaseSeenAt })
	// Only throttling is sure to pass. After any other error, a lease that is renewed for ever must not hold the turn.
	if from.After(so.throttledAt) {
		from = so.throttledAt
	}
	if from.Before(so.began) {
		from = so.began
	}
	return time.Since(from) < w.engine.Timing.Lease+leaseGrace
}

func (w *Writer) applyWithRetry(ctx context.Context, input session.Input, again retryRule) (*session.Decision, error) {
	// A commit that waited for memory would hold up the commits that free it.
	ctx = admit.Exempt(ctx)
	// Throttling is waited out between tries, so that heartbeats go on, and each try decides by the present time.
	ctx = db.WithPatience(ctx, 0)
	so := tries{began: time.Now()}
	for {
		decision, err := w.tryWhenFree(ctx, input, so.conflicts+so.throttles+so.failures > 0)
		if _, fromStore := errors.AsType[storeError](err); !fromStore {
			return decision, err
		}
		pause := so.count(err)
		if !again(so, err) || Sleep(ctx, pause) != nil {
			return decision, fmt.Errorf("commit to session %s: %w", decision.Head.Ref.ID, err)
		}
	}
}

// count adds a failed try, and returns the pause before the next.
func (t *tries) count(err error) time.Duration {
	if errors.Is(err, store.ErrThrottled) {
		t.throttles++
		t.throttledAt = time.Now()
		return db.Backoff(t.throttles)
	}
	if !errors.Is(err, store.ErrConflict) {
		t.failures++
		return db.Backoff(t.failures)
	}
	t.conflicts++
	limit := min(maxConflictPause, time.Duration(t.conflicts*t.conflicts)*time.Millisecond)
	return time.Duration(Jitter() * float64(limit))
}
