// Package ledger lays a session out as items, and reads it back. docs/storage.md describes the layout.
package ledger

import (
	"context"
	"iter"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Ledger reads and writes sessions.
type Ledger struct {
	// ReadsAhead makes reads at the same time that would otherwise follow each other, although one may be wasted. That
	// pays only if the store is across a network.
	ReadsAhead bool

	db   *db.DB
	bill *bill.Writer
	// pagedCalls is keyed by the id of a paging, which is never used again.
	pagedCalls *lru.Cache[string, []session.Call]
	windows    *windows
	counters   *counters
}

// New returns the ledger in a database.
func New(d *db.DB) *Ledger {
	pagedCalls, _ := lru.New[string, []session.Call](cachedPagings)
	return &Ledger{db: d, bill: bill.NewWriter(d), pagedCalls: pagedCalls, windows: newWindows(), counters: newCounters()}
}

// get reads a record whose version nobody needs. It returns nil if there is none.
func get[T any](ctx context.Context, l *Ledger, key store.Key) (*T, error) {
	value, _, err := db.Get[T](ctx, l.db, key)
	return value, err
}

// Head reads the head of a session that must exist.
func (l *Ledger) Head(ctx context.Context, ref session.Ref) (session.Head, error) {
	snapshot, err := l.Load(ctx, ref)
	if err == nil && !snapshot.Exists() {
		err = session.NoSession(ref)
	}
	return snapshot.Head, err
}

// Details reads a session's options, with its present title and metadata.
func (l *Ledger) Details(ctx context.Context, head session.Head) (details event.Details, err error) {
	if head.DetailsHash != "" {
		details, _, err = db.GetOrZero[event.Details](ctx, l.db, keyOf(head, detailsKind, ""))
	}
	if err != nil || head.UpdatedSeq == 0 {
		return details, err
	}
	updated, err := PayloadAt[event.SessionUpdated](ctx, l.Reader(head), head.UpdatedSeq)
	details.Title = updated.Title
	details.Metadata = updated.Metadata
	return details, err
}

// Turn reads a turn's record, or nil.
func (l *Ledger) Turn(ctx context.Context, head session.Head, id string) (*session.Turn, error) {
	return get[session.Turn](ctx, l, keyOf(head, turnKind, id))
}

// AllTurns yields the records of a session's turns, in no useful order.
func (l *Ledger) AllTurns(ctx context.Context, head session.Head) iter.Seq2[*session.Turn, error] {
	const turnsPerRead = 100
	return db.Scan[session.Turn](ctx, l.db, span(head, turnKind, "", db.AfterAll, turnsPerRead))
}

// Job reads a job, or nil.
func (l *Ledger) Job(ctx context.Context, head session.Head, id string) (*session.Job, error) {
	return get[session.Job](ctx, l, keyOf(head, jobKind, id))
}

// HasJob reports whether any job's id starts with prefix.
func (l *Ledger) HasJob(ctx context.Context, head session.Head, prefix string) (bool, error) {
	found, err := l.db.Items.Query(ctx, span(head, jobKind, prefix, prefix+db.AfterAll, 1))
	return len(found) > 0, err
}

// DropCaches forgets the events and the calls that are in memory. Tests use it to count what a new process would read.
func (l *Ledger) DropCaches() {
	l.pagedCalls.Purge()
	l.windows.mu.Lock()
	defer l.windows.mu.Unlock()
	l.windows.recent.Purge()
}
