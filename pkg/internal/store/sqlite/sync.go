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

// journal syncs the write-ahead log to disk. SQLite would do that inside each commit, while all others wait. Here one
// sync covers all earlier commits, and new commits collect for the next sync meanwhile.
type journal struct {
	file *os.File
	// sync puts the file on disk. Tests replace it with a disk that can fail.
	sync func(*os.File) error
	// synced is the last commit that is on disk.
	synced  atomic.Int64
	syncing singleflight.Group
	// failure is the error of a failed sync. It stays until the store is opened again, because the system may have
	// dropped the data that it could not write.
	failure atomic.Pointer[error]
}

func (j *journal) err() error {
	if failure := j.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Sync returns once every commit that can be read is on disk.
func (s *Store) Sync(context.Context) error {
	wanted := s.backlog.mustSync.Load()
	for round := 0; s.journal.synced.Load() < wanted; round++ {
		// The first round may join a sync that began before this call, so its error may be out of date.
		_, err, _ := s.journal.syncing.Do("", func() (any, error) { return nil, s.syncAll() })
		if err != nil && round > 0 {
			return err
		}
	}
	return nil
}

func (s *Store) syncAll() error {
	j := &s.journal
	covered := s.backlog.mustSync.Load()
	if err := j.err(); err != nil {
		return err
	}
	// Sync even if the flush fails: what SQLite took earlier can be read, and so must be on disk.
	flushErr := s.flush()
	if err := j.sync(j.file); err != nil {
		j.failure.Store(new(fmt.Errorf("%w: %w", ErrSyncFailed, err)))
		return j.err()
	}
	if flushErr == nil {
		j.synced.Store(covered)
	}
	return flushErr
}

// Check returns the error that a commit would get now, if the disk has refused an earlier one.
func (s *Store) Check() error {
	if err := s.journal.err(); err != nil {
		return err
	}
	return s.flush()
}
