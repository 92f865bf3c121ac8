package sqlite

import (
	"context"
	"errors"
	"io"
	"os"
)

// errSnapshotOpen refuses a checkpoint, which would change the file that is being read.
var errSnapshotOpen = errors.New("a backup is being taken; this will be done after it")

// Snapshot returns the database as one file, with every commit made so far. Commits go on meanwhile: they stay in the
// log, which grows until release is called.
func (s *Store) Snapshot(ctx context.Context) (_ *io.SectionReader, release func(), err error) {
	if err := s.Sync(ctx); err != nil {
		return nil, nil, err
	}
	if err := s.flush(); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkpoint(truncateLog); err != nil {
		return nil, nil, err
	}
	if s.file == nil {
		s.file, err = os.Open(s.path)
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := s.file.Stat()
	if err != nil {
		return nil, nil, err
	}
	s.hasSnapshot = true
	return io.NewSectionReader(s.file, 0, info.Size()), s.releaseSnapshot, nil
}

func (s *Store) releaseSnapshot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasSnapshot = false
}
