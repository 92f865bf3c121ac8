package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// maxTailBytes keeps a usual head within one of DynamoDB's write units.
const maxTailBytes = 600

// Commit stores all of a decision, if everything that it replaces is still as it was read. Otherwise it stores nothing,
// and the error is store.ErrConflict. On success, the snapshot and the decision's Head.Tail become what was stored.
//
// The head's due time is rounded down to duePrecision. Most commits then leave the due index alone, and nothing
// is found late.
func (l *Ledger) Commit(
	ctx context.Context,
	before *Snapshot,
	decision *session.Decision,
	duePrecision time.Duration,
) error {
	c := &commit{before: before, decision: decision}
	events := c.addHead(duePrecision)
	c.dropUnusedPages()
	if err := c.addBill(ctx, l.bill); err != nil {
		return err
	}
	if err := c.addCounters(ctx, l); err != nil {
		return err
	}
	c.addDetails()
	c.addTerms()
	c.addRecords()
	c.addAwaitingPerson()
	if len(decision.Postings) > 0 {
		// A row that landed later than this could be missed by the rollup.
		var cancel func()
		ctx, cancel = context.WithDeadline(ctx, decision.Now.Add(bill.RowDeadline))
		defer cancel()
	}
	if err := c.addEvents(ctx, l.db, events); err != nil {
		return err
	}
	writes, err := c.encode(ctx, l.db)
	if err != nil {
		return err
	}
	if err := l.write(ctx, durabilityOf(decision), writes...); err != nil {
		return err
	}
	c.remember(l, writes)
	return nil
}

// remember moves the snapshot and the caches on to what has been stored.
func (c *commit) remember(l *Ledger, writes []store.Write) {
	snapshot := c.before
	if c.pages.id != "" && c.pages.id != snapshot.pages.id {
		l.pagedCalls.Add(c.pages.id, c.pages.calls)
	}
	if snapshot.Incarnation != c.decision.Head.Incarnation {
		snapshot.turns = nil
	}
	snapshot.Head = c.decision.Head
	snapshot.pages = c.pages
	snapshot.uploaded = nil
	for i, entry := range c.entries {
		if entry.Guarded {
			snapshot.versions[entry.Key] = entry.Version
		}
		switch value := entry.value.(type) {
		case *StoredHead:
			db.Remember(l.db, writes[i].Item, *value)
		case *session.Turn:
			snapshot.keepTurn(value)
			db.Remember(l.db, writes[i].Item, *value)
		case eventBatch:
			db.Remember(l.db, writes[i].Item, value)
		}
	}
}

// commit gathers the writes of one decision.
type commit struct {
	before   *Snapshot
	decision *session.Decision
	entries  []entry
	// pages are those that the new head refers to.
	pages pages
}

// entry is a write whose value is not encoded yet.
type entry struct {
	store.Write
	value any
}

func (c *commit) put(item store.Item, value any) {
	c.entries = append(c.entries, entry{store.Write{Item: item}, value})
}

// replace guards the item by its own version. The head's would not be enough, because DynamoDB can show a
// transaction's head before its other items.
func (c *commit) replace(item store.Item, value any) {
	item.Version = c.before.versions[item.Key] + 1
	c.entries = append(c.entries, entry{store.Write{Item: item, Guarded: true}, value})
}

func (c *commit) remove(key store.Key) {
	c.entries = append(c.entries, entry{Write: store.Write{Item: store.Item{Key: key}, Delete: true}})
}

// addHead returns the events that do not stay in the head.
func (c *commit) addHead(duePrecision time.Duration) []event.Event {
	head := &c.decision.Head
	headItem := store.Item{Key: headKey(head.Ref), Due: head.DueAt().Truncate(duePrecision)}
	if head.Exists() {
		headItem.Listing = sessionListing(*head, "")
	}
	events := slices.Concat(c.before.Tail, c.decision.Events)
	head.Tail = nil
	if len(events) > 0 && c.fitsInHead(events) {
		head.Tail = events
		events = nil
	}
	c.replace(headItem, c.pageCalls(*head))
	return events
}

