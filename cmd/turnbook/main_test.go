package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "turnbook-test-")
	if err == nil {
		err = testproc.Build(context.Background(), ".", dir, "./cmd/turnbook", "./examples/support")
	}
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "turnbook")
	m.Run()
}

// configure writes a config for a simulator and a tool that listen on loopback.
func (s *shell) configure(model agentsim.Model, tool http.HandlerFunc) *agentsim.Server {
	sim := agentsim.New("sk-test", model, agentsim.Quirks{UsageDelay: -1})
	provider := httptest.NewServer(sim)
	shop := httptest.NewServer(tool)
	s.Cleanup(func() {
		sim.Close()
		provider.Close()
		shop.Close()
	})
	s.env = append(s.env, "OPENAI_API_KEY=sk-test\n")
	require.NoError(s, os.WriteFile(filepath.Join(s.dir, "turnbook.yaml"), fmt.Appendf(nil, `
providers: {main: {kind: openai-agents, base_url: "%s/v1", api_key: "env:OPENAI_API_KEY"}}
tools: {refund: {http: {url: %q}}}
agents: {support: {provider: main, model: m, instructions: Help., tools: [refund]}}
runtime: {lease: 3s, reconcile_every: 1s}`, provider.URL, shop.URL), 0o600))
	return sim
}

var refundThenReport = func(prompt agentsim.Prompt) agentsim.Step {
	if prompt.Round == 0 {
		return agentsim.Step{Calls: []agentsim.Call{{Name: "refund", Arguments: `{"order_id":"7"}`}}}
	}
	return agentsim.Step{Say: []string{prompt.Results[0].Text}}
}

func TestTheDemoShowsAWholeTurnAndLeavesNothing(t *testing.T) {
	s := newShell(t)
	output, _ := s.run(0, "demo")
	assert.Regexp(
		t,
		`(?s)simulator.*I am sorry about order 1042.*approval +allow.*tool result +ok.*Done:.*usage +pending.*`+
			`usage +final.*\$0.0026\n$`,
		output,
	)
	left, err := os.ReadDir(s.dir)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestServeMakesAKeyOnceAndKeepsSessionsAcrossRestarts(t *testing.T) {
	s := newShell(t)
	server, printed := s.serve()
	_, complaint := s.run(2, "run", "demo", "hi")
	assert.Contains(t, complaint, "TURNBOOK_API_KEY is not set")
	s.env = append(s.env, "TURNBOOK_API_KEY=wrong")
	_, complaint = s.run(4, "run", "demo", "hi")
	assert.Contains(t, complaint, "the key is missing or wrong")

	withKey := regexp.MustCompile(`TURNBOOK_API_KEY=\S+`).FindString(printed)
	s.env = append(s.env, withKey)
	answer, _ := s.run(0, "run", "demo", "Refund order 7", "--session", "kept", "--yes")
	assert.Equal(t, "I am sorry about order 7. I will refund it in full, once a person approves.\n"+
		"Done: $59.90 for order 7 is on its way back to your card.\n", answer)
	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait())

	s.env = append(s.env, "TURNBOOK_API_KEY=")
	_, printed = s.serve()
	assert.NotContains(t, printed, "tbk_")
	s.env = append(s.env, withKey)
	encoded, _ := s.run(3, "run", "demo", "And order 8", "--session", "kept", "--json")
	var turn struct {
		Status   string
		FirstSeq int `json:"first_seq"`
	}
	require.NoError(t, json.Unmarshal([]byte(encoded), &turn))
	assert.Equal(t, "waiting", turn.Status)
	assert.Greater(t, turn.FirstSeq, 10)
}

// interruptAtTheTool signals a server while its tool runs, starts another, and returns what the model was told.
func interruptAtTheTool(t *testing.T, signal syscall.Signal) string {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	var refunds atomic.Int64
	running := make(chan struct{})
	signalled := make(chan struct{})
	sim := s.configure(refundThenReport, func(w http.ResponseWriter, _ *http.Request) {
		if refunds.Add(1) == 1 {
			close(running)
		}
		<-signalled
		_, _ = io.WriteString(w, "refunded")
	})
	server, _ := s.serve()
	caller := s.command("run", "support", "Refund it")
	require.NoError(t, caller.Start())
	<-running
	require.NoError(t, server.Process.Signal(signal))
	if signal == syscall.SIGKILL {
		_ = server.Wait()
	}
	close(signalled)
	_ = server.Wait()
	_ = caller.Process.Kill()
	_ = caller.Wait()

	s.serve()
	require.Eventually(t, func() bool { return sim.Turns()[0].Status == "completed" }, time.Minute, 20*time.Millisecond)
	assert.EqualValues(t, 1, refunds.Load())
	require.Len(t, sim.Turns(), 1)
	return sim.Turns()[0].Prompt.Results[0].Text
}

func TestAServerKilledDuringAToolDoesNotRunItAgain(t *testing.T) {
	assert.Contains(t, interruptAtTheTool(t, syscall.SIGKILL), "The outcome is unknown")
}

func TestAServerToldToStopLetsItsToolFinish(t *testing.T) {
	assert.Equal(t, "refunded", interruptAtTheTool(t, syscall.SIGTERM))
}

