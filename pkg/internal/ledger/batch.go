package ledger

import (
	"context"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file lays a commit's events out as items. They are usually one item. Many are split over several, so that
// reading one event does not cost as much as reading them all.

const (
	batchBytes = 16 << 10
	// maxBatches keeps a commit within DynamoDB's 4 MB.
	maxBatches = 32
	// eventOverhead is about the size of an event without its data.
	eventOverhead = 128
)

// StoredEvent is an event as its item has it.
type StoredEvent struct {
	event.Event
	// Blob, if set, holds the data. The data is the same on each try at a commit, while the number and the time are
	// not. So a commit that is tried again stores that blob only once.
	Blob string `json:"blob,omitzero"`
}

func (e StoredEvent) bytes() int { return eventOverhead + len(e.Data) }

func (l *Ledger) withData(ctx context.Context, stored StoredEvent) (_ event.Event, err error) {
	if stored.Blob != "" {
		stored.Data, err = l.db.GetBlob(ctx, stored.Blob)
	}
	return stored.Event, err
}

// MayStoreBlob reports whether a decision is large enough for its commit to store a blob first.
func MayStoreBlob(decision *session.Decision) bool {
	total := 0
	for _, ev := range decision.Events {
		total += len(ev.Data)
	}
	// The rest leaves room for whatever else an item holds.
	return total > db.MaxInlineBytes/2
}

// eventBatch is the events of one item, in order. The item's key is the last event's number.
type eventBatch []StoredEvent

// Clone makes an eventBatch a db.Cacheable. Events are never edited, so they need no copy.
func (b eventBatch) Clone() eventBatch { return b }

// IsSplit makes an eventBatch a db.Splittable.
func (b eventBatch) IsSplit() bool {
	return slices.ContainsFunc(b, func(stored StoredEvent) bool { return stored.Blob != "" })
}

func (b eventBatch) has(seq int64) bool       { return seq >= b[0].Seq && seq <= b[len(b)-1].Seq }
func (b eventBatch) at(seq int64) StoredEvent { return b[seq-b[0].Seq] }

// split returns at most limit batches.
func (b eventBatch) split(limit int) (batches []eventBatch) {
	total := 0
	for _, stored := range b {
		total += stored.bytes()
	}
	full := max(batchBytes, total/limit+1)
	first := 0
	size := 0
	for i, stored := range b {
		size += stored.bytes()
		if size >= full || i == len(b)-1 {
			batches = append(batches, b[first:i+1])
			first = i + 1
			size = 0
		}
	}
	return batches
}

// addEvents must come last, because it may use all the writes that the commit has left.
func (c *commit) addEvents(ctx context.Context, d *db.DB, events []event.Event) error {
	all := make(eventBatch, len(events))
	for i, ev := range events {
		all[i].Event = ev
		if len(ev.Data) > db.MaxInlineBytes {
			if err := c.moveToBlob(ctx, d, &all[i]); err != nil {
				return err
			}
		}
	}
	head := c.decision.Head
	room := max(1, store.MaxWrites-len(c.entries))
	for _, batch := range all.split(min(maxBatches, room)) {
		item := store.Item{Key: keyOf(head, eventsKind, db.Ordinal(batch[len(batch)-1].Seq))}
		// The turn's own item is already listed by its status, and an item can be in only one list. So this item is
		// listed in its place, to find a session's turns.
		for _, stored := range batch {
			if event.Is[event.TurnAccepted](stored.Event) {
				item.Listing = store.Listing{List: turnList(head), Order: db.Join(db.Ordinal(stored.Seq), stored.TurnID)}
			}
		}
		c.put(item, batch)
	}
	return nil
}

func (c *commit) moveToBlob(ctx context.Context, d *db.DB, stored *StoredEvent) error {
	data := stored.Data
	stored.Data = nil
	stored.Blob = db.BlobKey(blobFolder(c.decision.Head), data)
	if c.before.uploaded[stored.Blob] {
		return nil
	}
	if err := d.PutBlob(ctx, stored.Blob, data); err != nil {
		return err
	}
	if c.before.uploaded == nil {
		c.before.uploaded = map[string]bool{}
	}
	c.before.uploaded[stored.Blob] = true
	return nil
}
