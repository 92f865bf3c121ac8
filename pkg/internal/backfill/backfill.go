// Package backfill puts the sessions that earlier versions stored in the lists that a search reads. The reconciler does
// that once. Until it has, a search by metadata reads the sessions themselves.
package backfill

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/walk"
)

// deployTakes is how long after a deploy a function of the earlier version may still open a session.
const deployTakes = 20 * time.Minute

var progressKey = store.Key{Partition: "backfill", Sort: "search"}

// Backfill is a process's view of that work.
type Backfill struct {
	Engine *engine.Engine
	// IsOnlyProcess means that no earlier version is still running.
	IsOnlyProcess bool
	isDone        atomic.Bool
}

// IsDone reports whether every session is in the lists.
func (b *Backfill) IsDone(ctx context.Context) (bool, error) {
	progress, err := b.progress(ctx)
	return progress.Done, err
}

func (b *Backfill) progress(ctx context.Context) (walk.Walk, error) {
	if b.isDone.Load() {
		return walk.Walk{Done: true}, nil
	}
	progress, _, err := db.GetOrZero[walk.Walk](ctx, b.Engine.DB, progressKey)
	if progress.Done {
		b.isDone.Store(true)
	}
	return progress, err
}

// Continue works until the end, or for as long as hasTime says.
func (b *Backfill) Continue(ctx context.Context, hasTime func() bool) error {
	progress, err := b.progress(ctx)
	if err != nil || progress.Done || time.Now().Before(progress.StartedAt) {
		return err
	}
	if progress.StartedAt.IsZero() {
		progress.StartedAt = engine.Now()
		if !b.IsOnlyProcess {
			progress.StartedAt = progress.StartedAt.Add(deployTakes)
		}
	}
	for err == nil && !progress.Done && hasTime() && !time.Now().Before(progress.StartedAt) {
		// Nothing comes back to a session that fails, so its step is not counted.
		next := progress
		err = next.Step(ctx, b.Engine, progress.StartedAt, func(ref session.Ref) error { return b.reindex(ctx, ref) })
		if err == nil {
			progress = next
		}
	}
	// This needs no guard, because going over some sessions again does no harm.
	return errors.Join(err, b.Engine.DB.Put(ctx, store.Item{Key: progressKey}, progress))
}

func (b *Backfill) reindex(ctx context.Context, ref session.Ref) error {
	writer := b.Engine.Writer(ref)
	head, err := writer.Load(ctx)
	if err != nil || !head.Exists() {
		return err
	}
	details, err := b.Engine.Ledger.Details(ctx, head)
	if err == nil {
		_, err = writer.Apply(ctx, session.Reindex{Metadata: details.Metadata, Incarnation: head.Incarnation})
	}
	return err
}
