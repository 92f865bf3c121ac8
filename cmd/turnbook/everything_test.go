//go:build peers

package main

import (
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
)

// loopbackOnly is loaded ahead of server-everything, which would otherwise listen on every interface.
const loopbackOnly = `const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((argument) => typeof argument === "function"));
};`

// everything starts the MCP project's reference server at an address.
func (s *shell) everything(transport, address string) *exec.Cmd {
	s.write("loopback.cjs", loopbackOnly)
	_, port, _ := net.SplitHostPort(address)
	server := exec.CommandContext(s.Context(), "mcp-server-everything", transport)
	server.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"PORT=" + port,
		"NODE_OPTIONS=--require=" + filepath.Join(s.dir, "loopback.cjs"),
	}
	require.NoError(s, server.Start(), "run this suite with make test-peers")
	s.Cleanup(func() { _ = server.Wait() })
	require.NoError(s, testproc.AwaitListener(s.Context(), address))
	// All of 127/8 is this machine, so a server on every interface would answer here too.
	_, err := new(net.Dialer).DialContext(s.Context(), "tcp", "127.0.0.2:"+port)
	require.Error(s, err, "the server is not isolated")
	return server
}

type mcpServer struct {
	Status, Error string
	Tools         []any
	Warnings      []string
	CheckedAt     time.Time `json:"checked_at"`
}

func (s *shell) mcpServers() []mcpServer {
	var list struct{ Data []mcpServer }
	s.call("GET", "/v1/mcp-servers", "", &list)
	return list.Data
}

// calledAsTold is a model that makes the one call that its input spells out, and says how that ended.
func calledAsTold(prompt agentsim.Prompt) agentsim.Step {
	if name, arguments, _ := strings.Cut(prompt.Input, " "); prompt.Round == 0 {
		return agentsim.Step{Calls: []agentsim.Call{{Name: name, Arguments: arguments}}}
	}
	return agentsim.Step{Say: []string{prompt.Results[0].Text + prompt.Results[0].Files}}
}

func TestPeerServerEverything(t *testing.T) {
	for transport, path := range map[string]string{"stdio": "", "streamableHttp": "/mcp", "sse": "/sse"} {
		t.Run(transport, func(t *testing.T) {
			s := newShell(
				t,
				"TURNBOOK_API_KEY=key",
				"PATH="+os.Getenv("PATH"),
				"MODEL_KEY=sk-canary-model",
				"DOCS_TOKEN=canary-docs-token",
			)
			sim := agentsim.New("sk-canary-model", calledAsTold, agentsim.Quirks{})
			provider := httptest.NewServer(sim)
			t.Cleanup(provider.Close)
			t.Cleanup(sim.Close)
			addresses, err := testproc.FreeAddresses(t.Context(), 1)
			require.NoError(t, err)

			pidFile := filepath.Join(s.dir, "pid")
			connection := fmt.Sprintf(
				`command: [sh, -c, 'echo $$ > %s; exec mcp-server-everything stdio'], env: {GREETING: hello, `+
					`TOKEN: "env:DOCS_TOKEN"}`,
				pidFile,
			)
			pid := func() int {
				noted, _ := os.ReadFile(pidFile)
				number, err := strconv.Atoi(strings.TrimSpace(string(noted)))
				require.NoError(t, err)
				return number
			}
			gone := func(pid int) {
				require.Eventually(t, func() bool { return syscall.Kill(pid, 0) != nil }, 20*time.Second, 20*time.Millisecond)
			}
			restart := func() {
				require.NoError(t, syscall.Kill(pid(), syscall.SIGKILL))
				gone(pid())
			}
			if path != "" {
				running := s.everything(transport, addresses[0])
				connection = fmt.Sprintf(`url: "http://%s%s", headers: {Authorization: "env:DOCS_TOKEN"}`, addresses[0], path)
				restart = func() {
					_ = running.Process.Kill()
					_ = running.Wait()
					s.everything(transport, addresses[0])
				}
			}
			s.write("turnbook.yaml", fmt.Sprintf(`
providers: {main: {kind: anthropic-messages, base_url: %q, api_key: "env:MODEL_KEY"}}
mcp_servers:
  all: {%s, allow: [echo, get-env, get-tiny-image, get-structured-content, trigger-long-running-operation,
                    simulate-research-query],
        tools: {trigger-long-running-operation: {timeout: 300ms}, get-env: {approval: ask}}}
  broken: {command: [no-such-program]}
agents: {support: {provider: main, model: m, tools: [broken, all]}}`, provider.URL, connection))
			server, _ := s.serve()
			say := func(input string) string {
				answer, _ := s.run(0, "run", "support", input, "--yes")
				return answer
			}

			assert.Equal(t, "Echo: hi\n", say(`all__echo {"message":"hi"}`))
			assert.Contains(t, say(`all__echo {}`), "do not match its parameters")
			assert.Contains(t, say(`all__get-sum {"a":1,"b":2}`), "There is no tool")
			assert.Contains(t, say(`all__get-tiny-image {}`), "data:image/png;base64,")
			weather := say(`all__get-structured-content {"location":"Chicago"}`)
			assert.Equal(t, 1, strings.Count(weather, `"temperature"`), weather)
			assert.Contains(t, say(`all__simulate-research-query {"topic":"a"}`), "There is no tool")
			assert.Contains(t, s.mcpServers()[0].Warnings[0], "only as a task")
			assert.Contains(t, sim.Turns()[0].Prompt.Instructions, `<mcp_server_instructions server="all">`)
			listed := s.mcpServers()[0].CheckedAt
			assert.Contains(
				t,
				say(`all__trigger-long-running-operation {"duration":5}`),
				"The outcome is unknown: no answer within 300ms",
			)
			// That has the server checked, which the restart must not cut short.
			require.Eventually(
				t,
				func() bool { return s.mcpServers()[0].CheckedAt.After(listed) },
				20*time.Second,
				20*time.Millisecond,
			)
			if path == "" {
				environment := say(`all__get-env {}`)
				assert.Contains(t, environment, `"GREETING": "hello"`)
				assert.Contains(t, environment, `"TOKEN": "[redacted]"`)
				assert.NotRegexp(t, "canary|MODEL_KEY|TURNBOOK", environment)
			}

			restart()
			assert.Equal(t, "Echo: again\n", say(`all__echo {"message":"again"}`))

			servers := s.mcpServers()
			assert.Equal(
				t,
				[]any{"connected", 5, "failed"},
				[]any{servers[0].Status, len(servers[0].Tools), servers[1].Status},
				servers[0].Error,
			)
			assert.Contains(t, servers[1].Error, "command was not found")

			require.NoError(t, server.Process.Signal(syscall.SIGTERM))
			require.NoError(t, server.Wait())
			if path == "" {
				gone(pid())
			}
		})
	}
}
