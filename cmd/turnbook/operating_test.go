package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/collector"
)

const priced = "prices: {m: {input: 1.25, cache_read: 0.125, output: 10}}\n"

type turn struct {
	ID, Status string
	Usage      struct{ Status string }
	Error      struct{ Code string }
}

func refunding(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "refunded") }

func stop(t *testing.T, server *exec.Cmd) {
	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	require.NoError(t, server.Wait())
}

func TestATenantHasKeysABudgetAndABillThatOutlivesItsSessions(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig(
		"runtime:",
		priced+"budget: {tenant_month_usd: 0.002}\ncors: {origins: ['*']}\nruntime:",
		"openai-agents",
		"openai-chat",
		"{refund: {",
		"{refund: {tenants: [acme], ",
	)
	server, _ := s.serve()
	var key struct{ Key, Token string }
	s.call("POST", "/v1/keys", `{"tenant": "acme", "scopes": ["read", "turns", "results", "usage"]}`, &key)
	_, complaint := s.run(1, "run", "support", "Refund it")
	assert.Contains(t, complaint, `there is no agent "support"`)

	s.env = append(s.env, "TURNBOOK_API_KEY="+key.Key)
	s.run(0, "run", "support", "Refund it", "--session", "chat")
	s.call("POST", "/v1/sessions/chat/tokens", "", &key)
	response, body := s.fetch(
		"POST",
		"/v1/sessions/chat/turns?wait=60",
		`{"input": "Again"}`,
		"Authorization",
		"Bearer "+key.Token,
		"Origin",
		"https://a.example",
	)
	assert.Contains(t, body, "budget_exceeded")
	assert.Equal(t, "*", response.Header.Get("Access-Control-Allow-Origin"))
	_, body = s.fetch("GET", "/v1/sessions/chat/export", "")
	assert.Regexp(t, `(?s)^\{"seq":1,.*"type":"turn.failed".*\}\n$`, body)
	stop(t, server)
	assert.NotContains(t, s.read(".turnbook/turnbook.db"), key.Key[4:])

	s.editConfig("runtime:", "retention: 1s\nruntime:")
	s.env = append(s.env, "TURNBOOK_API_KEY=key")
	s.serve()
	s.env = append(s.env, "TURNBOOK_API_KEY="+key.Key)
	require.Eventually(t, func() bool {
		response, _ := s.fetch("GET", "/v1/sessions/chat", "")
		return response.StatusCode == http.StatusNotFound
	}, time.Minute, 100*time.Millisecond)
	_, body = s.fetch("GET", "/v1/usage?group_by=agent&format=csv", "")
	assert.Contains(t, body, "\nsupport,1200,100,800,,20,0.0026,final,2,0,0\n")
}

// Every peer here repeats the credentials that it is sent.
func TestACanaryInEverySecretReachesNoLogEventResponseNotificationOrTrace(t *testing.T) {
	for _, wire := range []bool{false, true} {
		t.Run(fmt.Sprint("wire ", wire), func(t *testing.T) {
			s := newShell(
				t,
				"TURNBOOK_API_KEY=the-operators-key",
				"MODEL=canary-model-key",
				"SHOP=Bearer canary-shop-key",
				"DOCS=canary-docs-key",
				"HOOK=whsec_canary0123456789abcdefghijklmnop",
				"TRACES=canary-traces-key",
				"CHILD=canary-child-key",
				"GITHUB=canary-github-key",
			)
			var seen sync.Map
			sim := agentsim.New("canary-model-key", refundThenReport, agentsim.Quirks{})
			peers := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.HasPrefix(r.URL.Path, "/v1/") {
					sim.ServeHTTP(w, r)
					return
				}
				body, _ := io.ReadAll(r.Body)
				seen.LoadOrStore(r.URL.Path, string(body)+r.Header.Get("Traceparent"))
				if r.URL.Path == "/mcp" {
					w.WriteHeader(http.StatusUnauthorized)
				}
				_, _ = fmt.Fprint(w, "private words ", r.Header.Get("Authorization"), " ", r.Header.Get("X-Docs-Token"))
			}))
			t.Cleanup(peers.Close)
			t.Cleanup(sim.Close)
			traces := collector.Start(t, "canary-traces-key")
			s.write("turnbook.yaml", fmt.Sprintf(`
providers:
  main: {kind: openai-chat, base_url: "%[1]s/v1", api_key: "env:MODEL"}
  acp: {kind: acp, command: &leak [/bin/sh, -c, "export -p >&2; export -p; exit 1"], env: &env {TOKEN: "env:CHILD"}}
  copilot: {kind: copilot, command: *leak, env: *env, github_token: "env:GITHUB", start_timeout: 2s}
tools: {refund: {http: {url: "%[1]s/refund", headers: {Authorization: "env:SHOP"}}}}
mcp_servers:
  docs: {url: "%[1]s/mcp", headers: {X-Docs-Token: "env:DOCS"}}
  local: {command: *leak, env: *env}
notify: {app: {webhook: {url: "%[1]s/hook", secret: "env:HOOK"}}}
agents: {support: {provider: main, model: m, tools: [refund, docs, local], notify: [app]}}
traces: {endpoint: %[2]q, headers: {X-Api-Key: "env:TRACES"}}
log: {wire: %[3]t}`, peers.URL, traces.URL, wire))
			server, printed := s.serve()

			const trace, caller = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
			var done turn
			s.call(
				"POST",
				"/v1/sessions/s1/turns?wait=60",
				`{"agent": "support", "input": "private words"}`,
				&done,
				"traceparent",
				"00-"+trace+"-"+caller+"-01",
			)
			require.Equal(t, "completed", done.Status)
			require.Eventually(t, func() bool { _, came := seen.Load("/hook"); return came }, time.Minute, 20*time.Millisecond)
			sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 401, Message: "private words canary-model-key"})
			s.call("POST", "/v1/sessions/s1/turns?wait=60", `{"input": "private words"}`, &turn{})
			// A user who pastes a key has it in the ledger, and still not in the log.
			s.call(
				"POST",
				"/v1/sessions/pasted/turns?wait=60",
				`{"agent": "support", "input": "the-operators-key\ntbk_pasted01234567890123456789"}`,
				&turn{},
			)
			for _, path := range []string{
				"sessions/s1/export", "sessions/s1/turns", "providers", "mcp-servers", "agents", "agents/support/export",
			} {
				_, body := s.fetch("GET", "/v1/"+path, "")
				printed += body
			}
			stop(t, server)

			log := s.read("server.log")
			notified, _ := seen.Load("/hook")
			assert.NotContains(t, fmt.Sprint(printed, log, notified, traces.Spans(), s.read(".turnbook/turnbook.db")), "canary")
			assert.NotContains(t, fmt.Sprint(traces.Spans()), "private words")
			assert.NotRegexp(t, "the-operators-key|tbk_", log)
			assert.Equal(t, wire, strings.Contains(log, "private words"))
			for line := range strings.Lines(log) {
				require.True(t, json.Valid([]byte(line)), line)
			}
			assert.Regexp(
				t,
				`"msg":"tool.finished".*"tenant":"default","session_id":"s1","turn_id":"`+done.ID+
					`","call_id":"call_\w+","trace_id":"`+trace,
				log,
			)

			whole := traces.Below(caller)
			require.Equal(t, []string{"invoke_agent support"}, collector.Names(whole))
			assert.Subset(
				t,
				whole[0].Attributes,
				map[string]string{
					"gen_ai.conversation.id":    "s1",
					"gen_ai.provider.name":      "openai",
					"gen_ai.usage.input_tokens": "2000",
				},
			)
			assert.ElementsMatch(
				t,
				[]string{"chat m", "execute_tool refund", "chat m", "notify app"},
				collector.Names(traces.Below(whole[0].ID)),
			)
			toTheTool, _ := seen.Load("/refund")
			assert.Contains(t, toTheTool, trace)
			assert.Equal(t, "auth", traces.Below("")[0].Attributes["error.type"])
		})
	}
}

