//go:build peers

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/internal/testproc"
)

// obliging calls the tool that the input names, and then reports its result.
func obliging(prompt agentsim.Prompt) agentsim.Step {
	word := prompt.Input[strings.LastIndexAny(prompt.Input, " \n")+1:]
	switch {
	case prompt.Round > 0:
		return agentsim.Step{Say: []string{"It said: " + prompt.Results[0].Text}}
	case word == "fail":
		return agentsim.Step{FailWith: "insufficient_quota"}
	case slices.Contains(prompt.Tools, word):
		return agentsim.Step{
			Say:   []string{"One moment please."},
			Calls: []agentsim.Call{{Name: word, Arguments: `{"amount":59.90}`}},
		}
	}
	return agentsim.Step{Say: []string{"Hello there."}}
}

func serveObliging(t *testing.T) (*shell, *agentsim.Server) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	sim := s.configure(obliging, refunding)
	s.editConfig("{refund: {", "{refund: {approval: ask, ", "openai-agents", "openai-chat")
	s.serve()
	return s, sim
}

func (s *shell) runScript(name, steps string, args ...string) string {
	s.Helper()
	node := *s
	node.program = peers.Find(s.TB, "node")
	node.env = append(slices.Clip(s.env), "STEPS="+steps)
	output, complaints := node.run(0, append([]string{peers.Script(s.TB, name)}, args...)...)
	assert.Empty(s, complaints)
	return output
}

func TestPeerAGUIClientStreamsApprovesAndRunsItsOwnTools(t *testing.T) {
	s, sim := serveObliging(t)
	sim.Adjust(func(q *agentsim.Quirks) { q.DeltaPause = 120 * time.Millisecond })
	address := s.getenv("TURNBOOK_URL") + "/v1/agents/support/ag-ui"
	s.env = append(s.env, "KEY=key")
	lines := strings.Split(
		s.runScript("frontend.mts", `[{"say": "Hi"}, {}, {"say": "Please refund"}, {"approve": true}, {"say": "Now locate"},
		{"toolResult": "Oslo"}, {"say": "Please refund"}, {"approve": false}, {"say": "Now fail"}]`, address, "a thread/1"),
		"\n",
	)
	for i, last := range []string{
		`RUN_FINISHED.*"success"\}.*"totalTokens":1050`,
		`^0 .*RUN_FINISHED`,
		`RUN_FINISHED.*"Allow refund\?","toolCallId":"call_`,
		`RUN_FINISHED.*"success"\}`,
		`RUN_FINISHED.*"pendingToolCallIds":\["call_`,
		`RUN_FINISHED.*"success"\}`,
		`RUN_FINISHED.*"interrupt"`,
		`RUN_FINISHED`,
		`RUN_ERROR.*"code":"quota"`,
	} {
		assert.Regexp(t, last, lines[i])
	}
	assert.Regexp(t, `(?m)^[23] `, strings.Join(lines[:9], "\n"), "no message came in pieces")
	assert.Equal(t, `user: Hi
assistant: Hello there.
user: Please refund
assistant: One moment please. refund{"amount":59.90}
tool: refunded
assistant: It said: refunded
user: Now locate
assistant: One moment please. locate{"amount":59.90}
tool: Oslo
assistant: It said: Oslo
user: Please refund
assistant: One moment please. refund{"amount":59.90}
tool: A person denied this call, so it did not run.
assistant: It said: A person denied this call, so it did not run.
user: Now fail
`, strings.Join(lines[9:], "\n"))

	// A new message interrupts the call that it was sent with, and the front end must hear that it did not run.
	assert.Regexp(t, `(?s)refund\{.*tool: .*assistant: Hello there.\n$`,
		s.runScript("frontend.mts", `[{"say": "Please refund"}, {"say": "Hi", "approve": false}]`, address, "both"))

	// A token that may not approve is not interrupted: its run lasts until somebody else has answered.
	var token struct{ Token string }
	s.call("POST", "/v1/sessions", `{"id": "browser", "agent": "support"}`, &turn{})
	s.call("POST", "/v1/sessions/browser/tokens", "", &token)
	approved := make(chan bool)
	go func(s shell) {
		defer close(approved)
		var inbox struct {
			Data []struct {
				CallID string `json:"call_id"`
			}
		}
		for ; len(inbox.Data) == 0; time.Sleep(100 * time.Millisecond) {
			s.call("GET", "/v1/approvals", "", &inbox)
		}
		s.run(0, "approvals", "allow", "browser", inbox.Data[0].CallID)
	}(*s)
	s.env = append(slices.Clip(s.env), "KEY="+token.Token)
	assert.Regexp(
		t,
		`(?s)RUN_FINISHED.*"success"\}.*It said: refunded\n$`,
		s.runScript("frontend.mts", `[{"say": "Please refund"}]`, address, "browser"),
	)
	<-approved
}

