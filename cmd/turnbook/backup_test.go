package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

func measuring(prompt agentsim.Prompt) agentsim.Step {
	return agentsim.Step{Say: []string{fmt.Sprint(len(prompt.Input))}}
}

func TestABackupTakenUnderLoadRestoresEveryTurnThatWasAcknowledged(t *testing.T) {
	s := newShell(t)
	s.configure(measuring, nil)
	s.editConfig("openai-agents", "openai-chat")
	server, printed := s.serve()
	// The key that the server made is part of the backup.
	s.env = append(s.env, regexp.MustCompile(`TURNBOOK_API_KEY=\S+`).FindString(printed))
	live := &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: s.getenv("TURNBOOK_API_KEY")}

	var mu sync.Mutex
	var acknowledged []client.Turn
	soFar := func() []client.Turn {
		mu.Lock()
		defer mu.Unlock()
		return acknowledged
	}
	// Every third input is large enough for a blob.
	sizeOf := func(n int) int { return 1 + n%3/2*100_000 }
	loading, stopLoad := context.WithCancel(t.Context())
	var load sync.WaitGroup
	for sender := range 6 {
		load.Go(func() {
			for n := 0; loading.Err() == nil; n++ {
				request := client.TurnRequest{Agent: "support", Input: client.Text(strings.Repeat("x", sizeOf(n)))}
				turn, err := live.Send(loading, fmt.Sprintf("s%d-%d", n, sender), request)
				if err == nil {
					mu.Lock()
					acknowledged = append(acknowledged, turn)
					mu.Unlock()
					_, _ = live.Wait(loading, turn)
				}
			}
		})
	}
	require.Eventually(t, func() bool { return len(soFar()) > 100 }, 2*time.Minute, 10*time.Millisecond)
	before := soFar()
	s.run(0, "backup", "copies/first")
	assert.Greater(t, len(soFar()), len(before), "the server stood still")
	stopLoad()
	load.Wait()
	_, complaint := s.run(2, "backup", "copies/first")
	assert.Contains(t, complaint, "name a new one")
	require.NoError(t, server.Process.Kill())
	_ = server.Wait()
	s.run(5, "backup", "copies/second")
	left, err := os.ReadDir(filepath.Join(s.dir, "copies"))
	require.NoError(t, err)
	assert.Len(t, left, 1, "a backup that failed left something")

	key := s.getenv("TURNBOOK_API_KEY")
	s.env = append(s.env, "TURNBOOK_API_KEY=")
	s.serve("--data", "copies/first")
	restored := &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: key}
	for _, turn := range before {
		turn, err := restored.Wait(t.Context(), turn)
		require.NoError(t, err)
		var n int
		_, _ = fmt.Sscanf(turn.SessionID, "s%d-", &n)
		assert.Equal(t, fmt.Sprint(sizeOf(n)), turn.Output)
		require.NoError(t, restored.Export(t.Context(), turn.SessionID, io.Discard))
	}
}

func TestAPurgeDuringABackupWaitsAndLeavesTheBackupWhole(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(measuring, nil)
	s.editConfig("openai-agents", "openai-chat")
	s.serve()
	// This is more than the sockets hold, so the server is still writing when the purge comes.
	const sessions = 12
	for n := range sessions {
		input := client.Text(fmt.Sprint(n, strings.Repeat("private", 400_000)))
		_, err := s.client().Run(t.Context(), fmt.Sprint("s", n), client.TurnRequest{Agent: "support", Input: input})
		require.NoError(t, err)
	}
	slow := s.get("/v1/backup", "key")
	assert.Equal(t, http.StatusConflict, s.get("/v1/backup", "key").StatusCode)
	arePurged := func() (count int) {
		for n := range sessions {
			if deleted, err := s.client().DeleteSession(t.Context(), fmt.Sprint("s", n)); err == nil && deleted.Purged {
				count++
			}
		}
		return count
	}
	require.Eventually(t, func() bool {
		return arePurged() > 0 || strings.Contains(s.read("server.log"), "a backup is being taken")
	}, time.Minute, 50*time.Millisecond)
	assert.Zero(t, arePurged())
	archive, err := io.ReadAll(slow.Body)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, strings.Count(string(archive), "private"), sessions*400_000)

	require.Eventually(t, func() bool { return arePurged() == sessions }, 2*time.Minute, 100*time.Millisecond)
	_, holders := s.searchData("private")
	assert.Empty(t, holders)
}

func (s *shell) get(path, key string) *http.Response {
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, s.getenv("TURNBOOK_URL")+path, nil)
	require.NoError(s, err)
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := http.DefaultClient.Do(request)
	require.NoError(s, err)
	s.Cleanup(func() { _ = response.Body.Close() })
	return response
}
