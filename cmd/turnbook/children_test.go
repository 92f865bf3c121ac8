//go:build peers

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
)

// childTurn is what these tests read of a turn.
type childTurn struct {
	ID, Status, Output string
	Pending            []struct {
		CallID string `json:"call_id"`
		Name   string
		Runner string
	}
}

// withChild configures an agent on a peer, and returns the count of its refunds.
func (s *shell) withChild(peer string, model agentsim.Model) *atomic.Int64 {
	s.env = append(s.env, "TURNBOOK_API_KEY=key", "PATH="+os.Getenv("PATH"), "MODEL_KEY=sk-canary-model")
	sim := agentsim.New("sk-canary-model", model, agentsim.Quirks{NoSignatures: true})
	var refunds atomic.Int64
	models := httptest.NewServer(peers.Model(sim))
	shop := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "refund ", refunds.Add(1)) }),
	)
	s.Cleanup(func() { sim.Close(); models.Close(); shop.Close() })
	s.write("turnbook.yaml", fmt.Sprintf(`
providers: {main: %s}
tools: {refund: {http: {url: %q}, approval: ask}}
agents: {support: {provider: main, model: test-model, tools: [refund]}}
runtime: {lease: 4s, reconcile_every: 1s}`, peers.Provider(s.TB, peer, models.URL, "env:MODEL_KEY", ""), shop.URL))
	return &refunds
}

func (s *shell) begin(input string) (turn childTurn) {
	s.Helper()
	s.call("POST", "/v1/sessions/s1/turns?wait=60", fmt.Sprintf(`{"agent":"support","input":%q}`, input), &turn)
	return turn
}

func (s *shell) allow(turn childTurn) childTurn {
	s.Helper()
	require.Len(s, turn.Pending, 1, "%+v", turn)
	s.call("POST", "/v1/sessions/s1/calls/"+turn.Pending[0].CallID+"/approval", `{"decision":"allow"}`, new(any))
	s.call("GET", "/v1/sessions/s1/turns/"+turn.ID+"?wait=60", "", &turn)
	return turn
}

// scratch lists what the server's children have in the temporary folder.
func (s *shell) scratch() []string {
	temp := s.env[slices.IndexFunc(s.env, func(pair string) bool { return strings.HasPrefix(pair, "TMPDIR=") })]
	found, err := filepath.Glob(strings.TrimPrefix(temp, "TMPDIR=") + "/turnbook-*/*")
	require.NoError(s, err)
	return found
}

// using makes one call of the tool whose name ends as the input does, and repeats its result.
func using(prompt agentsim.Prompt) agentsim.Step {
	i := slices.IndexFunc(prompt.Tools, func(name string) bool { return strings.HasSuffix(name, prompt.Input) })
	switch {
	case prompt.Round > 0:
		return agentsim.Step{Say: []string{prompt.Results[0].Text}}
	case i < 0:
		return agentsim.Step{Say: []string{"Earlier: " + strings.Join(prompt.Earlier, "|")}}
	}
	return agentsim.Step{
		Calls: []agentsim.Call{
			{Name: prompt.Tools[i], Arguments: `{"command":"touch made && echo touched","description":"Touch"}`},
		},
	}
}

func TestPeerCopilotsApprovalSurvivesSIGKILL(t *testing.T) {
	s := newShell(t)
	refunds := s.withChild(peers.Copilot, using)
	server, _ := s.serve()
	turn := s.begin("refund")
	require.Equal(t, "waiting", turn.Status)
	_ = server.Process.Kill()
	_ = server.Wait()

	server, _ = s.serve()
	turn = s.allow(turn)
	assert.Equal(t, []any{"completed", "refund 1", int64(1)}, []any{turn.Status, turn.Output, refunds.Load()})
	require.NotEmpty(t, s.scratch())
	require.NoError(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
	assert.Empty(t, s.scratch())
}

func TestPeerACPAgentsAskAndAreCancelled(t *testing.T) {
	for peer, own := range map[string]struct{ input, output string }{
		peers.CopilotACP: {"bash", "touched"}, peers.NodeACP: {"/ask", "once"},
	} {
		t.Run(peer, func(t *testing.T) {
			s := newShell(t)
			refunds := s.withChild(peer, using)
			server, _ := s.serve()
			turn := s.begin(own.input)
			require.Len(t, turn.Pending, 1, "%+v", turn)
			assert.Equal(t, "provider", turn.Pending[0].Runner)
			assert.Contains(t, s.allow(turn).Output, own.output)

			for _, input := range []string{own.input, "refund"} {
				turn = s.begin(input)
				require.Equal(t, "waiting", turn.Status)
				s.call("POST", "/v1/sessions/s1/turns/"+turn.ID+"/cancel", "", &turn)
				assert.Equal(t, "cancelled", turn.Status)
			}
			turn = s.allow(s.begin("refund"))
			assert.Equal(
				t,
				[]any{"completed", "refund 1", int64(1)},
				[]any{turn.Status, turn.Output, refunds.Load()},
				"our tool asks once, at the gate",
			)

			_ = server.Process.Kill()
			_ = server.Wait()
			server, _ = s.serve()
			assert.Regexp(t, `\|refund 1$`, s.begin("What did you say last?").Output)
			var events struct {
				Data []struct{ Data struct{ Restored string } }
			}
			s.call("GET", "/v1/sessions/s1/events?limit=1000", "", &events)
			assert.Regexp(t, "new.*loaded", fmt.Sprint(events))

			turn = s.begin("refund")
			require.NoError(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
			assert.Empty(t, s.scratch())
			s.serve()
			s.call("GET", "/v1/sessions/s1/turns/"+turn.ID, "", &turn)
			assert.Equal(t, []any{"failed", int64(1)}, []any{turn.Status, refunds.Load()})
		})
	}
}

func TestPeerWhatAKilledServersAgentStartedIsEndedByTheNext(t *testing.T) {
	s := newShell(t)
	s.withChild(peers.NodeACP, using)
	server, _ := s.serve()
	var about struct{ Helper int }
	require.NoError(t, json.Unmarshal([]byte(s.begin("/about").Output), &about))
	running := func() bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", about.Helper))
		return len(command) > 0
	}
	_ = server.Process.Kill()
	_ = server.Wait()
	require.True(t, running())
	s.serve()
	require.Eventually(t, func() bool { return !running() }, 20*time.Second, 20*time.Millisecond)

	require.Eventually(t, func() bool {
		var deleted struct{ Purged bool }
		s.call("DELETE", "/v1/sessions/s1", "", &deleted)
		return deleted.Purged
	}, 20*time.Second, 100*time.Millisecond)
	saved, err := filepath.Glob(filepath.Join(s.dir, ".turnbook", "blobs", "*", "*"))
	require.NoError(t, err)
	assert.Empty(t, saved)
}

func TestPeerALocalRunDoesNotLeaveAnACPTurnWaiting(t *testing.T) {
	s := newShell(t)
	s.withChild(peers.NodeACP, using)
	answer, _ := s.run(0, "run", "--local", "support", "/ask", "--yes")
	assert.Equal(t, "once\n", answer)
	_, said := s.run(3, "run", "--local", "--data", "kept", "support", "/ask")
	assert.Contains(t, said, "cancelled")
	assert.NotContains(t, said, "POST")
}
