package bill

import (
	"context"
	"errors"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/period"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	stateSort  = "tab"
	tenantList = "tenants"
	// openFor is how long one write keeps a tenant's rollup due.
	openFor       = 5 * time.Minute
	cachedTenants = 4096
)

// RollupState says how far a tenant's rows have been added to its totals. It is in the due index for as long as more
// rows may come, which is how the reconciler finds it.
type RollupState struct {
	// Through is the last row that every total includes. No new row is dated before Closed, which is just after that
	// row.
	Through string    `json:"through,omitzero"`
	Closed  time.Time `json:"closed,omitzero"`
	// OpenUntil is after the time of every row. It is zero once all of them are in the totals.
	OpenUntil time.Time `json:"open_until,omitzero"`
	// Rewinds has an entry for each time that the clock was found to have gone back: the cursor that it went back to.
	Rewinds []string `json:"rewinds,omitempty"`
	// Pauses has the tags of the erasures that the rollup waits for.
	Pauses []string `json:"pauses,omitempty"`
}

// ranAhead reports whether the state was written by a clock that was far ahead of this one.
func (s RollupState) ranAhead(now time.Time) bool {
	horizon := now.Add(2 * openFor)
	return s.Closed.After(horizon) || s.OpenUntil.After(horizon)
}

// rewind repairs a state that ran ahead, and reports whether it did. New rows cannot go behind what has been rolled up,
// so they would otherwise be dated in the future. The totals that ran ahead become void, and the rollup starts again
// from the start of the month.
func (s *RollupState) rewind(now time.Time) bool {
	if !s.ranAhead(now) {
		return false
	}
	s.OpenUntil = now.Add(openFor)
	if s.Closed.After(now) {
		s.Closed = now.Add(-rowsLandWithin)
		s.Through = db.TimeCursor(period.Month.Start(s.Closed))
		s.Rewinds = slices.Concat(s.Rewinds, []string{db.TimeCursor(s.Closed)})
	}
	return true
}

// valid returns a total as it is, or an empty one if a later rewind has made it void.
func (s RollupState) valid(total Total) Total {
	for _, cursor := range s.Rewinds[min(total.Rewinds, len(s.Rewinds)):] {
		if total.Through > cursor {
			return Total{GroupKey: total.GroupKey}
		}
	}
	return total
}

// rowTime dates a row. A clock that is a little behind must not put the row behind what has been rolled up.
func (s RollupState) rowTime(now time.Time) time.Time {
	if now.Before(s.Closed) {
		return s.Closed
	}
	return now
}

func stateKey(tenant string) store.Key {
	return store.Key{Partition: db.Join("bill", tenant), Sort: stateSort}
}

// ParseKey says which tenant's rollup a key is for, if it is for one.
func ParseKey(key store.Key) (tenant string, ok bool) {
	if key.Sort != stateSort {
		return "", false
	}
	return db.Split(key.Partition)[1], true
}

func readState(ctx context.Context, d *db.DB, tenant string) (_ RollupState, version int64, _ error) {
	return db.GetOrZero[RollupState](ctx, d, stateKey(tenant))
}

func saveState(ctx context.Context, d *db.DB, tenant string, state RollupState, version int64) error {
	item := store.Item{Key: stateKey(tenant), Listing: store.Listing{List: tenantList, Order: tenant}}
	if !state.OpenUntil.IsZero() {
		item.Due = time.Now()
	}
	return d.Replace(ctx, item, version, state)
}

// Tenants lists the tenants that have ever had a session, by name.
func Tenants(ctx context.Context, d *db.DB, page db.Page) (names []string, next string, _ error) {
	return db.List(ctx, d, store.Page{List: tenantList}, page, db.IDOf)
}

// Writer prepares the bill's part of a commit.
type Writer struct {
	db *db.DB
	// open has the tenants whose rollup is known to be due.
	open *lru.Cache[string, RollupState]
}

// NewWriter returns a writer that has seen no tenant yet.
func NewWriter(d *db.DB) *Writer {
	open, _ := lru.New[string, RollupState](cachedTenants)
	return &Writer{db: d, open: open}
}

// Open makes sure that the reconciler will roll up a row that is written now, and that the tenant is listed.
// That costs a tenant one write in each openFor, however many turns it runs.
func (w *Writer) Open(ctx context.Context, tenant string, now time.Time) (RollupState, error) {
	if state, known := w.open.Get(tenant); known && now.Before(state.OpenUntil) && !state.ranAhead(now) {
		return state, nil
	}
	for {
		state, version, err := readState(ctx, w.db, tenant)
		if err != nil {
			return state, err
		}
		changed := state.rewind(now)
		if at := state.rowTime(now); !at.Before(state.OpenUntil) {
			state.OpenUntil = at.Add(openFor)
			changed = true
		}
		if changed {
			err = saveState(ctx, w.db, tenant, state, version)
		}
		if err == nil {
			w.open.Add(tenant, state)
		}
		if !errors.Is(err, store.ErrConflict) {
			return state, err
		}
	}
}
