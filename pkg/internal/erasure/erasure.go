// Package erasure takes an end user out of everything that a tenant has stored. docs/erasing.md says what that covers.
//
// The job worker does it in steps. It takes no lease, because each step can be repeated.
package erasure

import (
	"context"
	"errors"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	recordSort = "erasure"
	// A finished erasure is kept for rememberFor, or for reportFor once a request has found it so. After that a request
	// starts another, since the user may be back in places that are too costly to check.
	rememberFor = 30 * 24 * time.Hour
	reportFor   = time.Hour
)

// Service erases users.
type Service struct {
	Engine  *engine.Engine
	Batches batch.Service
	// IsOnlyProcess means that no other process rolls up the bill, and that the store's indexes do not lag.
	IsOnlyProcess bool
}

// Record is one erasure. Its key is a keyed hash of the user's id.
type Record struct {
	// User is removed in the last step but one.
	User  string    `json:"user,omitzero"`
	Since time.Time `json:"since"`
	// Step is an index into steps, and Cursor is that step's place in a list.
	Step    int           `json:"step,omitzero"`
	Cursor  string        `json:"cursor,omitzero"`
	Batches batch.Erasure `json:"batches,omitzero"`
	Bill    bill.Erasure  `json:"bill,omitzero"`
	// NextAt is when the next step may be taken.
	NextAt     time.Time          `json:"next_at,omitzero"`
	Redelivery session.Redelivery `json:"nudge,omitzero"`
	DoneAt     time.Time          `json:"done_at,omitzero"`
	ReportedAt time.Time          `json:"reported_at,omitzero"`
}

func keyOf(tenant, id string) store.Key {
	return store.Key{Partition: db.Join("erasure", tenant, id), Sort: recordSort}
}

// ParseKey says which erasure a key is for, if it is for one.
func ParseKey(key store.Key) (tenant, id string, ok bool) {
	if key.Sort != recordSort {
		return "", "", false
	}
	parts := db.Split(key.Partition)
	return parts[1], parts[2], true
}

// Wake asks the job worker to move an erasure on.
func Wake(tenant, id string) session.Wake {
	return session.Wake{Worker: session.JobWorker, Ref: session.Ref{Tenant: tenant}, ErasureID: id}
}

// Request starts erasing a user, unless that has started. It starts again if they have come back since it finished.
func (s Service) Request(ctx context.Context, tenant, user string) (isPurged bool, _ error) {
	id, err := s.Engine.Ledger.KeyedHash(ctx, tenant, db.Join("user", user))
	if err != nil {
		return false, err
	}
	err = s.Engine.DB.RetryConflicts(ctx, keyOf(tenant, id), func() (err error) {
		isPurged, err = s.request(ctx, tenant, id, user)
		return err
	})
	return isPurged, err
}

func (s Service) request(ctx context.Context, tenant, id, user string) (isPurged bool, _ error) {
	record, version, err := db.Get[Record](ctx, s.Engine.DB, keyOf(tenant, id))
	if err != nil || record != nil && record.DoneAt.IsZero() {
		return false, err
	}
	if record != nil && (record.ReportedAt.IsZero() || time.Since(record.ReportedAt) < reportFor) {
		isBack, err := s.isBack(ctx, tenant, user, record.DoneAt)
		if err == nil && !isBack && record.ReportedAt.IsZero() {
			record.ReportedAt = engine.Now()
			err = s.save(ctx, tenant, id, record, version)
		}
		if !isBack || err != nil {
			return err == nil, err
		}
	}
	return false, s.save(ctx, tenant, id, &Record{User: user, Since: engine.Now(), Bill: bill.NewErasure()}, version)
}

func (s Service) isBack(ctx context.Context, tenant, user string, since time.Time) (bool, error) {
	refs, _, err := s.Engine.Ledger.Sessions(ctx, tenant, user, db.Page{Limit: 1})
	if err != nil || len(refs) > 0 {
		return true, err
	}
	return bill.Mentions(ctx, s.Engine.DB, tenant, user, since)
}

// save stores a record, and has its next step taken.
func (s Service) save(ctx context.Context, tenant, id string, record *Record, version int64) error {
	item := store.Item{Key: keyOf(tenant, id)}
	if record.DoneAt.IsZero() {
		record.Redelivery = s.Engine.Env().FirstRedelivery(record.NextAt)
		item.Due = record.Redelivery.At
	} else {
		item.Expires = record.DoneAt.Add(rememberFor)
	}
	err := s.Engine.DB.Replace(ctx, item, version, record)
	if err == nil && record.DoneAt.IsZero() {
		wake := Wake(tenant, id)
		wake.NotBefore = record.NextAt
		s.Engine.Wake(ctx, wake)
	}
	return err
}

// Advance takes an erasure's next step, if that is due.
func (s Service) Advance(ctx context.Context, tenant, id string) error {
	record, version, err := db.Get[Record](ctx, s.Engine.DB, keyOf(tenant, id))
	if record == nil || !record.DoneAt.IsZero() || time.Now().Before(record.NextAt) {
		return err
	}
	wasPaused := record.Bill.Paused
	work := &erasing{Service: s, Record: record, tenant: tenant}
	if err := steps[record.Step](work, ctx); err != nil {
		return err
	}
	if record.Step == len(steps) {
		record = &Record{Since: record.Since, DoneAt: engine.Now()}
	}
	// A conflict means that another worker has taken this step.
	if err := s.save(ctx, tenant, id, record, version); !errors.Is(err, store.ErrConflict) {
		return err
	}
	if wasPaused || !record.Bill.Paused {
		return nil
	}
	// This worker may have stalled while another finished with the bill. Nothing else would then end its pause.
	latest, _, err := db.GetOrZero[Record](ctx, s.Engine.DB, keyOf(tenant, id))
	if err != nil || latest.Bill.Tag == record.Bill.Tag && !latest.Bill.Done {
		return err
	}
	return record.Bill.Resume(ctx, s.Engine.DB, tenant)
}

// Tick repeats an erasure's wake-up if that seems lost, or its step has failed.
func (s Service) Tick(ctx context.Context, tenant, id string) error {
	key := keyOf(tenant, id)
	record, version, err := db.Get[Record](ctx, s.Engine.DB, key)
	if record == nil || !record.Redelivery.Repeat(s.Engine.Env()) {
		return err
	}
	err = s.Engine.DB.Replace(ctx, store.Item{Key: key, Due: record.Redelivery.At}, version, record)
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	wake := Wake(tenant, id)
	wake.NotBefore = record.NextAt
	wake.Repeats = record.Redelivery.Count
	s.Engine.Wake(ctx, wake)
	return err
}
