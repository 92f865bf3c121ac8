package ledger

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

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
	pages    pages
	versions map[store.Key]int64
	// turns has the records that have been read or written with the head, or since. One that does not exist may be nil.
	turns map[string]*session.Turn
	// uploaded has the blobs of a commit that has failed, so that its next try need not store them again.
	uploaded map[string]bool
}

// Load reads a session's head, which is empty if the session does not exist.
func (l *Ledger) Load(ctx context.Context, ref session.Ref) (Snapshot, error) {
	snapshot := l.Unread(ref)
	err := snapshot.Reload(ctx)
	return snapshot, err
}

// Unread returns a snapshot that is of no use until its first Reload.
func (l *Ledger) Unread(ref session.Ref) Snapshot {
	return Snapshot{Head: session.Head{Ref: ref}, ledger: l, versions: map[store.Key]int64{}}
}

// Reload reads the head again, and forgets the other records.
func (s *Snapshot) Reload(ctx context.Context) error {
	for tries := 1; ; tries++ {
		err := s.readHead(ctx)
		if !errors.Is(err, errPagesMissing) || tries == holeTries {
			return err
		}
		time.Sleep(holePause)
	}
}

// ReloadWithTurn is Reload for a caller that will want a turn's record next. If the ledger reads ahead, both are read
// at once. The record may then be older than the head, but a commit that replaces it depends on its version.
func (s *Snapshot) ReloadWithTurn(ctx context.Context, id string) error {
	if !s.ledger.ReadsAhead || id == "" {
		return s.Reload(ctx)
	}
	// The record's key depends on the head. Few sessions have the id of a deleted one, so this guess seldom fails.
	const firstIncarnation = 1
	key := keyOf(session.Head{Ref: s.Ref, Incarnation: firstIncarnation}, turnKind, id)
	var turn *session.Turn
	var version int64
	var ahead errgroup.Group
	ahead.Go(func() (err error) {
		turn, version, err = db.Get[session.Turn](ctx, s.ledger.db, key)
		return err
	})
	err := s.Reload(ctx)
	if ahead.Wait() == nil && err == nil && s.Incarnation == firstIncarnation {
		s.versions[key] = version
		s.turns = map[string]*session.Turn{id: turn}
	}
	return err
}

func (s *Snapshot) readHead(ctx context.Context) error {
	key := headKey(s.Ref)
	record, err := s.ledger.db.Items.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	// A head is never deleted, so its version never repeats.
	if record.Version != s.versions[key] {
		if err := s.decodeHead(ctx, record); err != nil {
			return err
		}
	}
	s.turns = nil
	clear(s.versions)
	s.versions[key] = record.Version
	return nil
}

func (s *Snapshot) decodeHead(ctx context.Context, record store.Record) error {
	stored, err := db.Decode[StoredHead](ctx, s.ledger.db, record)
	if err != nil {
		return err
	}
	stored.Ref = s.Ref
	var paged pages
	if stored.Paging != nil {
		paged, err = s.ledger.readPages(ctx, stored.Head, stored.Paging)
		if err != nil {
			return err
		}
		stored.Active.Calls = paged.patch(stored.Paging)
	}
	s.Head = stored.Head
	s.pages = paged
	return nil
}

func getAndTrack[T any](ctx context.Context, s *Snapshot, kind, id string) (*T, error) {
	key := keyOf(s.Head, kind, id)
	value, version, err := db.Get[T](ctx, s.ledger.db, key)
	s.versions[key] = version
	return value, err
}

// Turn reads a turn's record, or nil.
func (s *Snapshot) Turn(ctx context.Context, id string) (*session.Turn, error) {
	if turn, known := s.turns[id]; turn != nil {
		return new(turn.Clone()), nil
	} else if known {
		return nil, nil
	}
	turn, err := getAndTrack[session.Turn](ctx, s, turnKind, id)
	if turn != nil {
		s.keepTurn(turn)
	}
	return turn, err
}

func (s *Snapshot) keepTurn(turn *session.Turn) {
	if s.turns == nil {
		s.turns = map[string]*session.Turn{}
	}
	s.turns[turn.ID] = new(turn.Clone())
}

// Job reads a job, or nil.
func (s *Snapshot) Job(ctx context.Context, id string) (*session.Job, error) {
	return getAndTrack[session.Job](ctx, s, jobKind, id)
}

// Pointer reads a pointer, or nil.
func (s *Snapshot) Pointer(ctx context.Context, id string) (*session.Pointer, error) {
	return getAndTrack[session.Pointer](ctx, s, pointerKind, id)
}

// SpentKey reads what is left of a purged turn, or nil.
func (s *Snapshot) SpentKey(ctx context.Context, turnID string) (*session.SpentKey, error) {
	return s.ledger.SpentKey(ctx, s.Ref, turnID)
}

// CallHistory reads what the ledger says of a call.
func (s *Snapshot) CallHistory(ctx context.Context, callID string) (event.CallHistory, error) {
	return s.ledger.CallHistory(ctx, s.Head, callID)
}
