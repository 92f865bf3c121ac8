package sqlite

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	// flushWithin is how long a commit that nobody syncs may stay in memory alone.
	flushWithin = 20 * time.Millisecond
	// retryAfter keeps every read from repeating a flush that has just failed.
	retryAfter = 100 * time.Millisecond
)

// backlog has the commits that SQLite does not have yet. It gets them in one transaction, with each item as it was last
// written, so a page that many commits change goes to the log once.
type backlog struct {
	mu sync.Mutex
	// writes goes by partition, and then by sort key.
	writes  map[string]map[string]numbered
	commits int64
	// owed is the last commit that must reach the disk.
	owed  atomic.Int64
	timer *time.Timer
	// stuck is set while SQLite refuses them.
	stuck   *store.BacklogError
	triedAt time.Time

	flushing sync.Mutex
}

type numbered struct {
	store.Write
	commit int64
}

// Commit applies the writes together, and returns once that is on disk.
func (s *Store) Commit(ctx context.Context, writes ...store.Write) error {
	if err := s.CommitUnsynced(ctx, writes...); err != nil {
		return err
	}
	return s.Sync(ctx)
}

func ephemeral(writes []store.Write) bool { return len(writes) == 1 && writes[0].Ephemeral }

// CommitUnsynced is Commit without the wait for the disk.
func (s *Store) CommitUnsynced(ctx context.Context, writes ...store.Write) error {
	if err := cmp.Or(store.CheckWrites(writes), ctx.Err(), s.journal.err()); err != nil {
		return err
	}
	b := &s.backlog
	defer s.lockBacklog()()
	if b.stuck != nil {
		return b.stuck
	}
	for _, write := range writes {
		if err := s.checkGuard(write); err != nil {
			return err
		}
	}
	b.commits++
	if !ephemeral(writes) {
		b.owed.Store(b.commits)
	}
	for _, write := range writes {
		if b.writes[write.Partition] == nil {
			b.writes[write.Partition] = map[string]numbered{}
		}
		b.writes[write.Partition][write.Sort] = numbered{write, b.commits}
	}
	if b.timer == nil {
		b.timer = time.AfterFunc(flushWithin, func() { _ = s.flush() })
	}
	return nil
}

// lockBacklog first tries again to flush one that is stuck, since there may be room by now.
func (s *Store) lockBacklog() (unlock func()) {
	b := &s.backlog
	b.mu.Lock()
	if b.stuck != nil {
		b.mu.Unlock()
		_ = s.flush()
		b.mu.Lock()
	}
	return b.mu.Unlock
}

func (s *Store) checkGuard(write store.Write) (err error) {
	if !write.Guarded {
		return nil
	}
	last, waiting := s.backlog.writes[write.Partition][write.Sort]
	if !waiting {
		last.Write, err = s.stored(write.Key)
	}
	if err == nil && (last.Delete != (write.Version == 1) || !last.Delete && last.Version != write.Version-1) {
		return store.ErrConflict
	}
	return err
}

// waiting returns the backlog's writes in a range. None is shown while it is stuck, since they may never be stored.
func (s *Store) waiting(r store.Range) (writes []store.Write, _ error) {
	b := &s.backlog
	defer s.lockBacklog()()
	for sort, write := range b.writes[r.Partition] {
		if sort >= r.From && sort <= r.To {
			writes = append(writes, write.Write)
		}
	}
	if b.stuck != nil && len(writes) > 0 {
		return nil, b.stuck
	}
	return writes, nil
}

// flush hands the backlog to SQLite. After that, only a power cut can undo it.
func (s *Store) flush() error {
	b := &s.backlog
	b.flushing.Lock()
	defer b.flushing.Unlock()
	writes, err := b.snapshot()
	if len(writes) == 0 {
		return err
	}
	err = s.transact(writes)

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.triedAt = time.Now()
		b.stuck = &store.BacklogError{
			Since: cmp.Or(b.stuck, &store.BacklogError{Since: time.Now()}).Since,
			Cause: explain(err),
		}
		return b.stuck
	}
	b.stuck = nil
	for _, write := range writes {
		partition := b.writes[write.Partition]
		if partition[write.Sort].commit == write.commit {
			delete(partition, write.Sort)
		}
		if len(partition) == 0 {
			delete(b.writes, write.Partition)
		}
	}
	return nil
}

func (b *backlog) snapshot() (writes []numbered, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
	if b.stuck != nil && time.Since(b.triedAt) < retryAfter {
		return nil, b.stuck
	}
	for _, partition := range b.writes {
		writes = slices.AppendSeq(writes, maps.Values(partition))
	}
	return writes, nil
}
