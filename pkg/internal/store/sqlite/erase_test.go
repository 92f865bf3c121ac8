package sqlite

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

func contentOf(t *testing.T, path string) []byte {
	database, databaseErr := os.ReadFile(path)
	log, logErr := os.ReadFile(path + "-wal")
	require.NoError(t, errors.Join(databaseErr, logErr))
	return append(database, log...)
}

// Items grow, shrink and go in any order, which makes SQLite move them within pages and between them.
func TestNothingThatWasErasedCanBeReadFromTheFiles(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	dice := rand.New(rand.NewPCG(1, 2))
	kept := map[string]bool{}
	marker := regexp.MustCompile(`<item(\d+)>`)
	for round := range 8 {
		for range 1500 {
			name := fmt.Sprint(round*400 + dice.IntN(400))
			write := item(name)
			write.Data = []byte(strings.Repeat("<item"+name+">", 1+dice.IntN(1+dice.IntN(300))))
			kept[name] = true
			require.NoError(t, errors.Join(s.CommitUnsynced(t.Context(), write), s.flush()))
		}
		if round%2 == 0 {
			require.NoError(t, s.checkpoint(reuseLog))
		}
		for n := range (round + 1) * 400 {
			if dice.IntN(3) == 0 {
				delete(kept, fmt.Sprint(n))
				require.NoError(t, s.CommitUnsynced(t.Context(), store.Write{Item: item(n).Item, Delete: true}))
			}
		}

		require.NoError(t, s.EraseDeleted(t.Context()))

		readable := map[string]bool{}
		for _, match := range marker.FindAllSubmatch(contentOf(t, path), -1) {
			readable[string(match[1])] = true
			require.True(t, kept[string(match[1])], "round %d left %s", round, match[0])
		}
		assert.Greater(t, len(readable), len(kept)*9/10)
	}
	var verdict string
	require.NoError(t, s.conn.QueryRowContext(t.Context(), "PRAGMA integrity_check").Scan(&verdict))
	assert.Equal(t, "ok", verdict)
}

func TestTheLogDoesNotGrowWithoutEnd(t *testing.T) {
	s := open(t, newPath(t))
	write := item("rewritten")
	for n := range 200 {
		write.Data = bytes.Repeat([]byte{byte(n)}, 200_000)
		require.NoError(t, errors.Join(s.CommitUnsynced(t.Context(), write), s.flush()))
	}
	log, err := os.Stat(s.logPath)
	require.NoError(t, err)
	assert.Less(t, log.Size(), int64(checkpointBytes*3/2))
}

func TestErasingGivesSpaceBack(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	for _, deletes := range []bool{false, true} {
		for n := range 100 {
			write := item(n)
			write.Data = make([]byte, 20_000)
			write.Delete = deletes
			require.NoError(t, s.Commit(t.Context(), write))
		}
	}
	require.NoError(t, s.EraseDeleted(t.Context()))
	assert.Less(t, len(contentOf(t, path)), 100_000)
}

// olderDatabase has one item, and once had another that said "private".
func olderDatabase(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "old.db")
	old, err := sql.Open("sqlite", path)
	require.NoError(t, err)
	_, err = old.ExecContext(t.Context(), "PRAGMA journal_mode = WAL;"+schema+`PRAGMA user_version = 1;
		INSERT INTO items (partition, sort, version, data) VALUES ('p', 'kept', 1, zeroblob(1000000)), ('p', 'gone', 1, ?);
		DELETE FROM items WHERE sort = 'gone'`, []byte(strings.Repeat("private", 5000)))
	require.NoError(t, errors.Join(err, old.Close()))
	return path
}

func TestWhatAnOlderVersionDeletedIsErasedAtOpen(t *testing.T) {
	path := olderDatabase(t)

	s := open(t, path)

	assert.NotContains(t, string(contentOf(t, path)), "private")
	_, err := s.Get(t.Context(), item("kept").Key)
	assert.NoError(t, err)
}
