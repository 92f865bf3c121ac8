package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

// searchData returns the size of the data directory, and the files in it that hold a text.
func (s *shell) searchData(text string) (size int, holders []string) {
	data := os.DirFS(filepath.Join(s.dir, ".turnbook"))
	require.NoError(s, fs.WalkDir(data, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(data, path)
		size += len(content)
		if strings.Contains(string(content), text) {
			holders = append(holders, path)
		}
		return err
	}))
	return size, holders
}

func TestAPurgedSessionLeavesNothingInTheDataDirectory(t *testing.T) {
	const sessions = 40
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("openai-agents", "openai-chat")
	// A server that is killed while it writes a blob leaves such a file.
	partial := filepath.Join(s.dir, ".turnbook", "blobs", "folder", ".partial-1")
	require.NoError(t, os.MkdirAll(filepath.Dir(partial), 0o700))
	require.NoError(t, os.WriteFile(partial, []byte("private"), 0o600))
	server, _ := s.serve()
	for n := range sessions {
		input := client.Text(strings.Repeat("private ", 1+n*n*8))
		_, err := s.client().Run(t.Context(), fmt.Sprint("s", n), client.TurnRequest{Agent: "support", Input: input})
		require.NoError(t, err)
	}
	before, holders := s.searchData("private")
	require.NotEmpty(t, holders)

	require.Eventually(t, func() bool {
		purged := true
		for n := range sessions {
			deleted, err := s.client().DeleteSession(t.Context(), fmt.Sprint("s", n))
			purged = purged && assert.NoError(t, err) && deleted.Purged
		}
		return purged
	}, time.Minute, 100*time.Millisecond)
	require.NoError(t, server.Process.Kill())
	_ = server.Wait()

	after, holders := s.searchData("private")
	assert.Empty(t, holders)
	assert.Less(t, after, before/4)
}
