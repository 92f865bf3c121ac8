package sqlite

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A limit on the size of this process's files stands in for the disk.
func TestAnOlderDatabaseOpensOnADiskWithNoRoomToRewriteIt(t *testing.T) {
	path := olderDatabase(t)
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 200_000, Max: usual.Max}))

	s, err := Open(t.Context(), path)

	require.NoError(t, errors.Join(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual), err))
	_, err = s.Get(t.Context(), item("kept").Key)
	assert.NoError(t, errors.Join(err, s.Close()))
	assert.NotContains(t, string(contentAfterOpening(t, path)), "private", "the next start did not try again")
}

func contentAfterOpening(t *testing.T, path string) []byte {
	open(t, path)
	return contentOf(t, path)
}