func TestServeRefusesADataDirectoryThatIsInUseOrNewer(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	server, _ := s.serve()
	for _, args := range [][]string{
		{"serve", "--listen", "127.0.0.1:0"}, {"run", "--local", "--data", ".turnbook", "demo", "hi"},
	} {
		_, complaint := s.run(1, args...)
		assert.Contains(t, complaint, "is in use by another Turnbook")
	}
	stop(t, server)

	database, err := sql.Open("sqlite", filepath.Join(s.dir, ".turnbook", "turnbook.db"))
	require.NoError(t, err)
	_, err = database.ExecContext(t.Context(), "PRAGMA user_version = 99")
	require.NoError(t, errors.Join(err, database.Close()))
	_, complaint := s.run(1, "serve", "--listen", "127.0.0.1:0")
	assert.Contains(t, complaint, "it has format 99, and this version reads up to 1; upgrade Turnbook")
}

func TestAServerToldToStopLetsItsModelCallFinish(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	called := make(chan struct{}, 2)
	s.configure(func(agentsim.Prompt) agentsim.Step {
		called <- struct{}{}
		return agentsim.Step{Think: 1500 * time.Millisecond, Say: []string{"Done."}}
	}, nil)
	s.editConfig("openai-agents", "openai-chat")
	server, _ := s.serve()
	var sent turn
	s.call("POST", "/v1/sessions/s1/turns", `{"agent": "support", "input": "hi"}`, &sent)
	<-called
	stop(t, server)
	s.serve()
	s.call("GET", "/v1/sessions/s1/turns/"+sent.ID+"?wait=60", "", &sent)
	assert.Equal(t, []any{"completed", "final", 0}, []any{sent.Status, sent.Usage.Status, len(called)})
}

func TestABatchCannotStarveChatAndAStormOf429sOnlyDelaysIt(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	var batchCalls atomic.Int64
	release := make(chan struct{})
	sim := s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "batch" {
			batchCalls.Add(1)
			<-release
		}
		return agentsim.Step{Say: []string{"Done."}}
	}, nil)
	s.editConfig("openai-agents", "openai-chat", "lease: 3s", "batch_concurrency: 2")
	s.serve()
	for i := range 10 {
		s.call(
			"POST",
			fmt.Sprint("/v1/sessions/b", i, "/turns"),
			`{"agent": "support", "input": "batch", "priority": "batch"}`,
			&turn{},
		)
	}
	require.Eventually(t, func() bool { return batchCalls.Load() == 2 }, time.Minute, 10*time.Millisecond)

	sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 429, RetryAfter: "600", Times: 3})
	var chat turn
	s.call("POST", "/v1/sessions/chat/turns", `{"agent": "support", "input": "chat"}`, &chat)
	for chat.Status != "completed" {
		s.call("POST", "/v1/sessions/chat/turns/"+chat.ID+"/wake", "", &chat)
		require.NotEqual(t, "failed", chat.Status)
	}
	var listed struct{ Data []turn }
	s.call("GET", "/v1/turns?status=queued", "", &listed)
	assert.Len(t, listed.Data, 8)

	close(release)
	require.Eventually(t, func() bool {
		s.call("GET", "/v1/turns?status=completed", "", &listed)
		return len(listed.Data) == 11
	}, time.Minute, 50*time.Millisecond)
}
