// Package dbtest gives tests a real database.
package dbtest

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
)

// Open returns an empty database on SQLite and files. It is closed when the test ends.
func Open(t *testing.T) *db.DB {
	dir := t.TempDir()
	items, err := sqlite.Open(t.Context(), filepath.Join(dir, "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, items.Close()) })
	return db.New(items, files.Dir(filepath.Join(dir, "blobs")))
}
