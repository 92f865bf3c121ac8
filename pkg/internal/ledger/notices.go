package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	noticeSort = "notice"
	// givenUpLifetime is how long a notice that was given up stays to be seen and retried.
	givenUpLifetime = 30 * 24 * time.Hour
)

func noticeKey(tenant, id string) store.Key {
	return store.Key{Partition: join("n", tenant, id), Sort: noticeSort}
}

func givenUpList(tenant string) string { return join("undelivered", tenant) }

func noticeItem(notice *session.Notice) store.Item {
	item := store.Item{Key: noticeKey(notice.Tenant, notice.ID), Due: notice.Nudge.At}
	if notice.GivenUp() {
		item.Expires = notice.GaveUpAt.Add(givenUpLifetime)
		item.Listing = store.Listing{List: givenUpList(notice.Tenant), Order: byTime(notice.GaveUpAt, notice.ID)}
	}
	return item
}

// Notice reads a notice, or nil, and the version to save it over.
func (l *Ledger) Notice(ctx context.Context, tenant, id string) (_ *session.Notice, version int64, _ error) {
	return getVersioned[session.Notice](ctx, l, noticeKey(tenant, id))
}

// SaveNotice replaces a version of a notice, which is 0 for a new one, or deletes it if it has no events left.
// The error is store.ErrConflict if the version is no longer the latest.
func (l *Ledger) SaveNotice(ctx context.Context, notice *session.Notice, over int64) error {
	item := noticeItem(notice)
	if len(notice.Events) == 0 {
		return l.store.Commit(ctx, store.Write{Item: store.Item{Key: item.Key}, Delete: true})
	}
	item.Version = over + 1
	return l.put(ctx, store.Write{Item: item, Guarded: true}, notice)
}

// GivenUp lists the ids of a tenant's notices that are no longer tried, newest first.
func (l *Ledger) GivenUp(ctx context.Context, tenant string, page Page) (ids []string, next string, err error) {
	return list(ctx, l, store.Page{List: givenUpList(tenant), Descending: true}, page, lastOfOrder)
}
