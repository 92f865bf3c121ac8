package batch

import (
	"context"
	"encoding/hex"
	"iter"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// This file lays a batch out as items. docs/storage.md describes the layout.

const (
	batchSort = "batch"
	itemKind  = "i"
	queueKind = "q"
	// itemsPerCommit keeps a transaction within DynamoDB's 4 MB.
	itemsPerCommit = 50
	readsAtOnce    = 8
)

// Run is some positions of the queue, from First on. It has the key of the item at each.
type Run struct {
	First int      `json:"first"`
	Keys  []string `json:"keys"`
}

func batchKey(tenant, id string) store.Key {
	return store.Key{Partition: db.Join("b", tenant, id), Sort: batchSort}
}

// ParseKey says which batch a key is for, if it is for one.
func ParseKey(key store.Key) (tenant, id string, ok bool) {
	if key.Sort != batchSort {
		return "", "", false
	}
	parts := db.Split(key.Partition)
	return parts[1], parts[2], true
}

func listOf(tenant string) string { return db.Join("batches", tenant) }

func (b *Batch) partition() string { return db.Join("bi", b.Tenant, b.ID, strconv.Itoa(b.Incarnation)) }

// itemKey is in hex, which keeps the order of any text.
func (b *Batch) itemKey(key string) store.Key {
	return store.Key{Partition: b.partition(), Sort: db.Join(itemKind, hex.EncodeToString([]byte(key)))}
}

// runKey goes by a run's last position, so that the first run at or after any position holds it.
func (b *Batch) runKey(position int) store.Key {
	return store.Key{Partition: b.partition(), Sort: db.Join(queueKind, db.Ordinal(position))}
}

func (s Service) load(ctx context.Context, tenant, id string) (_ *Batch, version int64, _ error) {
	batch, version, err := db.GetOrZero[Batch](ctx, s.Engine.DB, batchKey(tenant, id))
	batch.Tenant = tenant
	batch.ID = id
	return &batch, version, err
}

// List lists the ids of a tenant's batches, newest first.
func (s Service) List(ctx context.Context, tenant string, page db.Page) (ids []string, next string, _ error) {
	return db.List(ctx, s.Engine.DB, store.Page{List: listOf(tenant), Descending: true}, page, db.IDOf)
}

// storedItem is an item with the version to replace. Its Item is nil if there is none.
type storedItem struct {
	*Item
	version int64
}

func (s Service) loadItems(ctx context.Context, batch *Batch, keys []string) ([]storedItem, error) {
	items := make([]storedItem, len(keys))
	return items, inParallel(len(keys), func(i int) (err error) {
		items[i].Item, items[i].version, err = db.Get[Item](ctx, s.Engine.DB, batch.itemKey(keys[i]))
		return err
	})
}

func inParallel(count int, do func(i int) error) error {
	var running errgroup.Group
	running.SetLimit(readsAtOnce)
	for i := range count {
		running.Go(func() error { return do(i) })
	}
	return running.Wait()
}

// allItems yields a batch's items in the order of their keys.
func (s Service) allItems(ctx context.Context, batch *Batch) iter.Seq2[*Item, error] {
	first := batch.itemKey("")
	return db.Scan[Item](ctx, s.Engine.DB, store.Range{
		Partition: first.Partition, From: first.Sort, To: first.Sort + db.AfterAll, Limit: itemsPerCommit,
	})
}

// queuedKeys returns the keys at some of the positions from one up to another, and at least the first.
func (s Service) queuedKeys(ctx context.Context, batch *Batch, from, below int) (keys []string, _ error) {
	runs := store.Range{
		Partition: batch.partition(), From: batch.runKey(from).Sort, To: db.Join(queueKind, db.AfterAll), Limit: readsAtOnce,
	}
	wanted := min(below-from, itemsPerCommit)
	for run, err := range db.Scan[Run](ctx, s.Engine.DB, runs) {
		if err != nil {
			return nil, err
		}
		next := from + len(keys)
		if run.First > next {
			break
		}
		keys = append(keys, run.Keys[next-run.First:]...)
		if len(keys) >= wanted {
			return keys[:wanted], nil
		}
	}
	// The batch's record can be visible before the rest of its commit.
	return nil, store.ErrConflict
}
