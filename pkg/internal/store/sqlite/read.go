package sqlite

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

const duePageSize = 500

// Get reads one item.
func (s *Store) Get(ctx context.Context, key store.Key) (store.Record, error) {
	writes, err := s.pendingIn(store.Range{Partition: key.Partition, From: key.Sort, To: key.Sort})
	var last store.Write
	if len(writes) > 0 {
		last = writes[0]
	} else if err == nil {
		last, err = s.stored(key)
	}
	err = cmp.Or(err, ctx.Err())
	if err != nil || last.Delete {
		return store.Record{}, cmp.Or(err, store.ErrNotFound)
	}
	return recordOf(last), nil
}

func recordOf(write store.Write) store.Record {
	return store.Record{Key: write.Key, Version: write.Version, Data: write.Data}
}

// stored returns an item as SQLite has it, ignoring the backlog. A missing item is returned as a delete.
func (s *Store) stored(key store.Key) (store.Write, error) {
	if last, known := s.recent.Get(key); known {
		return last, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := scan(s, func(w *store.Write) []any { return []any{&w.Version, &w.Data} },
		"SELECT version, data FROM items WHERE partition = ? AND sort = ?", key.Partition, key.Sort)
	if err != nil {
		return store.Write{}, err
	}
	if len(found) == 0 {
		found = []store.Write{{Delete: true}}
		s.recent.Add(key, found[0])
	}
	found[0].Key = key
	return found[0], nil
}

// Query reads a range of one partition. It looks at the backlog first, so that a flush meanwhile hides nothing.
func (s *Store) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	writes, err := s.pendingIn(r)
	if err != nil {
		return nil, err
	}
	records, err := selectAll(
		ctx,
		s,
		func(r *store.Record) []any { return []any{&r.Partition, &r.Sort, &r.Version, &r.Data} },
		"SELECT partition, sort, version, data FROM items WHERE partition = ? AND sort BETWEEN ? AND ? ORDER BY sort "+
			direction(r.Descending)+" LIMIT ? + 0",
		r.Partition,
		r.From,
		r.To,
		r.Limit+len(writes),
	)
	if err != nil || len(writes) == 0 {
		return records, err
	}
	for _, write := range writes {
		records = slices.DeleteFunc(records, func(old store.Record) bool { return old.Sort == write.Sort })
		if !write.Delete {
			records = append(records, recordOf(write))
		}
	}
	slices.SortFunc(records, func(a, b store.Record) int { return strings.Compare(a.Sort, b.Sort) })
	if r.Descending {
		slices.Reverse(records)
	}
	return records[:min(len(records), r.Limit)], nil
}

// List reads a page of a list. Like Due, it misses recent commits only while flushes are failing.
func (s *Store) List(ctx context.Context, page store.Page) ([]store.Entry, error) {
	_ = s.flush()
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
		_ = s.flush()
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

// selectAll runs a query and returns its rows. Callers write a limit as "? + 0", because SQLite compiles a statement
// again each time that a bare "?" limit is bound.
func selectAll[T any](ctx context.Context, s *Store, columns func(*T) []any, query string, args ...any) ([]T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return scan(s, columns, query, args...)
}

// scan is selectAll for a caller that already holds s.mu.
func scan[T any](s *Store, columns func(*T) []any, query string, args ...any) ([]T, error) {
	statement, err := s.prepared(query)
	if err != nil {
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
