package sqlite

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// disk keeps what a power cut would leave of the log: only the bytes that a sync has written.
// As on Linux, a sync that fails drops its bytes. They can still be read, and no later sync writes them.
type disk struct {
	t    *testing.T
	path string
	// clean is the log as of the last sync, whether or not that worked.
	clean, durable []byte
	failing        bool
}

func (d *disk) sync(*os.File) error {
	const headerBytes = 32
	log, err := os.ReadFile(d.path + "-wal")
	require.NoError(d.t, err)
	if !bytes.HasPrefix(d.clean, log[:headerBytes]) {
		// SQLite has started the log again, so all of it is newly written.
		d.clean = nil
		d.durable = nil
	}
	d.durable = append(d.durable, make([]byte, len(log)-len(d.durable))...)
	for i := range log {
		dirty := i >= len(d.clean) || log[i] != d.clean[i]
		if dirty && !d.failing {
			d.durable[i] = log[i]
		}
	}
	d.clean = log
	if d.failing {
		return syscall.EIO
	}
	return nil
}

func (d *disk) open() *Store {
	s := open(d.t, d.path)
	s.journal.sync = d.sync
	return s
}

// copyTo copies the database file, which SQLite syncs by itself, and gives it a log.
func (d *disk) copyTo(log []byte) (path string) {
	path = filepath.Join(d.t.TempDir(), "copy.db")
	database, err := os.ReadFile(d.path)
	require.NoError(d.t, errors.Join(err, os.WriteFile(path, database, 0o600), os.WriteFile(path+"-wal", log, 0o600)))
	return path
}

// restart is a new process after a kill. It reads the log from the system's cache.
func (d *disk) restart() *Store {
	log, err := os.ReadFile(d.path + "-wal")
	require.NoError(d.t, err)
	d.path = d.copyTo(log)
	return d.open()
}

func (d *disk) survives(write store.Write) bool {
	_, err := open(d.t, d.copyTo(d.durable)).Get(d.t.Context(), write.Key)
	return err == nil
}

func item(name any) store.Write {
	key := store.Key{Partition: "p", Sort: fmt.Sprint(name)}
	return store.Write{Item: store.Item{Key: key, Data: []byte("data")}}
}

func TestAPowerCutLosesOnlyWhatWasNotSynced(t *testing.T) {
	d := &disk{t: t, path: newPath(t)}
	s := d.open()
	for n := range 5 {
		require.NoError(t, s.CommitUnsynced(t.Context(), item(-n-1)))
		require.NoError(t, s.Commit(t.Context(), item(n)))
		assert.True(t, d.survives(item(n)))
		assert.True(t, d.survives(item(-n-1)))
	}
	require.NoError(t, errors.Join(s.CommitUnsynced(t.Context(), item("unsynced")), s.flush()))
	assert.False(t, d.survives(item("unsynced")))
}

func TestCommitsAfterAFailedSyncAndARestartSurviveAPowerCut(t *testing.T) {
	d := &disk{t: t, path: newPath(t)}
	s := d.open()
	require.NoError(t, s.Commit(t.Context(), item("before")))
	d.failing = true
	require.Error(t, s.Commit(t.Context(), item("dropped")))
	assert.ErrorIs(t, s.Check(), ErrSyncFailed)
	d.failing = false

	s = d.restart()

	assert.NoError(t, s.Check())
	require.NoError(t, s.Commit(t.Context(), item("after")))
	assert.True(t, d.survives(item("before")))
	assert.True(t, d.survives(item("after")))
}

func TestSQLitesOwnSyncsReachTheDriveOnMacOS(t *testing.T) {
	s := open(t, newPath(t))
	var full bool
	require.NoError(t, s.conn.QueryRowContext(t.Context(), "PRAGMA fullfsync").Scan(&full))
	assert.True(t, full)
}
