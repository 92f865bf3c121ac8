package child

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// ScratchVariable marks a child's processes. Its value is their scratch directory, and a slash.
const ScratchVariable = "TURNBOOK_SCRATCH"

// Scratch hands out a directory for each session, to one user at a time.
type Scratch struct {
	root string
	mu   sync.Mutex
	// taken has a channel for each directory in use, which is closed when that is given back.
	taken map[string]chan struct{}
}

// NewScratch clears what an earlier process of the same owner left. The owner is any text that tells deployments apart.
// Paths stay the same from one process to the next, because agents remember them.
func NewScratch(owner string) *Scratch {
	s := &Scratch{
		root:  filepath.Join(os.TempDir(), "turnbook-"+ids.Digest(fmt.Sprint(os.Getuid()), owner)[:12]),
		taken: map[string]chan struct{}{},
	}
	killLeftovers(s.root)
	_ = removeAll(s.root)
	return s
}

// Dir is a scratch directory.
type Dir struct {
	Path string
	// Remove kills the processes that were started for the directory, deletes it, and lets the next user take it.
	Remove func()
}

// Take makes an empty directory that holds the given folders. It waits while someone else is using that name.
func (s *Scratch) Take(ctx context.Context, name string, folders ...string) (Dir, error) {
	for {
		s.mu.Lock()
		returned, inUse := s.taken[name]
		if !inUse {
			defer s.mu.Unlock()
			return s.make(name, folders)
		}
		s.mu.Unlock()
		select {
		case <-returned:
		case <-ctx.Done():
			return Dir{}, ctx.Err()
		}
	}
}

// make creates a directory. The caller holds s.mu. The root exists only while it has a directory in it, and is
// always made anew, so that we never use one that somebody else created.
func (s *Scratch) make(name string, folders []string) (Dir, error) {
	if len(s.taken) == 0 {
		removeErr := removeAll(s.root)
		mkdirErr := os.Mkdir(s.root, 0o700)
		if err := cmp.Or(removeErr, mkdirErr); err != nil {
			return Dir{}, err
		}
	}
	path := filepath.Join(s.root, name)
	returned := make(chan struct{})
	for _, folder := range folders {
		if err := os.MkdirAll(filepath.Join(path, folder), 0o700); err != nil {
			return Dir{}, err
		}
	}
	s.taken[name] = returned
	return Dir{path, sync.OnceFunc(func() {
		killLeftovers(path)
		if err := removeAll(path); err != nil {
			slog.Warn("a scratch directory could not be removed", "error", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.taken, name)
		if len(s.taken) == 0 {
			_ = os.Remove(s.root)
		}
		close(returned)
	})}, nil
}

// removeAll also removes the folders that a child made read-only, as Go's module cache is.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(path)
}
