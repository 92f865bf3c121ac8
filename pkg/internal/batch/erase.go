package batch

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const itemsPerSearch = 500

// Erasure is how far the search for an erased user's items has got. It is stored.
type Erasure struct {
	// Batches is the list cursor of the batch that is being searched, and After the last of its items that was read.
	Batches string `json:"batches,omitzero"`
	After   string `json:"after,omitzero"`
	Done    bool   `json:"done,omitzero"`
}

// blobFolder keeps each user's large items apart, since every version of one stays until its folder is deleted.
func (b *Batch) blobFolder(user string) string {
	if user == "" {
		return db.FolderOf(b.partition())
	}
	return db.FolderOf(b.partition()) + "/" + ids.Digest(b.partition(), user)
}

// EraseSome looks at the next few items of a tenant's batches. It leaves only the key and the counts of a user's.
func (s Service) EraseSome(ctx context.Context, tenant, user string, progress *Erasure) error {
	found, next, err := s.List(ctx, tenant, db.Page{Cursor: progress.Batches, Limit: 1})
	if err != nil || len(found) == 0 {
		progress.Done = err == nil
		return err
	}
	batch, _, err := s.load(ctx, tenant, found[0])
	if err != nil {
		return err
	}
	// The cursor names its batch, because a new batch may have taken that one's place in the list.
	first := batch.itemKey("")
	within := store.Range{
		Partition: first.Partition,
		From:      first.Sort,
		To:        first.Sort + db.AfterAll,
		Limit:     itemsPerSearch,
	}
	if parts := db.Split(progress.After); parts[0] == batch.ID {
		within.From = db.Join(parts[1:]...) + db.Separator
	}
	records, err := s.Engine.DB.Items.Query(ctx, within)
	if err != nil {
		return err
	}
	for _, record := range records {
		item, err := db.Decode[Item](ctx, s.Engine.DB, record)
		if err == nil && item.User == user {
			err = s.eraseItem(ctx, batch, item.Key)
		}
		if err != nil {
			return err
		}
		progress.After = db.Join(batch.ID, record.Sort)
	}
	if len(records) == itemsPerSearch {
		return nil
	}
	if err := s.Engine.DB.Blobs.DeleteFolder(ctx, batch.blobFolder(user)); err != nil {
		return err
	}
	*progress = Erasure{Batches: next, Done: next == ""}
	return nil
}

func (s Service) eraseItem(ctx context.Context, batch *Batch, key string) error {
	attempt := session.BatchItem{BatchID: batch.ID, Incarnation: batch.Incarnation, Key: key}
	return s.updateItem(ctx, batch.Tenant, attempt, func(c *change, item storedItem) {
		item.IsErased = true
		item.Hash = "erased"
		item.Input = nil
		item.User = ""
		item.Metadata = nil
		c.saveItem(item)
	})
}
