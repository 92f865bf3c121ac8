package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Commit applies the writes in one transaction, and returns once that is on disk.
func (s *Store) Commit(ctx context.Context, writes ...store.Write) error {
	if err := s.CommitUnsynced(ctx, writes...); err != nil {
		return err
	}
	return s.Sync(ctx)
}

// CommitUnsynced is Commit without the wait for the disk.
func (s *Store) CommitUnsynced(ctx context.Context, writes ...store.Write) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(store.CheckWrites(writes), ctx.Err(), s.journal.err()); err != nil {
		return err
	}
	if err := s.transact(writes); err != nil {
		return explain(err)
	}
	// The count comes first, so that whoever reads these items and then syncs covers them.
	s.journal.written.Add(1)
	for _, write := range writes {
		if write.Delete || len(write.Data) > maxRecentBytes || !write.Expires.IsZero() {
			s.recent.Remove(write.Key)
		} else {
			s.recent.Add(write.Key, write.Item)
		}
	}
	return nil
}

func (s *Store) transact(writes []store.Write) error {
	if len(writes) == 1 {
		return s.apply(writes[0])
	}
	_, err := s.exec("BEGIN")
	for i := 0; err == nil && i < len(writes); i++ {
		err = s.apply(writes[i])
	}
	if err == nil {
		_, err = s.exec("COMMIT")
	}
	if err != nil {
		_, _ = s.exec("ROLLBACK")
	}
	return err
}

func (s *Store) apply(w store.Write) (err error) {
	const (
		insert  = "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, nullif(?6, ''), nullif(?7, ''), ?8) ON CONFLICT DO "
		content = "SET version = ?3, data = ?4"
		indexed = ", due = ?5, list = nullif(?6, ''), list_order = nullif(?7, ''), expires = ?8"
		guard   = " WHERE partition = ?1 AND sort = ?2 AND version = ?3 - 1"
	)
	values := []any{w.Partition, w.Sort, w.Version, w.Data, seconds(w.Due), w.Listing.List, w.Listing.Order, seconds(w.Expires)}
	var changed int64
	switch before, known := s.recent.Peek(w.Key); {
	case w.Delete:
		_, err = s.exec("DELETE FROM items WHERE partition = ? AND sort = ?", w.Partition, w.Sort)
	case !w.Guarded:
		_, err = s.exec(insert+"UPDATE "+content+indexed, values...)
	case w.Version == 1:
		changed, err = s.exec(insert+"NOTHING", values...)
	// SQLite rewrites an index for any column that is set, even to the value that it has.
	case known && before.Due.Equal(w.Due) && before.Listing == w.Listing && w.Expires.IsZero():
		changed, err = s.exec("UPDATE items "+content+guard, values[:4]...)
	default:
		changed, err = s.exec("UPDATE items "+content+indexed+guard, values...)
	}
	if err == nil && w.Guarded && changed == 0 {
		return store.ErrConflict
	}
	return err
}

func (s *Store) exec(query string, args ...any) (changed int64, _ error) {
	statement, err := s.prepared(query)
	var result sql.Result
	if err == nil {
		result, err = statement.ExecContext(context.Background(), args...)
	}
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func explain(err error) error {
	if failed, ok := errors.AsType[*driver.Error](err); ok && (failed.Code() == codes.SQLITE_FULL || failed.Code() == codes.SQLITE_IOERR_WRITE) {
		return fmt.Errorf("%w: %w", store.ErrUnwritable, err)
	}
	return err
}

// DropExpired does what DynamoDB's time to live does by itself.
func (s *Store) DropExpired(_ context.Context, now time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.exec("DELETE FROM items WHERE expires <= ?", now.Unix())
	return explain(err)
}

func seconds(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.Unix()
}
