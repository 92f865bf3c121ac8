//go:build !aws

package scenario

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
)

func TestMain(m *testing.M) { runQuietly(m) }

const storeName = "sqlite"

func openStorage(t *testing.T) (store.Store, blob.Store) {
	dir := t.TempDir()
	items, _ := openFixture(t, dir)
	return items, files.Dir(filepath.Join(dir, "blobs"))
}

// openFixture opens a data directory. It is saved as a crash would leave it, log and all.
func openFixture(t *testing.T, dir string) (_ store.Store, save func()) {
	items, err := sqlite.Open(t.Context(), filepath.Join(dir, "turnbook.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, items.Close()) })
	return items, func() {}
}

func sample(_ *testing.T, kinds []string) []string { return kinds }

func sampled(*testing.T, int) bool { return true }