// fitsInHead lets a small commit be one plain put, at a quarter of a transaction's price.
// Its events move from the head to an item of their own with a later commit.
func (c *commit) fitsInHead(events []event.Event) bool {
	size := 0
	for _, ev := range events {
		size += len(ev.Data)
	}
	otherItems := len(c.decision.Turns) + len(c.decision.Deliveries) + len(c.decision.Pointers)
	return size <= maxTailBytes && c.decision.Head.Active != nil && otherItems == 0
}

func sessionListing(head session.Head, user string) store.Listing {
	return store.Listing{List: sessionList(head.Ref.Tenant, user), Order: sessionOrder(head)}
}

func (c *commit) addBill(ctx context.Context, writer *bill.Writer) error {
	ref := c.decision.Head.Ref
	if len(c.decision.Postings) > 0 {
		row, key, err := writer.RowOf(ctx, c.decision, c.before.versions[headKey(ref)])
		c.put(store.Item{Key: key}, row)
		return err
	}
	if c.decision.Details == nil {
		return nil
	}
	// The session is new, and its tenant may not be listed yet.
	_, err := writer.Open(ctx, ref.Tenant, c.decision.Now)
	return err
}

func (c *commit) addDetails() {
	head := c.decision.Head
	if c.decision.Details == nil || head.DetailsHash == "" && head.User == "" {
		return
	}
	item := store.Item{Key: keyOf(head, detailsKind, "")}
	// The head is in the tenant's list, so this item stands for the session in its user's.
	if head.User != "" {
		item.Listing = sessionListing(head, head.User)
	}
	c.put(item, c.decision.Details)
}

func (c *commit) addRecords() {
	head := c.decision.Head
	for _, turn := range c.decision.Turns {
		order := db.ByTime(cmp.Or(turn.EndedAt, turn.CreatedAt), turn.ID)
		if turn.Status == session.Scheduled {
			order = db.ByTime(turn.RunAt, turn.ID)
		}
		listing := store.Listing{List: statusList(head.Ref.Tenant, turn.Status), Order: order}
		c.replace(store.Item{Key: keyOf(head, turnKind, turn.ID), Listing: listing}, turn)
	}
	for _, job := range c.decision.Jobs {
		key := keyOf(head, jobKind, job.ID)
		if job.Done {
			c.remove(key)
		} else {
			c.replace(store.Item{Key: key, Due: job.Redelivery.At}, job)
		}
	}
	for _, pointer := range c.decision.Pointers {
		c.replace(store.Item{Key: keyOf(head, pointerKind, pointer.ID)}, pointer)
	}
	for _, delivery := range c.decision.Deliveries {
		c.replace(outbox.Item(delivery), delivery)
	}
}

// addAwaitingPerson keeps an empty item for as long as any call waits for a person. It lists the session for them.
func (c *commit) addAwaitingPerson() {
	head := c.decision.Head
	waited := c.before.HasCall(session.PersonStates...)
	waits := head.HasCall(session.PersonStates...)
	switch {
	case waits && !waited:
		listing := store.Listing{List: awaitingPersonList(head.Ref.Tenant), Order: db.ByTime(head.UpdatedAt, head.Ref.ID)}
		c.put(store.Item{Key: keyOf(head, awaitingPersonKind, ""), Listing: listing}, struct{}{})
	case waited && !waits:
		c.remove(keyOf(head, awaitingPersonKind, ""))
	}
}

func (c *commit) encode(ctx context.Context, d *db.DB) ([]store.Write, error) {
	ownPartition := partition(c.decision.Head.Ref)
	ownFolder := blobFolder(c.decision.Head)
	writes := make([]store.Write, len(c.entries))
	for i, entry := range c.entries {
		writes[i] = entry.Write
		if entry.Delete {
			continue
		}
		// What is outside the session's partition must outlive its purge.
		folder := ownFolder
		if entry.Partition != ownPartition {
			folder = db.FolderOf(entry.Partition)
		}
		data, err := d.Encode(ctx, folder, entry.value)
		if err != nil {
			return nil, err
		}
		writes[i].Data = data
	}
	return writes, nil
}
