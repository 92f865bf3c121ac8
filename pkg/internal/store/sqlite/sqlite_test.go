package sqlite

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/storetest"
)

func open(t *testing.T, path string) *Store {
	s, err := Open(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "odd ?#%20 name.db") }

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, newPath(t)) })
	storetest.RunBlobs(t, files.Dir(filepath.Join(t.TempDir(), "blobs")))
}

func TestACommitIsSyncedWithTheUnsyncedOnesBeforeIt(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	write := store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}
	require.NoError(t, s.CommitUnsynced(t.Context(), write))
	assert.Zero(t, s.journal.synced.Load())
	require.NoError(t, s.Commit(t.Context(), write))
	assert.EqualValues(t, 2, s.journal.synced.Load())

	synced, err := s.journal.file.Stat()
	require.NoError(t, err)
	log, err := os.Stat(path + "-wal")
	require.NoError(t, err)
	assert.True(t, os.SameFile(synced, log))
}

func TestReadsAreTheSameWhateverIsStillInTheBacklog(t *testing.T) {
	s := open(t, newPath(t))
	dice := rand.New(rand.NewPCG(1, 2))
	model := map[string]store.Record{}
	sort := func() string { return string(rune('a' + dice.IntN(8))) }
	for step := range 3000 {
		key := store.Key{Partition: "p", Sort: sort()}
		write := store.Write{
			Item: store.Item{Key: key, Data: fmt.Append(nil, step), Version: model[key.Sort].Version + 1 + dice.Int64N(2)},
		}
		write.Delete = dice.IntN(3) == 0
		write.Guarded = !write.Delete && dice.IntN(2) == 0
		if err := s.CommitUnsynced(t.Context(), write); write.Guarded && write.Version != model[key.Sort].Version+1 {
			require.ErrorIs(t, err, store.ErrConflict)
		} else if model[key.Sort] = recordOf(write); assert.NoError(t, err) && write.Delete {
			delete(model, key.Sort)
		}
		if dice.IntN(6) == 0 {
			require.NoError(t, s.flush())
		}

		key.Sort = sort()
		record, err := s.Get(t.Context(), key)
		require.Equal(t, model[key.Sort], record)
		require.Equal(t, record.Data == nil, errors.Is(err, store.ErrNotFound))
		r := store.Range{Partition: "p", From: sort(), To: sort(), Limit: 1 + dice.IntN(5), Descending: dice.IntN(2) == 0}
		want := []store.Record{}
		for _, sort := range slices.Sorted(maps.Keys(model)) {
			if sort >= r.From && sort <= r.To {
				want = append(want, model[sort])
			}
		}
		if r.Descending {
			slices.Reverse(want)
		}
		records, err := s.Query(t.Context(), r)
		require.NoError(t, err)
		require.Equal(t, want[:min(len(want), r.Limit)], append([]store.Record{}, records...))
	}
}

func TestACommitThatNobodySyncsSoonOutlivesTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		left := filepath.Join(t.TempDir(), "left")
		write := store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}
		require.NoError(t, open(t, path).CommitUnsynced(t.Context(), write))
		time.Sleep(flushWithin)
		synctest.Wait()
		require.NoError(t, os.CopyFS(left, os.DirFS(filepath.Dir(path))))
		_, err := open(t, filepath.Join(left, filepath.Base(path))).Get(t.Context(), write.Key)
		assert.NoError(t, err)
	})
}

func TestCommitsThatFindNoRoomAreHiddenUntilThereIsSome(t *testing.T) {
	s := open(t, newPath(t))
	put := func(sort string) store.Write {
		return store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: sort}, Data: make([]byte, 10_000)}}
	}
	read := func(sort string) error {
		_, err := s.Get(t.Context(), put(sort).Key)
		return err
	}
	require.NoError(t, errors.Join(s.Commit(t.Context(), put("stored")), s.exec("PRAGMA max_page_count = 1")))
	require.ErrorIs(t, s.Commit(t.Context(), put("held")), store.ErrUnwritable)
	assert.ErrorIs(t, s.CommitUnsynced(t.Context(), put("refused")), store.ErrUnwritable)
	assert.ErrorIs(t, read("held"), store.ErrUnwritable)
	assert.NoError(t, read("stored"))

	require.NoError(t, s.exec("PRAGMA max_page_count = 1000"))
	time.Sleep(retryAfter)
	assert.NoError(t, errors.Join(read("held"), s.Sync(t.Context())))
	assert.ErrorIs(t, read("refused"), store.ErrNotFound)
}

func TestAStuckBacklogDoesNotKeepEarlierCommitsFromBeingSynced(t *testing.T) {
	s := open(t, newPath(t))
	require.NoError(t, s.exec("PRAGMA max_page_count = 1"))
	require.NoError(
		t,
		s.CommitUnsynced(
			t.Context(),
			store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}, Data: make([]byte, 10_000)}},
		),
	)
	log := s.journal.file
	s.journal.file = nil
	assert.ErrorContains(t, s.Sync(t.Context()), "restarted", "the log was not synced")
	s.journal.file = log
	require.NoError(t, s.exec("PRAGMA max_page_count = 1000"))
	time.Sleep(retryAfter)
}

func TestACommitDoesNotFailWithASyncThatBeganBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newPath(t))
		s.journal.syncing.DoChan("", func() (any, error) {
			time.Sleep(time.Millisecond)
			return nil, &store.BacklogError{Cause: store.ErrUnwritable}
		})
		require.NoError(t, s.Commit(t.Context(), store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}))
		assert.EqualValues(t, 1, s.journal.synced.Load())
	})
}

func TestNothingIsAcknowledgedAfterAFailedSync(t *testing.T) {
	s := open(t, newPath(t))
	write := store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}
	log := s.journal.file
	s.journal.file = nil
	require.ErrorIs(t, s.Commit(t.Context(), write), store.ErrUnwritable)
	s.journal.file = log
	assert.ErrorIs(t, s.Sync(t.Context()), store.ErrUnwritable)
	assert.ErrorIs(t, s.CommitUnsynced(t.Context(), write), store.ErrUnwritable)
}

func TestANewerFormatIsRefused(t *testing.T) {
	path := newPath(t)
	s, err := Open(t.Context(), path)
	require.NoError(t, err)
	err = s.exec("PRAGMA user_version = 2")
	require.NoError(t, errors.Join(err, s.Close()))
	_, err = Open(t.Context(), path)
	assert.ErrorContains(t, err, "upgrade Turnbook")
}

func TestOnlyExpiredItemsAreDropped(t *testing.T) {
	s := open(t, newPath(t))
	now := time.Now()
	for sort, expires := range map[string]time.Time{"expired": now, "later": now.Add(time.Minute), "never": {}} {
		require.NoError(
			t,
			s.Commit(t.Context(), store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: sort}, Expires: expires}}),
		)
	}
	require.NoError(t, s.DropExpired(t.Context(), now))
	left, err := s.Query(t.Context(), store.Range{Partition: "p", From: "a", To: "z", Limit: 9})
	require.NoError(t, err)
	require.Len(t, left, 2)
	assert.Equal(t, "later", left[0].Sort)
}
