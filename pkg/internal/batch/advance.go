package batch

import (
	"cmp"
	"context"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is the job worker's side of a batch. It takes no lease, because each step can be repeated.

// minWindow keeps the batch workers busy while the next items are being started.
const minWindow = 100

var errErased = apierr.New(apierr.Conflict, "user_erased", "this item's user has been erased, and its input too")

// room is how many more items may run. One that waits for a person takes none.
func (s Service) room(b *Batch) int {
	return max(minWindow, 4*s.Config.Runtime.BatchConcurrency) - b.Running()
}

func (s Service) hasWork(b *Batch) bool {
	if b.IsDeleted {
		return !b.IsPurged
	}
	// Waiting for some room lets one step start many.
	mayStart := b.Claimed < b.Length && s.room(b) >= minWindow/4
	return mayStart || b.Started < b.Claimed || b.Swept < b.CancelBelow
}

// Advance takes the batch's next step, and wakes a worker for the one after.
func (s Service) Advance(ctx context.Context, tenant, id string) error {
	batch, err := s.update(ctx, tenant, id, func(c *change) error {
		if c.Started == c.Claimed && c.Swept == c.CancelBelow {
			c.Claimed = min(c.Length, c.Claimed+max(0, min(s.room(c.Batch), itemsPerCommit)))
		}
		return nil
	})
	switch {
	case err != nil || !s.hasWork(batch):
		return err
	case batch.IsDeleted:
		return s.purgeSome(ctx, batch)
	case batch.Swept < min(batch.CancelBelow, batch.Claimed):
		return s.deferTurns(ctx, batch, batch.Swept, min(batch.CancelBelow, batch.Claimed))
	case batch.Started < batch.Claimed:
		return s.deferTurns(ctx, batch, batch.Started, batch.Claimed)
	default:
		return s.step(ctx, batch, func(c *change) error { return s.cancelUnclaimed(ctx, c) })
	}
}

// step commits the end of a step. Of two workers that take the same one, only the first has the next woken.
func (s Service) step(ctx context.Context, batch *Batch, edit func(*change) error) error {
	_, err := s.update(ctx, batch.Tenant, batch.ID, func(c *change) error {
		if c.Incarnation != batch.Incarnation || c.Started != batch.Started || c.Swept != batch.Swept {
			return nil
		}
		c.wakesAgain = true
		return edit(c)
	})
	return err
}

// deferTurns accepts the turns of some attempts from a position on, and cancels those that are to be cancelled.
func (s Service) deferTurns(ctx context.Context, batch *Batch, from, below int) error {
	keys, err := s.queuedKeys(ctx, batch, from, below)
	if err != nil {
		return err
	}
	items, err := s.loadItems(ctx, batch, keys)
	if err != nil {
		return err
	}
	err = inParallel(len(items), func(i int) error {
		switch item := items[i]; {
		case item.Item == nil || item.Position < from+i:
			return store.ErrConflict
		case item.Position > from+i || item.status().Terminal():
			return nil
		default:
			return s.deferTurn(ctx, batch, item.Item)
		}
	})
	if err != nil {
		return err
	}
	if from < batch.CancelBelow {
		// Turns may have joined the line since the request to cancel.
		s.leaveLine(ctx, batch)
	}
	return s.step(ctx, batch, func(c *change) error {
		c.Started = max(c.Started, from+len(keys))
		if from < batch.CancelBelow {
			c.Swept = from + len(keys)
		}
		return nil
	})
}

func (s Service) deferTurn(ctx context.Context, batch *Batch, item *Item) error {
	attempt := session.BatchItem{
		BatchID: batch.ID, Incarnation: batch.Incarnation, Key: item.Key, Attempt: item.lastAttempt(),
	}
	deferred := session.Defer{
		Item: &attempt, Details: event.Details{Metadata: item.Metadata}, Cancel: item.Position < batch.CancelBelow,
	}
	deferred.Key = item.turnKey()
	deferred.Request = session.TurnRequest{
		Agent: batch.Agent, OutputSchema: batch.OutputSchema, Batch: true,
		Input: item.Input, User: item.User, Metadata: item.Metadata,
	}
	var err error = errErased
	if !item.IsErased {
		err = s.Defer(ctx, batch.sessionOf(item.Key), deferred)
	}
	refusal, isRefused := errors.AsType[*apierr.Error](err)
	if !isRefused {
		return err
	}
	return s.updateItem(ctx, batch.Tenant, attempt, func(c *change, item storedItem) {
		if attempt.Attempt == item.lastAttempt() && !item.status().Terminal() {
			item.Refusal = &event.Failure{Code: refusal.Code, Message: refusal.Message}
			c.take(item, attempt.Attempt, session.TurnReport{Status: session.Failed, Usage: usage.Final})
		}
	})
}

// cancelUnclaimed ends some of the attempts that have no turn, and now never will.
func (s Service) cancelUnclaimed(ctx context.Context, c *change) error {
	if c.Claimed != c.Swept || c.Swept == c.CancelBelow {
		return nil
	}
	keys, err := s.queuedKeys(ctx, c.Batch, c.Claimed, c.CancelBelow)
	if err != nil {
		return err
	}
	items, err := s.loadItems(ctx, c.Batch, keys)
	for _, item := range items {
		if item.Item == nil || item.status() != session.Queued {
			return cmp.Or(err, store.ErrConflict)
		}
		c.take(item, item.lastAttempt(), session.TurnReport{Status: session.Cancelled, Usage: usage.Final})
	}
	c.Claimed += len(keys)
	c.Started = c.Claimed
	c.Swept = c.Claimed
	return err
}

func (s Service) purgeSome(ctx context.Context, batch *Batch) error {
	d := s.Engine.DB
	records, err := d.Items.Query(ctx, store.Range{
		Partition: batch.partition(), From: itemKind, To: db.AfterAll, Limit: store.MaxWrites,
	})
	var deletes []store.Write
	for _, record := range records {
		deletes = append(deletes, store.Write{Item: store.Item{Key: record.Key}, Delete: true})
	}
	switch {
	case err != nil:
	case len(deletes) > 0:
		err = d.Items.Commit(ctx, deletes...)
	default:
		err = d.EraseFolder(ctx, db.FolderOf(batch.partition()))
	}
	if err != nil {
		return err
	}
	return s.step(ctx, batch, func(c *change) error {
		c.IsPurged = c.IsPurged || len(deletes) == 0
		return nil
	})
}

// Record takes a turn's report, unless a later one has come first.
func (s Service) Record(
	ctx context.Context,
	tenant string,
	attempt session.BatchItem,
	report session.TurnReport,
) error {
	// The batch must never know more than a crash would leave of the turn.
	if err := s.Engine.Ledger.Sync(ctx); err != nil {
		return err
	}
	return s.updateItem(ctx, tenant, attempt, func(c *change, item storedItem) {
		known := item.Attempts[attempt.Attempt]
		if report.Handoff > known.Handoff && (report.Status.Terminal() || !known.Status.Terminal()) {
			c.take(item, attempt.Attempt, report)
		}
	})
}

func (s Service) updateItem(
	ctx context.Context, tenant string, attempt session.BatchItem, edit func(*change, storedItem),
) error {
	_, err := s.update(ctx, tenant, attempt.BatchID, func(c *change) error {
		if !c.Exists() || c.Incarnation != attempt.Incarnation {
			return nil
		}
		items, err := s.loadItems(ctx, c.Batch, []string{attempt.Key})
		if err == nil {
			edit(c, items[0])
		}
		return err
	})
	return err
}

// Tick repeats a batch's wake-up if that seems lost.
func (s Service) Tick(ctx context.Context, tenant, id string) error {
	_, err := s.update(ctx, tenant, id, func(c *change) error {
		if c.Redelivery.Repeat(c.env) {
			wake := Wake(tenant, id)
			wake.Repeats = c.Redelivery.Count
			c.wakes = append(c.wakes, wake)
		}
		return nil
	})
	return err
}
