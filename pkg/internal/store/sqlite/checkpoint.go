package sqlite

import (
	"context"
	"fmt"
)

const (
	// checkpointBytes is about how large the log gets before it is moved into the database file.
	checkpointBytes = 16 << 20
	// loggedPerWrite is what a write adds to the log besides its data: the pages of the table and its indexes.
	loggedPerWrite = 4 << 10
)

// The modes of a checkpoint. Syncing a log that keeps its size is quicker than syncing one that grows.
const (
	reuseLog    = "PASSIVE"
	truncateLog = "TRUNCATE"
)

// checkpoint moves the log into the database file, and syncs that. It needs s.mu held.
// SQLite's automatic checkpoints are off, because every page must be scrubbed before it leaves the log.
func (s *Store) checkpoint(mode string) error {
	if s.hasSnapshot {
		return errSnapshotOpen
	}
	s.loggedBytes = 0
	if err := s.scrubLoggedPages(); err != nil {
		return explain(err)
	}
	var busy bool
	var frames, moved int
	row := s.conn.QueryRowContext(context.Background(), "PRAGMA wal_checkpoint("+mode+")")
	if err := row.Scan(&busy, &frames, &moved); err != nil {
		return explain(err)
	}
	// SQLite reports a checkpoint that it could not finish in the row, and not as an error.
	if busy || moved != frames {
		return fmt.Errorf("only %d of the log's %d pages were moved to the database", moved, frames)
	}
	return nil
}

// checkpointIfDue counts a transaction's writes, and checkpoints if the log has grown large. It needs s.mu held.
func (s *Store) checkpointIfDue(writes []pendingWrite) {
	for _, write := range writes {
		s.loggedBytes += len(write.Data) + loggedPerWrite
	}
	if s.loggedBytes >= checkpointBytes {
		// A failure loses nothing: the log grows until the next one.
		_ = s.checkpoint(reuseLog)
	}
}
