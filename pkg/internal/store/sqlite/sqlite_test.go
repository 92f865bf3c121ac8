package sqlite

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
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
	s, write := open(t, path), store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}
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

func TestNothingIsAcknowledgedAfterAFailedSync(t *testing.T) {
	s, write := open(t, newPath(t)), store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: "s"}}}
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
	_, err = s.exec("PRAGMA user_version = 2")
	require.NoError(t, errors.Join(err, s.Close()))
	_, err = Open(t.Context(), path)
	assert.ErrorContains(t, err, "upgrade Turnbook")
}

func TestOnlyExpiredItemsAreDropped(t *testing.T) {
	s, now := open(t, newPath(t)), time.Now()
	for sort, expires := range map[string]time.Time{"expired": now, "later": now.Add(time.Minute), "never": {}} {
		require.NoError(t, s.Commit(t.Context(), store.Write{Item: store.Item{Key: store.Key{Partition: "p", Sort: sort}, Expires: expires}}))
	}
	require.NoError(t, s.DropExpired(t.Context(), now))
	left, err := s.Query(t.Context(), store.Range{Partition: "p", From: "a", To: "z", Limit: 9})
	require.NoError(t, err)
	require.Len(t, left, 2)
	assert.Equal(t, "later", left[0].Sort)
}
