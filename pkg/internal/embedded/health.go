package embedded

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
)

// probeBytes is about what a few turns write.
const probeBytes = 64 << 10

// checkStorage says why the data directory takes no writes. Anyone may ask, so the error names no path.
func (s *Server) checkStorage() error {
	err := s.store.Check()
	if errors.Is(err, sqlite.ErrSyncFailed) {
		return sqlite.ErrSyncFailed
	}
	if err != nil || s.probeDisk() != nil {
		return store.ErrUnwritable
	}
	return nil
}

// probeDisk finds a full disk before a turn does.
func (s *Server) probeDisk() error {
	_, err, _ := s.probing.Do("", func() (any, error) {
		path := filepath.Join(s.dataDir, "probe")
		err := os.WriteFile(path, make([]byte, probeBytes), 0o600)
		return nil, errors.Join(err, os.Remove(path))
	})
	return err
}
