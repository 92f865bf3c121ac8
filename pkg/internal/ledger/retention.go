package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// RetentionPass is where the search for idle sessions has got to.
type RetentionPass struct {
	StartedAt time.Time `json:"started_at"`
	Done      bool      `json:"done,omitzero"`
	// Tenants is the cursor of the tenant in hand, and Sessions that of its next sessions.
	Tenants  string `json:"tenants,omitzero"`
	Sessions string `json:"sessions,omitzero"`
}

var retentionKey = store.Key{Partition: "retention", Sort: "pass"}

// RetentionPass reads the latest pass, which is zero if there has been none.
func (l *Ledger) RetentionPass(ctx context.Context) (RetentionPass, error) {
	pass, _, err := getOrZero[RetentionPass](ctx, l, retentionKey)
	return pass, err
}

// SaveRetentionPass needs no guard, since going over a stretch again does no harm.
func (l *Ledger) SaveRetentionPass(ctx context.Context, pass RetentionPass) error {
	return l.put(ctx, store.Write{Item: store.Item{Key: retentionKey}}, pass)
}

// OpenedBefore lists a tenant's sessions that were opened before a time, newest first.
func (l *Ledger) OpenedBefore(ctx context.Context, tenant string, at time.Time, page Page) (refs []session.Ref, next string, err error) {
	return list(ctx, l, store.Page{List: sessionList(tenant, ""), Descending: true, After: PlaceAt(at)}, page, sessionOf)
}
