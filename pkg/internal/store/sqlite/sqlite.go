// Package sqlite is the embedded server's store.
package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	schemaVersion = 1
	// These bound the cache of recent items to 16 MiB.
	recentItems    = 4096
	maxRecentBytes = 4 << 10
	duePageSize    = 500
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
	journal journal
	// recent has items as they were last written.
	recent *lru.Cache[store.Key, store.Item]

	// With one connection, SQLite needs no file locks and keeps its pages cached. Nothing holds it while the log is synced.
	mu         sync.Mutex
	db         *sql.DB
	conn       *sql.Conn
	statements map[string]*sql.Stmt
}

// Open opens the database at path, creating it if need be.
func Open(ctx context.Context, path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &Store{statements: map[string]*sql.Stmt{}}
	s.recent, _ = lru.New[store.Key, store.Item](recentItems)
	if s.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()); err != nil {
		return nil, err
	}
	if s.conn, err = s.db.Conn(context.WithoutCancel(ctx)); err == nil {
		err = s.migrate(ctx)
	}
	if err == nil {
		s.journal.file, err = os.OpenFile(path+"-wal", os.O_WRONLY, 0)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, explain(err)), s.Close())
	}
	return s, nil
}

// migrate makes one commit with SQLite's own sync, which also puts the log's name on disk. From then on, Sync does that.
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
	_, err := s.conn.ExecContext(ctx, fmt.Sprintf(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN; %s PRAGMA user_version = %d; COMMIT;
		PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000; PRAGMA cache_size = -16000; PRAGMA temp_store = MEMORY;`, schema, schemaVersion))
	return err
}

// Close closes the database.
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, statement := range s.statements {
		err = errors.Join(err, statement.Close())
	}
	if s.journal.file != nil {
		err = errors.Join(err, s.journal.file.Close())
	}
	if s.conn != nil {
		err = errors.Join(err, s.conn.Close())
	}
	return errors.Join(err, s.db.Close())
}

// prepared needs s.mu held. Statements run without a context, which would cost each a goroutine.
func (s *Store) prepared(query string) (statement *sql.Stmt, err error) {
	if statement = s.statements[query]; statement == nil {
		if statement, err = s.conn.PrepareContext(context.Background(), query); err == nil {
			s.statements[query] = statement
		}
	}
	return statement, err
}

// Get reads one item.
func (s *Store) Get(ctx context.Context, key store.Key) (store.Record, error) {
	if item, known := s.recent.Get(key); known {
		return store.Record{Key: key, Version: item.Version, Data: item.Data}, ctx.Err()
	}
	found, err := selectAll(ctx, s, func(r *store.Record) []any { return []any{&r.Version, &r.Data} },
		"SELECT version, data FROM items WHERE partition = ? AND sort = ?", key.Partition, key.Sort)
	if len(found) == 0 {
		return store.Record{}, cmp.Or(err, store.ErrNotFound)
	}
	found[0].Key = key
	return found[0], err
}

// Query reads a range of one partition.
func (s *Store) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	return selectAll(ctx, s, func(r *store.Record) []any { return []any{&r.Partition, &r.Sort, &r.Version, &r.Data} },
		"SELECT partition, sort, version, data FROM items WHERE partition = ? AND sort BETWEEN ? AND ? ORDER BY sort "+
			direction(r.Descending)+" LIMIT ? + 0", r.Partition, r.From, r.To, r.Limit)
}

// List reads a page of a list.
func (s *Store) List(ctx context.Context, page store.Page) ([]store.Entry, error) {
	beyond := "list_order > ?"
	if page.Descending && page.After != "" {
		beyond = "list_order < ?"
	}
	return selectAll(ctx, s, func(e *store.Entry) []any { return []any{&e.Partition, &e.Sort, &e.Order} },
		"SELECT partition, sort, list_order FROM items WHERE list = ? AND "+beyond+" ORDER BY list_order "+
			direction(page.Descending)+" LIMIT ? + 0", page.List, page.After, page.Limit)
}

// Due yields what is due, oldest first.
func (s *Store) Due(ctx context.Context, by time.Time) iter.Seq2[store.Key, error] {
	type dueItem struct {
		store.Key
		due int64
	}
	return func(yield func(store.Key, error) bool) {
		var last dueItem
		for {
			page, err := selectAll(ctx, s, func(d *dueItem) []any { return []any{&d.due, &d.Partition, &d.Sort} },
				`SELECT due, partition, sort FROM items WHERE due <= ? AND (due, partition, sort) > (?, ?, ?)
				 ORDER BY due, partition, sort LIMIT ? + 0`, by.Unix(), last.due, last.Partition, last.Sort, duePageSize)
			if err != nil {
				yield(store.Key{}, err)
				return
			}
			for _, last = range page {
				if !yield(last.Key, nil) {
					return
				}
			}
			if len(page) < duePageSize {
				return
			}
		}
	}
}

func direction(descending bool) string {
	if descending {
		return "DESC"
	}
	return "ASC"
}

// selectAll is given limits as ? + 0, since SQLite compiles a statement anew whenever a bare one is bound.
func selectAll[T any](ctx context.Context, s *Store, columns func(*T) []any, query string, args ...any) ([]T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	statement, err := s.prepared(query)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	rows, err := statement.QueryContext(context.Background(), args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var all []T
	for rows.Next() {
		var row T
		if err := rows.Scan(columns(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
