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

func TestAnErasedUserIsInNoneOfTheServersFiles(t *testing.T) {
	const marker, user = "zq7marker", "ann/zq7marker@example.com"
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("openai-agents", "openai-chat", "{refund: {", "{refund: {limits: [{max: 90, per: user, period: month}], ")
	server, _ := s.serve()
	for n := range 20 {
		for _, who := range []string{user, "bob"} {
			id := fmt.Sprint(who[:3], n)
			options := client.SessionOptions{ID: id, Agent: "support", User: who, Metadata: map[string]any{"email": who}}
			_, err := s.client().OpenSession(t.Context(), options)
			require.NoError(t, err)
			_, err = s.client().Run(t.Context(), id, client.TurnRequest{Input: client.Text(strings.Repeat(who, 1+n*n*20))})
			require.NoError(t, err)
		}
	}
	bill, _ := s.run(0, "usage", "--csv", "--group-by", "agent,model")
	found, _ := s.run(0, "sessions", "--metadata", "email="+user, "--agent", "support", "--from", "2020-01-01")
	assert.Equal(t, 20, strings.Count(found, user))

	printed, _ := s.run(0, "users", "erase", user, "--wait")
	assert.Equal(t, "The user has been erased.\n", printed)
	after, _ := s.run(0, "usage", "--csv", "--group-by", "agent,model")
	assert.Equal(t, bill, after)
	found, _ = s.run(0, "sessions")
	assert.Equal(t, 21, strings.Count(found, "\n"))
	require.NoError(t, server.Process.Kill())
	_ = server.Wait()
	_, holders := s.searchData(marker)
	assert.Empty(t, holders)
	assert.NotContains(t, s.read("server.log"), marker)
}

func TestASessionIsRetitledAndItsRequestsAreReadFromTheCommandLine(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("openai-agents", "openai-chat")
	s.serve()
	turn, err := s.client().Run(t.Context(), "s1", client.TurnRequest{Agent: "support", Input: client.Text("Refund it")})
	require.NoError(t, err)
	s.run(0, "sessions", "update", "s1", "--title", "A teapot", "--metadata", "order=a=1,2", "--metadata", "old=1")
	s.run(0, "sessions", "update", "s1", "--unset", "old")
	found, _ := s.run(0, "sessions", "--metadata", "order=a=1,2")
	assert.Contains(t, found, "A teapot")
	found, _ = s.run(0, "sessions", "--metadata", "old=1")
	assert.Empty(t, found)
	s.run(2, "sessions", "--metadata", "order")

	printed, _ := s.run(0, "turns", "requests", "s1", turn.ID)
	assert.Regexp(t, `(?s)"agent".*"step": 1.*"step": 2.*"name": "refund"`, printed)
	var steps []int
	for request, err := range s.client().ModelRequests(t.Context(), "s1", turn.ID) {
		require.NoError(t, err)
		steps = append(steps, len(request.Messages))
	}
	assert.Equal(t, []int{1, 2}, steps)
}
