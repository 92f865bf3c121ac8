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

func openStorage(t *testing.T) (store.Store, blob.Store) {
	dir := t.TempDir()
	items, err := sqlite.Open(t.Context(), filepath.Join(dir, "test.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, items.Close()) })
	return items, files.Dir(filepath.Join(dir, "blobs"))
}

func sample(_ *testing.T, kinds []string) []string { return kinds }

func sampled(*testing.T, int) bool { return true }
