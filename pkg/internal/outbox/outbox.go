// Package outbox stores deliveries: the notifications that a target is still owed.
package outbox

import (
	"context"
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	deliverySort = "notice"
	// givenUpLifetime is how long a delivery that was given up can still be listed and retried.
	givenUpLifetime = 30 * 24 * time.Hour
)

func keyOf(tenant, id string) store.Key {
	return store.Key{Partition: db.Join("n", tenant, id), Sort: deliverySort}
}

// ParseKey says which delivery a key is for, if it is for one.
func ParseKey(key store.Key) (tenant, id string, ok bool) {
	if key.Sort != deliverySort {
		return "", "", false
	}
	parts := db.Split(key.Partition)
	return parts[1], parts[2], true
}

func givenUpList(tenant string) string { return db.Join("undelivered", tenant) }

// Item says where a delivery is stored. The ledger writes a new one in the commit of its events.
func Item(delivery *session.Delivery) store.Item {
	item := store.Item{Key: keyOf(delivery.Tenant, delivery.ID), Due: delivery.Redelivery.At}
	if delivery.GivenUp() {
		item.Expires = delivery.GaveUpAt.Add(givenUpLifetime)
		item.Listing = store.Listing{List: givenUpList(delivery.Tenant), Order: db.ByTime(delivery.GaveUpAt, delivery.ID)}
	}
	return item
}

// Get reads a delivery, or nil, and the version to save it over.
func Get(ctx context.Context, d *db.DB, tenant, id string) (_ *session.Delivery, version int64, _ error) {
	return db.Get[session.Delivery](ctx, d, keyOf(tenant, id))
}

// Save replaces a version of a delivery, which is 0 for a new one. It deletes a delivery that has no events left.
// The error is store.ErrConflict if the version is no longer the latest.
func Save(ctx context.Context, d *db.DB, delivery *session.Delivery, version int64) error {
	item := Item(delivery)
	if len(delivery.Events) == 0 {
		return d.Items.Commit(ctx, store.Write{Item: store.Item{Key: item.Key}, Delete: true})
	}
	return d.Replace(ctx, item, version, delivery)
}

// Erase takes a user, and any message of theirs, out of a delivery that is about them. The target is still notified.
// The error is store.ErrConflict if the delivery changes meanwhile.
func Erase(ctx context.Context, d *db.DB, tenant, id, user string) error {
	delivery, version, err := Get(ctx, d, tenant, id)
	if delivery == nil || delivery.User != user {
		return err
	}
	// A refused message may be in a blob. The user goes last, since only that brings a second try back here.
	if rejection := delivery.Rejection; rejection != nil {
		delivery.Rejection = &session.Rejection{IdempotencyKey: rejection.IdempotencyKey, Data: json.RawMessage("null")}
		if err := Save(ctx, d, delivery, version); err != nil {
			return err
		}
		version++
		if err := d.Blobs.DeleteFolder(ctx, db.FolderOf(keyOf(tenant, id).Partition)); err != nil {
			return err
		}
	}
	delivery.User = ""
	return Save(ctx, d, delivery, version)
}

// GivenUp lists the ids of a tenant's deliveries that are no longer tried, newest first.
func GivenUp(ctx context.Context, d *db.DB, tenant string, page db.Page) (_ []string, next string, _ error) {
	return db.List(ctx, d, store.Page{List: givenUpList(tenant), Descending: true}, page, db.IDOf)
}
