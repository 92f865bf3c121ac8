package ledger

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// spentKey has no incarnation in it, because the session's next incarnation must find it.
func spentKey(ref session.Ref, turnID string) store.Key {
	return store.Key{Partition: partition(ref), Sort: db.Join("k", turnID)}
}

// SpentKey reads what is left of a purged turn, or nil.
func (l *Ledger) SpentKey(ctx context.Context, ref session.Ref, turnID string) (*session.SpentKey, error) {
	return get[session.SpentKey](ctx, l, spentKey(ref, turnID))
}

// Purge deletes a deleted session's items and blobs, except its head and its jobs. It can be repeated, and goes on
// where it stopped. The turns go first, because a delivery takes a missing turn to mean that the events are gone too.
func (l *Ledger) Purge(ctx context.Context, head session.Head) error {
	defer l.windows.forget(head)
	kinds := []string{
		turnKind, eventsKind, deltaKind, pointerKind, counterKind, callPageKind, awaitingPersonKind, termKind, detailsKind,
	}
	for _, kind := range kinds {
		for more := true; more; {
			var err error
			more, err = l.purgeSome(ctx, head, kind)
			if err != nil {
				return err
			}
		}
	}
	return l.db.EraseFolder(ctx, blobFolder(head))
}

func (l *Ledger) purgeSome(ctx context.Context, head session.Head, kind string) (found bool, _ error) {
	records, err := l.db.Items.Query(ctx, span(head, kind, "", db.AfterAll, store.MaxWrites/2))
	if err != nil || len(records) == 0 {
		return false, err
	}
	var writes []store.Write
	for _, record := range records {
		writes = append(writes, store.Write{Item: store.Item{Key: record.Key}, Delete: true})
		if kind != turnKind {
			continue
		}
		turn, err := db.Decode[session.Turn](ctx, l.db, record)
		if err != nil {
			return false, err
		}
		until := head.DeletedAt.Add(session.SpentKeyLifetime)
		data, err := l.db.Encode(ctx, blobFolder(head), session.SpentKey{Key: turn.Key, Until: until})
		if err != nil {
			return false, err
		}
		writes = append(writes, store.Write{Item: store.Item{Key: spentKey(head.Ref, turn.ID), Data: data, Expires: until}})
	}
	return true, l.db.Items.Commit(ctx, writes...)
}
