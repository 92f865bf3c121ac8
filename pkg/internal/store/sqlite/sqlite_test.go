package sqlite

import (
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

func TestCommitsAreSynced(t *testing.T) {
	path := newPath(t)
	var mode string
	var synchronous int
	require.NoError(t, open(t, path).writer.QueryRowContext(t.Context(), "SELECT * FROM pragma_journal_mode, pragma_synchronous").Scan(&mode, &synchronous))
	assert.Equal(t, []any{"wal", 2}, []any{mode, synchronous})
	assert.FileExists(t, path)
}

func TestANewerFormatIsRefused(t *testing.T) {
	path := newPath(t)
	_, err := open(t, path).writer.ExecContext(t.Context(), "PRAGMA user_version = 2")
	require.NoError(t, err)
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
