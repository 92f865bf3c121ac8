package sqlite

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// ErrSyncFailed means that the store takes no more commits until it is opened again.
var ErrSyncFailed = fmt.Errorf("%w, and Turnbook must then be restarted", store.ErrUnwritable)

// journal syncs the write-ahead log. SQLite would do that inside each commit, with every other one waiting. Here one
// sync serves all the commits that came before it, and the next gather meanwhile.
type journal struct {
	file *os.File
	// sync puts the file on disk. Tests replace it with a disk that can fail.
	sync func(*os.File) error
	// synced is the last commit that is on disk.
	synced  atomic.Int64
	syncing singleflight.Group
	// broken is for good: after a failed sync, the system may have dropped what it could not write.
	broken atomic.Pointer[error]
}

func (j *journal) err() error {
	if broken := j.broken.Load(); broken != nil {
		return *broken
	}
	return nil
}

// Sync returns once every commit that can be read is on disk.
func (s *Store) Sync(context.Context) error {
	wanted := s.backlog.owed.Load()
	for round := 0; s.journal.synced.Load() < wanted; round++ {
		// The first round may have begun before this call, and its failure be over by now.
		if _, err, _ := s.journal.syncing.Do("", func() (any, error) { return nil, s.syncAll() }); err != nil && round > 0 {
			return err
		}
	}
	return nil
}

func (s *Store) syncAll() error {
	j := &s.journal
	covered := s.backlog.owed.Load()
	if err := j.err(); err != nil {
		return err
	}
	// Even if the backlog is stuck, what SQLite took before that can be read, and so must be on disk.
	stuck := s.flush()
	if err := j.sync(j.file); err != nil {
		j.broken.Store(new(fmt.Errorf("%w: %w", ErrSyncFailed, err)))
		return j.err()
	}
	if stuck == nil {
		j.synced.Store(covered)
	}
	return stuck
}

// Check returns the error that a commit would get now, if the disk has refused an earlier one.
func (s *Store) Check() error {
	if err := s.journal.err(); err != nil {
		return err
	}
	return s.flush()
}
