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

// backlog holds the commits that are not in SQLite yet. A flush writes them in one transaction, with only the last
// write of each item, so a page that many commits change goes to the log once.
type backlog struct {
	mu sync.Mutex
	// writes is keyed by partition, and then by sort key.
	writes  map[string]map[string]pendingWrite
	commits int64
	// mustSync is the number of the last commit that must reach the disk.
	mustSync atomic.Int64
	timer    *time.Timer
	// flushErr is set when SQLite refuses a flush, and cleared by the next flush that succeeds.
	flushErr *store.BacklogError
	triedAt  time.Time

	flushing sync.Mutex
}

// pendingWrite is a write in the backlog, with the number of its commit.
type pendingWrite struct {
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
	if b.flushErr != nil {
		return b.flushErr
	}
	for _, write := range writes {
		if err := s.checkGuard(write); err != nil {
			return err
		}
	}
	b.commits++
	if !ephemeral(writes) {
		b.mustSync.Store(b.commits)
	}
	for _, write := range writes {
		if b.writes[write.Partition] == nil {
			b.writes[write.Partition] = map[string]pendingWrite{}
		}
		b.writes[write.Partition][write.Sort] = pendingWrite{write, b.commits}
	}
	if b.timer == nil {
		b.timer = time.AfterFunc(flushWithin, func() { _ = s.flush() })
	}
	return nil
}

// lockBacklog locks the backlog. If the last flush failed, it first tries again, since the disk may have room by now.
func (s *Store) lockBacklog() (unlock func()) {
	b := &s.backlog
	b.mu.Lock()
	if b.flushErr != nil {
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
	if err != nil {
		return err
	}
	exists := !last.Delete
	mustExist := write.Version != 1
	if exists != mustExist || exists && last.Version != write.Version-1 {
		return store.ErrConflict
	}
	return nil
}

// pendingIn returns the backlog's writes in a range. After a failed flush it returns the error in their place, since
// they may never be stored.
func (s *Store) pendingIn(r store.Range) (writes []store.Write, _ error) {
	b := &s.backlog
	defer s.lockBacklog()()
	for sort, write := range b.writes[r.Partition] {
		if sort >= r.From && sort <= r.To {
			writes = append(writes, write.Write)
		}
	}
	if b.flushErr != nil && len(writes) > 0 {
		return nil, b.flushErr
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
		since := time.Now()
		if b.flushErr != nil {
			since = b.flushErr.Since
		}
		b.flushErr = &store.BacklogError{Since: since, Cause: explain(err)}
		return b.flushErr
	}
	b.flushErr = nil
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

func (b *backlog) snapshot() (writes []pendingWrite, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.timer != nil {
		b.timer.Stop()
		b.timer = nil
	}
	if b.flushErr != nil && time.Since(b.triedAt) < retryAfter {
		return nil, b.flushErr
	}
	for _, partition := range b.writes {
		writes = slices.AppendSeq(writes, maps.Values(partition))
	}
	return writes, nil
}
