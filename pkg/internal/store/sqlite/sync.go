package sqlite

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// journal syncs the write-ahead log. SQLite would do that inside each commit, with every other one waiting. Here one
// sync serves all the commits that came before it, and the next are written meanwhile.
type journal struct {
	file            *os.File
	written, synced atomic.Int64

	syncing sync.Mutex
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
	j := &s.journal
	wanted := j.written.Load()
	if j.synced.Load() >= wanted {
		return nil
	}
	j.syncing.Lock()
	defer j.syncing.Unlock()
	if err := j.err(); err != nil || j.synced.Load() >= wanted {
		return err
	}
	covered := j.written.Load()
	if err := syncData(j.file); err != nil {
		j.broken.Store(new(fmt.Errorf("%w, and Turnbook must then be restarted: %w", store.ErrUnwritable, err)))
		return j.err()
	}
	j.synced.Store(covered)
	return nil
}
