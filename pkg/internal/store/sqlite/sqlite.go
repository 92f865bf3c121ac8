// Package sqlite is the embedded server's store.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	schemaVersion = 1
	// These bound the cache of recent items to 32 MiB, and about a fifth of that is usual. It has room for the head of
	// each running turn, which a heartbeat reads every second.
	recentItems    = 8192
	maxRecentBytes = 4 << 10
)

const schema = `
CREATE TABLE IF NOT EXISTS items (
	partition  TEXT NOT NULL,
	sort       TEXT NOT NULL,
	version    INTEGER NOT NULL,
	data       BLOB,
	due        INTEGER,
	list       TEXT,
	list_order TEXT,
	expires    INTEGER,
	PRIMARY KEY (partition, sort)
) STRICT;
CREATE INDEX IF NOT EXISTS items_due ON items (due, partition, sort) WHERE due IS NOT NULL;
CREATE INDEX IF NOT EXISTS items_list ON items (list, list_order) WHERE list IS NOT NULL;
CREATE INDEX IF NOT EXISTS items_expires ON items (expires) WHERE expires IS NOT NULL;`

// Store keeps items in one SQLite file, which it locks for itself.
type Store struct {
	backlog backlog
	journal journal
	// recent caches the latest writes to SQLite. An item that is known to be missing is cached as a delete. The cache
	// changes only under mu.
	recent *lru.Cache[store.Key, store.Write]

	// With one connection, SQLite needs no file locks and keeps its pages cached. mu guards that connection, and is not
	// held while the log is synced.
	mu            sync.Mutex
	db            *sql.DB
	conn          *sql.Conn
	statements    map[string]*sql.Stmt
	path, logPath string
	// file is for snapshots. It stays open, since closing it would drop SQLite's lock on the database.
	file        *os.File
	hasSnapshot bool
	// loggedBytes estimates how much the log has grown since the last checkpoint.
	loggedBytes int
}

// Open opens the database at path, creating it if need be.
func Open(ctx context.Context, path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &Store{backlog: backlog{writes: map[string]map[string]pendingWrite{}}, statements: map[string]*sql.Stmt{}}
	s.path = path
	s.logPath = path + "-wal"
	s.journal.sync = syncData
	s.recent, _ = lru.New[store.Key, store.Write](recentItems)
	s.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String())
	if err != nil {
		return nil, err
	}
	s.conn, err = s.db.Conn(context.WithoutCancel(ctx))
	if err == nil {
		err = s.migrate(ctx)
	}
	if err == nil {
		s.journal.file, err = os.OpenFile(s.logPath, os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, explain(err)), s.Close())
	}
	return s, nil
}

// settings apply to one connection. The page size and auto_vacuum take effect only in a new file, or after a VACUUM.
// Pages are small because each commit puts several in the log, whole. Without fullfsync, macOS leaves a sync's bytes
// in the drive's cache.
const settings = `
PRAGMA page_size = 2048;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA secure_delete = ON;
PRAGMA fullfsync = ON;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 0;
PRAGMA max_page_count = %d;`

func (s *Store) migrate(ctx context.Context) error {
	var found int
	if _, err := s.conn.ExecContext(ctx, "PRAGMA locking_mode = EXCLUSIVE"); err != nil {
		return err
	}
	if err := s.conn.QueryRowContext(ctx, "PRAGMA user_version").Scan(&found); err != nil {
		return err
	}
	if found > schemaVersion {
		return fmt.Errorf("it has format %d, and this version reads up to %d; upgrade Turnbook", found, schemaVersion)
	}
	if _, err := s.conn.ExecContext(ctx, fmt.Sprintf(settings, maxPages)); err != nil {
		return err
	}
	if err := s.rebuildOnce(ctx); err != nil {
		return err
	}
	// After a failed sync, part of the log may be in the system's cache and not on the disk. Commits that followed
	// such a hole would be lost in a power cut, so every start begins a new log.
	if err := s.checkpoint(truncateLog); err != nil {
		return err
	}
	// SQLite syncs this one commit itself, which also puts the log's name on disk. From then on, Sync does the syncing.
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(`BEGIN; %s PRAGMA user_version = %d; COMMIT;
		PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;`, schema, schemaVersion))
	return err
}

// Close closes the database.
func (s *Store) Close() error {
	err := s.flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journal.file != nil {
		// SQLite checkpoints as it closes. A full disk, which fails this, does not make closing fail.
		_ = s.scrubLoggedPages()
	}
	for _, statement := range s.statements {
		err = errors.Join(err, statement.Close())
	}
	if s.journal.file != nil {
		err = errors.Join(err, s.journal.file.Close())
	}
	if s.conn != nil {
		err = errors.Join(err, s.conn.Close())
	}
	err = errors.Join(err, s.db.Close())
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// prepared returns the cached statement for a query. It needs s.mu held. Statements run with a context that cannot be
// cancelled, because one that can costs a goroutine for each.
func (s *Store) prepared(query string) (statement *sql.Stmt, err error) {
	statement = s.statements[query]
	if statement == nil {
		statement, err = s.conn.PrepareContext(context.Background(), query)
		if err == nil {
			s.statements[query] = statement
		}
	}
	return statement, err
}
