// Package sqlite is the embedded server's store.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // Registers the driver.

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	schemaVersion = 1
	maxReaders    = 8
	duePageSize   = 500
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

// Store keeps items in one SQLite file. A commit is on disk when it returns.
type Store struct {
	// SQLite takes one writer at a time, so writers queue for one connection instead of polling for the lock.
	writer, readers *sql.DB
}

// Open opens the database at path, creating it if need be.
func Open(ctx context.Context, path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	source := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: url.Values{
		"_pragma": {"busy_timeout(10000)", "journal_mode(WAL)", "synchronous(FULL)"},
		"_txlock": {"immediate"},
	}.Encode()}
	s := &Store{}
	if s.writer, err = sql.Open("sqlite", source.String()); err != nil {
		return nil, err
	}
	if s.readers, err = sql.Open("sqlite", source.String()); err != nil {
		return nil, errors.Join(err, s.writer.Close())
	}
	s.writer.SetMaxOpenConns(1)
	s.readers.SetMaxOpenConns(maxReaders)
	s.readers.SetMaxIdleConns(maxReaders)
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) migrate(ctx context.Context) error {
	var found int
	if err := s.writer.QueryRowContext(ctx, "PRAGMA user_version").Scan(&found); err != nil {
		return err
	}
	if found > schemaVersion {
		return fmt.Errorf("it has format %d, and this version reads up to %d; upgrade Turnbook", found, schemaVersion)
	}
	_, err := s.writer.ExecContext(ctx, fmt.Sprintf("%s PRAGMA user_version = %d;", schema, schemaVersion))
	return err
}

// Close closes the database.
func (s *Store) Close() error { return errors.Join(s.readers.Close(), s.writer.Close()) }

// Get reads one item.
func (s *Store) Get(ctx context.Context, key store.Key) (store.Record, error) {
	record := store.Record{Key: key}
	err := s.readers.QueryRowContext(ctx, "SELECT version, data FROM items WHERE partition = ? AND sort = ?",
		key.Partition, key.Sort).Scan(&record.Version, &record.Data)
	if errors.Is(err, sql.ErrNoRows) {
		err = store.ErrNotFound
	}
	return record, err
}

// Query reads a range of one partition.
func (s *Store) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	return selectAll(ctx, s.readers, func(r *store.Record) []any { return []any{&r.Partition, &r.Sort, &r.Version, &r.Data} },
		"SELECT partition, sort, version, data FROM items WHERE partition = ? AND sort BETWEEN ? AND ? ORDER BY sort "+
			direction(r.Descending)+" LIMIT ?", r.Partition, r.From, r.To, r.Limit)
}

// List reads a page of a list.
func (s *Store) List(ctx context.Context, page store.Page) ([]store.Entry, error) {
	beyond := "list_order > ?"
	if page.Descending && page.After != "" {
		beyond = "list_order < ?"
	}
	return selectAll(ctx, s.readers, func(e *store.Entry) []any { return []any{&e.Partition, &e.Sort, &e.Order} },
		"SELECT partition, sort, list_order FROM items WHERE list = ? AND "+beyond+" ORDER BY list_order "+
			direction(page.Descending)+" LIMIT ?", page.List, page.After, page.Limit)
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
			page, err := selectAll(ctx, s.readers, func(d *dueItem) []any { return []any{&d.due, &d.Partition, &d.Sort} },
				`SELECT due, partition, sort FROM items WHERE due <= ? AND (due, partition, sort) > (?, ?, ?)
				 ORDER BY due, partition, sort LIMIT ?`, by.Unix(), last.due, last.Partition, last.Sort, duePageSize)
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

// Commit applies the writes in one transaction.
func (s *Store) Commit(ctx context.Context, writes ...store.Write) error {
	if err := store.CheckWrites(writes); err != nil {
		return err
	}
	tx, err := s.writer.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, write := range writes {
		if err := apply(ctx, tx, write); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func apply(ctx context.Context, tx *sql.Tx, w store.Write) error {
	if w.Delete {
		_, err := tx.ExecContext(ctx, "DELETE FROM items WHERE partition = ? AND sort = ?", w.Partition, w.Sort)
		return err
	}
	if w.Guarded {
		var stored int64
		err := tx.QueryRowContext(ctx, "SELECT coalesce(max(version), 0) FROM items WHERE partition = ? AND sort = ?",
			w.Partition, w.Sort).Scan(&stored)
		if err != nil {
			return err
		}
		if stored != w.Version-1 {
			return store.ErrConflict
		}
	}
	_, err := tx.ExecContext(ctx, "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?)",
		w.Partition, w.Sort, w.Version, w.Data, seconds(w.Due), w.Listing.List, w.Listing.Order, seconds(w.Expires))
	return err
}

// DropExpired does what DynamoDB's time to live does by itself.
func (s *Store) DropExpired(ctx context.Context, now time.Time) error {
	_, err := s.writer.ExecContext(ctx, "DELETE FROM items WHERE expires <= ?", now.Unix())
	return err
}

func seconds(t time.Time) sql.NullInt64 { return sql.NullInt64{Int64: t.Unix(), Valid: !t.IsZero()} }

func direction(descending bool) string {
	if descending {
		return "DESC"
	}
	return "ASC"
}

func selectAll[T any](ctx context.Context, db *sql.DB, columns func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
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
