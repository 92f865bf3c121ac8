package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

func (s *Store) transact(writes []pendingWrite) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.inTransaction(func() error {
		for _, write := range writes {
			if err := s.apply(write.Write); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, write := range writes {
		if len(write.Data) > maxRecentBytes || !write.Expires.IsZero() {
			s.recent.Remove(write.Key)
		} else {
			s.recent.Add(write.Key, write.Write)
		}
	}
	s.checkpointIfDue(writes)
	return nil
}

func (s *Store) inTransaction(do func() error) error {
	err := s.exec("BEGIN")
	if err == nil {
		err = do()
	}
	if err == nil {
		err = s.exec("COMMIT")
	}
	if err != nil {
		_ = s.exec("ROLLBACK")
	}
	return err
}

func (s *Store) apply(w store.Write) error {
	const updateData = "UPDATE items SET version = ?3, data = ?4 WHERE partition = ?1 AND sort = ?2"
	const upsert = `INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, nullif(?6, ''), nullif(?7, ''), ?8) ON CONFLICT DO UPDATE
		SET version = ?3, data = ?4, due = ?5, list = nullif(?6, ''), list_order = nullif(?7, ''), expires = ?8`
	switch before, known := s.recent.Peek(w.Key); {
	case w.Delete:
		return s.exec("DELETE FROM items WHERE partition = ? AND sort = ?", w.Partition, w.Sort)
	// SQLite rewrites an index for any column that is set, even to the value that it has.
	case known && !before.Delete && before.Due.Equal(w.Due) && before.Listing == w.Listing && w.Expires.IsZero():
		return s.exec(updateData, w.Partition, w.Sort, w.Version, w.Data)
	default:
		return s.exec(
			upsert,
			w.Partition,
			w.Sort,
			w.Version,
			w.Data,
			seconds(w.Due),
			w.Listing.List,
			w.Listing.Order,
			seconds(w.Expires),
		)
	}
}

func (s *Store) exec(query string, args ...any) error {
	statement, err := s.prepared(query)
	if err == nil {
		_, err = statement.ExecContext(context.Background(), args...)
	}
	return err
}

// explain wraps the errors of a full or failing disk in store.ErrUnwritable.
func explain(err error) error {
	failed, ok := errors.AsType[*driver.Error](err)
	if ok && (failed.Code() == codes.SQLITE_FULL || failed.Code() == codes.SQLITE_IOERR_WRITE) {
		return fmt.Errorf("%w: %w", store.ErrUnwritable, err)
	}
	return err
}

// DropExpired deletes the items that have expired. On AWS, DynamoDB's time to live does this.
func (s *Store) DropExpired(_ context.Context, now time.Time) error {
	if err := s.flush(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return explain(s.exec("DELETE FROM items WHERE expires <= ?", now.Unix()))
}

func seconds(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.Unix()
}
