package ledger

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Snapshot is a head as it was read. It also serves the records that a decision on that head needs, and remembers
// their versions, so that the decision is committed only if none of them has changed.
type Snapshot struct {
	session.Head
	ledger   *Ledger
	versions map[store.Key]int64
}

// Load reads a session's head, which is empty if the session does not exist.
func (l *Ledger) Load(ctx context.Context, ref session.Ref) (Snapshot, error) {
	head, version, err := db.Get[session.Head](ctx, l.db, headKey(ref))
	snapshot := Snapshot{ledger: l, versions: map[store.Key]int64{headKey(ref): version}}
	if head != nil {
		snapshot.Head = *head
	}
	snapshot.Ref = ref
	return snapshot, err
}

func getAndTrack[T any](ctx context.Context, s Snapshot, kind, id string) (*T, error) {
	key := keyOf(s.Head, kind, id)
	value, version, err := db.Get[T](ctx, s.ledger.db, key)
	s.versions[key] = version
	return value, err
}

// Turn reads a turn's record, or nil.
func (s Snapshot) Turn(ctx context.Context, id string) (*session.Turn, error) {
	return getAndTrack[session.Turn](ctx, s, turnKind, id)
}

// Job reads a job, or nil.
func (s Snapshot) Job(ctx context.Context, id string) (*session.Job, error) {
	return getAndTrack[session.Job](ctx, s, jobKind, id)
}

// Pointer reads a pointer, or nil.
func (s Snapshot) Pointer(ctx context.Context, id string) (*session.Pointer, error) {
	return getAndTrack[session.Pointer](ctx, s, pointerKind, id)
}

// SpentKey reads what is left of a purged turn, or nil.
func (s Snapshot) SpentKey(ctx context.Context, turnID string) (*session.SpentKey, error) {
	return s.ledger.SpentKey(ctx, s.Ref, turnID)
}

// CallHistory reads what the ledger says of a call.
func (s Snapshot) CallHistory(ctx context.Context, callID string) (event.CallHistory, error) {
	return s.ledger.CallHistory(ctx, s.Head, callID)
}
