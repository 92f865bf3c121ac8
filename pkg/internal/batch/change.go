package batch

import (
	"context"
	"reflect"
	"strconv"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// change is one transaction on a batch. It holds the batch's record, which is edited in place.
type change struct {
	*Batch
	env     session.Env
	version int64
	entries []entry
	wakes   []session.Wake
	// wakesAgain sends the batch's wake-up even if it already had work.
	wakesAgain bool
}

type entry struct {
	store.Write
	value any
}

func (c *change) replace(item store.Item, version int64, value any) {
	item.Version = version + 1
	c.entries = append(c.entries, entry{store.Write{Item: item, Guarded: true}, value})
}

func (c *change) saveItem(item storedItem) {
	c.replace(store.Item{Key: c.itemKey(item.Key)}, item.version, item.Item)
}

// enqueue gives each item a new attempt, at the end of the queue.
func (c *change) enqueue(items []storedItem) {
	if len(items) == 0 {
		return
	}
	run := Run{First: c.Length}
	for _, item := range items {
		item.Attempts = append(item.Attempts, notStarted)
		item.Position = c.Length
		item.Refusal = nil
		c.Length++
		run.Keys = append(run.Keys, item.Key)
		c.saveItem(item)
	}
	c.replace(store.Item{Key: c.runKey(c.Length - 1)}, 0, run)
}

// take records an attempt's report in its item and in the batch's tally.
func (c *change) take(item storedItem, attempt int, report session.TurnReport) {
	before := item.Attempts[attempt]
	item.Attempts[attempt] = report
	change := usage.Sum{Tally: report.Spent.Since(before.Spent)}
	c.Tally.Usage = c.Tally.Usage.Plus(
		change,
	).Plus(
		usage.Counting(before.Usage, -1),
	).Plus(
		usage.Counting(report.Usage, +1),
	)
	if attempt == item.lastAttempt() {
		c.Tally.count(before.Status, -1)
		c.Tally.count(report.Status, +1)
	}
	if item.status() == session.Completed {
		item.Input = nil
	}
	c.saveItem(item)
}

// update commits what edit does to a batch, and returns the batch. After a conflict it calls edit again. That may
// follow its own commit, whose reply was lost, so an edit must be idempotent.
func (s Service) update(ctx context.Context, tenant, id string, edit func(*change) error) (batch *Batch, _ error) {
	err := s.Engine.DB.RetryConflicts(ctx, batchKey(tenant, id), func() (err error) {
		c := &change{env: s.Engine.Env()}
		c.Batch, c.version, err = s.load(ctx, tenant, id)
		if err != nil {
			return err
		}
		batch = c.Batch
		before := *c.Batch
		if err := edit(c); err != nil {
			return err
		}
		if err := s.noteEnd(c); err != nil {
			return err
		}
		s.noteWork(c)
		if len(c.entries) > 0 || !reflect.DeepEqual(before, *c.Batch) {
			err = s.commit(ctx, c)
		}
		if err == nil {
			s.Engine.Wake(ctx, c.wakes...)
		}
		return err
	})
	return batch, err
}

// noteEnd writes the notifications of a batch's end in the commit that ends it.
func (s Service) noteEnd(c *change) error {
	if c.unfinished() > 0 {
		c.EndedAt = time.Time{}
	}
	if c.unfinished() > 0 || !c.EndedAt.IsZero() || !c.Exists() {
		return nil
	}
	c.EndedAt = c.env.Now
	data, err := plainjson.Marshal(c.Summary())
	ref := session.Ref{Tenant: c.Tenant}
	owed := session.OwedEvent{
		Type:           event.BatchEnded,
		NotificationID: session.NotificationID(ref, c.ID, strconv.Itoa(c.Incarnation), strconv.Itoa(c.Length)),
	}
	for _, subscription := range s.Config.For(c.Tenant).Subscriptions(c.Notify...) {
		if subscription.Wants(event.BatchEnded) {
			delivery := session.NewDelivery(ref, subscription.Target, []session.OwedEvent{owed}, c.env)
			delivery.Agent = c.Agent
			delivery.Rejection = &session.Rejection{Data: data}
			c.entries = append(c.entries, entry{store.Write{Item: outbox.Item(delivery)}, delivery})
			c.wakes = append(c.wakes, delivery.Wake())
		}
	}
	return err
}

// noteWork keeps a batch in the due index for as long as it has work for the job worker.
func (s Service) noteWork(c *change) {
	switch {
	case !s.hasWork(c.Batch):
		c.Redelivery = session.Redelivery{}
	case c.Redelivery.At.IsZero() || c.wakesAgain:
		c.Redelivery = c.env.FirstRedelivery(c.env.Now)
		c.wakes = append(c.wakes, Wake(c.Tenant, c.ID))
	}
}

// Wake asks the job worker to move a batch on.
func Wake(tenant, id string) session.Wake {
	return session.Wake{Worker: session.JobWorker, Ref: session.Ref{Tenant: tenant}, BatchID: id}
}

func (s Service) commit(ctx context.Context, c *change) error {
	record := store.Item{Key: batchKey(c.Tenant, c.ID), Due: c.Redelivery.At}
	if c.Exists() {
		record.Listing = store.Listing{List: listOf(c.Tenant), Order: db.ByTime(c.CreatedAt, c.ID)}
	}
	c.replace(record, c.version, c.Batch)
	writes := make([]store.Write, len(c.entries))
	for i, entry := range c.entries {
		folder := db.FolderOf(entry.Partition)
		if item, isItem := entry.value.(*Item); isItem {
			folder = c.blobFolder(item.User)
		}
		data, err := s.Engine.DB.Encode(ctx, folder, entry.value)
		if err != nil {
			return err
		}
		writes[i] = entry.Write
		writes[i].Data = data
	}
	return s.Engine.DB.Items.Commit(ctx, writes...)
}
