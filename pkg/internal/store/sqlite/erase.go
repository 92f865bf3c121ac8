package sqlite

import (
	"context"
	"log/slog"
)

// EraseDeleted leaves no copy of a deleted item in the files, and gives the space back.
// secure_delete has already put zeros in their place, but the log still has the pages as they were before.
func (s *Store) EraseDeleted(ctx context.Context) error {
	if err := s.Sync(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.conn.ExecContext(context.Background(), "PRAGMA incremental_vacuum"); err != nil {
		return explain(err)
	}
	return s.checkpoint(truncateLog)
}

// rebuildOnce rewrites a file made by an older version of Turnbook, which did not erase deleted data or free its space.
func (s *Store) rebuildOnce(ctx context.Context) error {
	var autoVacuum int
	if err := s.conn.QueryRowContext(ctx, "PRAGMA auto_vacuum").Scan(&autoVacuum); err != nil || autoVacuum != 0 {
		return err
	}
	// The file is still usable if this fails, and the next start tries again.
	if _, err := s.conn.ExecContext(ctx, "VACUUM"); err != nil {
		slog.WarnContext(ctx, "the database was not rewritten, so it may still hold sessions that were purged earlier; "+
			"free twice its size on the disk, and restart", "error", err)
	}
	return nil
}
