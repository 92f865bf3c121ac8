// Package walk goes through every tenant's old sessions, a few at a time, for work that lasts longer than one sweep.
package walk

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	sessionsPerStep = 100
	sessionsAtOnce  = 16
)

// Walk is how far that has got. It is stored.
type Walk struct {
	StartedAt time.Time `json:"started_at"`
	Done      bool      `json:"done,omitzero"`
	// Tenants is the list cursor of the tenant that is being gone through, and Sessions that of its next sessions.
	Tenants  string `json:"tenants,omitzero"`
	Sessions string `json:"sessions,omitzero"`
}

// Step visits the next few of the sessions that were opened before a time. It moves on even past one that fails.
func (w *Walk) Step(ctx context.Context, e *engine.Engine, before time.Time, visit func(session.Ref) error) error {
	tenants, nextTenant, err := bill.Tenants(ctx, e.DB, db.Page{Cursor: w.Tenants, Limit: 1})
	if err != nil || len(tenants) == 0 {
		w.Done = err == nil
		return err
	}
	refs, next, err := e.Ledger.OpenedBefore(ctx, tenants[0], before, db.Page{Cursor: w.Sessions, Limit: sessionsPerStep})
	if err != nil {
		return err
	}
	w.Sessions = next
	if next == "" {
		w.Tenants = nextTenant
		w.Done = nextTenant == ""
	}
	var visits errgroup.Group
	visits.SetLimit(sessionsAtOnce)
	for _, ref := range refs {
		visits.Go(func() error { return visit(ref) })
	}
	return visits.Wait()
}