func TestPeerACPEditorPromptsAnswersCancelsAndLoads(t *testing.T) {
	s, _ := serveObliging(t)
	seen := s.runScript(
		"editor.mts",
		`[{"prompt": "Please refund", "choose": "allow_once"}, {"prompt": "Please refund", "choose": "reject_once"},
		{"prompt": "Please refund"}, {"prompt": "Now fail"}]`,
		binary,
		"acp",
		"support",
	)
	asks := `agent_message_chunk One moment please.\ntool_call refund \{"amount":59.9\}\n` +
		`permission refund \{"amount":59.9\}\n`
	assert.Regexp(t, `^session sess_\w+ true\n`+
		asks+`tool_call_update in_progress\ntool_call_update completed\nagent_message_chunk It said: refunded\n`+
		`done end_turn\n`+
		asks+`tool_call_update failed\nagent_message_chunk It said: A person denied.*\ndone end_turn\n`+
		asks+`(.*\n)*done cancelled\ndone the turn failed \(quota\)`, seen)

	id := strings.Fields(seen)[1]
	cancelled, _ := s.run(0, "turns", "--status", "cancelled")
	assert.Contains(t, cancelled, id)
	seen = s.runScript("editor.mts", `[{"load": "`+id+`"}, {"prompt": "Hi"}]`, binary, "acp", "support")
	assert.Regexp(
		t,
		`(?s)true\nuser_message_chunk Please refund\nagent_message_chunk One moment please.\ntool_call refund.*`+
			`user_message_chunk Now fail\n`+
			`done loaded\nagent_message_chunk Hello there.\ndone end_turn\n$`,
		seen,
	)
	assert.NotContains(t, seen, "permission")

	seen = s.runScript(
		"editor.mts",
		`[{"prompt": "Please refund", "choose": "allow_always"}]`,
		binary,
		"acp",
		"--local",
		"--data",
		"own",
		"support",
	)
	assert.Contains(t, seen, "It said: refunded\ndone end_turn\n")
}

// What needs an AWS account or a package from elsewhere is left out, as is what other tests run, and a make target is
// only looked up.
func TestPeerShellRunsTheCommandsInTheDocs(t *testing.T) {
	s, _ := serveObliging(t)
	require.NoError(t, os.MkdirAll(filepath.Join(s.dir, "bin"), 0o700))
	require.NoError(t, os.Symlink(binary, filepath.Join(s.dir, "bin", "turnbook")))
	s.program, s.env = "/bin/bash", append(s.env, "PATH="+filepath.Join(s.dir, "bin")+":/usr/bin:/bin")
	elsewhere := regexp.MustCompile(`(?m)\b(aws|npx|npm|go|docker|llama-server|ollama) |turnbook (serve|init)|` +
		`local\.yaml|\$CALLBACK_TOKEN|SESSION CALL|openapi\.yaml|next\.yaml|--save`)
	prelude := `set -eo pipefail; curl() { command curl -sS --fail-with-body "$@"; }; ` +
		`make() { command make -C ` + testproc.Root() + ` -n "$@" >/dev/null; }` + "\n"
	ran := 0
	for _, page := range pages(t) {
		for _, block := range codeBlocks(t, page, "sh") {
			if elsewhere.MatchString(block) {
				block = strings.Join(regexp.MustCompile(`(?m)^make .*`).FindAllString(block, -1), "\n")
			}
			s.run(0, "-c", prelude+strings.ReplaceAll(block, "http://127.0.0.1:8787", s.getenv("TURNBOOK_URL")))
			ran += strings.Count(block, "\n")
		}
	}
	assert.Greater(t, ran, 15)
}