func TestRunLocalKeepsHostileTextOffTheTerminal(t *testing.T) {
	s := newShell(t)
	s.configure(
		refundThenReport,
		func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a\x1b[2Jb\r\u202e\nc") },
	)
	answer, progress := s.run(0, "run", "--local", "support", "Refund it")
	assert.Equal(t, `a\x1b[2Jb\r\u202e`+"\nc\n", answer)
	assert.Contains(t, progress, `ok: a\x1b[2Jb\r\u202e\nc`)
}

func TestAFailedTurnExitsWithItsCause(t *testing.T) {
	s := newShell(t)
	s.configure(refundThenReport, nil)
	_, complaint := s.run(1, "run", "--local", "suport", "hi")
	assert.Contains(t, complaint, "use one of: support")
	s.env = append(s.env, "OPENAI_API_KEY=sk-canary")
	_, complaint = s.run(1, "run", "--local", "support", "hi")
	assert.Contains(t, complaint, "the turn failed (auth)")
	assert.NotContains(t, complaint, "canary")
	s.env = append(s.env, "OPENAI_API_KEY=")
	_, complaint = s.run(1, "serve")
	assert.Contains(t, complaint, "turnbook.yaml:2: providers.main.api_key: the variable OPENAI_API_KEY is not set")
}

func TestRunLocalCancelsATurnThatNobodyCouldAnswer(t *testing.T) {
	s := newShell(t)
	_, complaint := s.run(3, "run", "--local", "demo", "Refund order 7")
	assert.Contains(t, complaint, "so it was cancelled")
}

var kinds = []string{"openai-agents", "anthropic-sessions", "openai-responses", "openai-chat", "anthropic-messages"}

// useExample saves the example config, with another kind of provider and loopback addresses.
func (s *shell) useExample(kind, providerURL string) *atomic.Int64 {
	var refunds atomic.Int64
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refunds.Add(1)
		_, _ = io.WriteString(w, "refunded")
	}))
	s.Cleanup(shop.Close)
	example, err := os.ReadFile(filepath.Join(testproc.Root(), "examples", "turnbook.yaml"))
	require.NoError(s, err)
	if strings.HasPrefix(kind, "openai") {
		providerURL += "/v1"
	}
	edited := strings.NewReplacer(
		"openai-agents",
		kind+"\n    base_url: "+providerURL,
		"http://127.0.0.1:9001",
		shop.URL,
	).Replace(
		string(example),
	)
	s.write("turnbook.yaml", edited)
	s.env = append(s.env, "OPENAI_API_KEY=sk-test")
	return &refunds
}

func TestTheExampleAgentRunsOnEveryDriver(t *testing.T) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t, "TURNBOOK_API_KEY=key")
			sim := agentsim.New("sk-test", refundThenReport, agentsim.Quirks{})
			provider := httptest.NewServer(sim)
			t.Cleanup(provider.Close)
			t.Cleanup(sim.Close)
			refunds := s.useExample(kind, provider.URL)
			s.serve()
			answer, progress := s.run(0, "run", "support", "Refund order 7", "--yes")
			assert.Equal(t, "refunded\n", answer)
			assert.Regexp(t, `approval +allow`, progress)
			assert.EqualValues(t, 1, refunds.Load())
		})
	}
}

func TestProviderCallsGoThroughTheProxy(t *testing.T) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			tunnels := make(chan string, 100)
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				tunnels <- r.Method + " " + r.Host
				w.WriteHeader(http.StatusForbidden)
			}))
			s := newShell(t, "HTTPS_PROXY="+proxy.URL)
			t.Cleanup(proxy.Close)
			s.useExample(kind, "https://provider.invalid")
			caller := s.command("run", "--local", "support", "hi")
			require.NoError(t, caller.Start())
			assert.Equal(t, "CONNECT provider.invalid:443", <-tunnels)
			_ = caller.Process.Kill()
			_ = caller.Wait()
		})
	}
}

func TestASessionConfigIsImportedAsConfigAndExportedAgain(t *testing.T) {
	s := newShell(t)
	const function = `{"type": "function", "name": "refund", "description": "Refund: yes", "parameters": {"type": ` +
		`"object", "required": ["id"]}}`
	s.write("session.json", `{
		"environment": {"type": "openai_hosted"},
		"agent": {"model": "m", "instructions": "Be kind.\n# Always.", "multi_agent": {"enabled": true}, "tools": [`+
		function+`, {"type": "web_search"},
			{"type": "mcp", "server_label": "docs", "allowed_tools": ["search"],
			 "transport": {"type": "http", "server_url": "https://docs.example.com/mcp?key=canary", "authorization": "canary"}},
			{"type": "mcp", "server_label": "local", "transport": {"type": "stdio"}}]}}`)
	written, warnings := s.run(0, "agents", "import", "support", "session.json")
	assert.NotContains(t, written+warnings, "canary")
	assert.Contains(t, written, "url: https://docs.example.com/mcp\n")
	for _, subject := range []string{"web_search", "credentials", "allowlist", `"local"`, "subagents", "openai_hosted"} {
		assert.Contains(t, warnings, subject)
	}
	s.write("turnbook.yaml", written)
	assert.Contains(t, written, "tools: [refund, docs]")
	exported, warnings := s.run(0, "agents", "export", "support")
	assert.Contains(t, warnings, "MCP tools are left out")
	assert.JSONEq(
		t,
		`{"environment": {"type": "none"}, `+
			`"agent": {"model": "m", "instructions": "Be kind.\n# Always.", "tools": [`+function+`]}}`,
		exported,
	)
}

func TestValidate(t *testing.T) {
	s := newShell(t)
	example := func(name string) string { return filepath.Join(testproc.Root(), "examples", name) }
	_, warning := s.run(0, "validate", "--config", example("turnbook.yaml"))
	assert.Contains(t, warning, "OPENAI_API_KEY is not set")
	s.run(1, "validate", "--config", example("turnbook.yaml"), "--aws")
	s.run(0, "validate", "--config", example("turnbook.aws.yaml"), "--aws")
	s.run(2, "validate", "stray")

	s.write("turnbook.yaml", "providers: {}\n\nagent: {}\n")
	_, complaint := s.run(1, "validate")
	assert.Contains(t, complaint, "turnbook.yaml:3: agent: unknown key; use one of: agents,")
}
