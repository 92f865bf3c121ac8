package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
)

func TestInitAndRunLocalAnswerWithEitherVendorsKey(t *testing.T) {
	for vendor, path := range map[string]string{"OPENAI": "/v1", "ANTHROPIC": ""} {
		t.Run(vendor, func(t *testing.T) {
			s := newShell(t)
			_, complaint := s.run(1, "init")
			assert.Contains(t, complaint, "neither OPENAI_API_KEY nor ANTHROPIC_API_KEY is set")

			sim := agentsim.New("sk-test", agentsim.Script(agentsim.Step{Say: []string{"Hello there."}}), agentsim.Quirks{})
			provider := httptest.NewServer(sim)
			t.Cleanup(provider.Close)
			t.Cleanup(sim.Close)
			s.env = append(s.env, vendor+"_API_KEY=sk-test", vendor+"_BASE_URL="+provider.URL+path)
			s.run(0, "init")
			_, complaint = s.run(1, "init")
			assert.Contains(t, complaint, "turnbook.yaml exists")
			answer, _ := s.run(0, "run", "--local", "Hi")
			assert.Equal(t, "Hello there.\n", answer)
			s.run(2, "run", "--local", "assistant")

			schema, _ := s.run(0, "schema")
			assert.Equal(t, schema, s.read("turnbook.schema.json"))
			s.editConfig("#   ", "  ", "# tools", "tools", "# prices", "prices")
			_, complaint = s.run(1, "validate")
			assert.Contains(t, complaint, `cache_read: "FILL_IN" is not a price; write USD per million tokens`)
			s.editConfig("FILL_IN", "2")
			_, complaint = s.run(0, "validate")
			assert.Empty(t, complaint)
			s.editConfig("cache_read: 2, ", "")
			_, complaint = s.run(0, "validate")
			assert.Contains(t, complaint, "there is no cache_read")
		})
	}
}

func TestInitAndRunLocalAnswerOnBedrock(t *testing.T) {
	for name, env := range map[string][]string{
		"key":         {"AWS_BEARER_TOKEN_BEDROCK=sk-test"},
		"credentials": {"AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=sk-test"},
	} {
		t.Run(name, func(t *testing.T) {
			sim := agentsim.New("sk-test", agentsim.Script(agentsim.Step{Say: []string{"Hello there."}}), agentsim.Quirks{})
			provider := httptest.NewServer(sim)
			t.Cleanup(provider.Close)
			t.Cleanup(sim.Close)
			s := newShell(t, append(env, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME="+provider.URL, noAWSConfig, noAWSCredentials)...)
			s.run(0, "init")
			answer, _ := s.run(0, "run", "--local", "Hi")
			assert.Equal(t, "Hello there.\n", answer)

			if name == "credentials" {
				// The variable for a key is read only if the config names it.
				s.env = append(s.env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_BEARER_TOKEN_BEDROCK=sk-test")
				_, complaint := s.run(1, "run", "--local", "Hi")
				assert.Contains(t, complaint, "api_key: env:AWS_BEARER_TOKEN_BEDROCK")
			}
		})
	}
}

// These keep the AWS SDK from the files of whoever runs the tests.
const noAWSConfig, noAWSCredentials = "AWS_CONFIG_FILE=none", "AWS_SHARED_CREDENTIALS_FILE=none"

func TestInitPrefersAVendorsKeyUnlessItIsToldTheProvider(t *testing.T) {
	s := newShell(t, "ANTHROPIC_API_KEY=sk-test", "AWS_ACCESS_KEY_ID=test", "AWS_REGION=eu-west-1", noAWSConfig)
	s.run(0, "init")
	assert.Contains(t, s.read("turnbook.yaml"), "kind: anthropic-messages")
	s.run(0, "init", "--provider", "bedrock", "--config", "aws.yaml")
	assert.Regexp(t, `(?s)region: "eu-west-1".*model: eu\.amazon`, s.read("aws.yaml"))
	s.run(0, "validate", "--aws", "--config", "aws.yaml")
	_, complaint := s.run(1, "init", "--provider", "bedrok", "--config", "other.yaml")
	assert.Contains(t, complaint, "one of openai, anthropic, bedrock")
}

func TestValidateRefusesWhatBedrockCannotBeGiven(t *testing.T) {
	s := newShell(t)
	configure := func(models, agent string) {
		s.write("turnbook.yaml", "providers: {aws: {kind: bedrock-converse, aws: {region: us-east-1, models: ["+models+
			"]}}}\nagents: {a: {provider: aws, "+agent+"}}")
	}
	for _, junk := range []string{
		"*", "anthropic.*", "us.anthropic.claude-?", "a/b", "a b", "${aws:username}", "arn:aws:s3:::bucket",
		"arn:aws:bedrock:*:111111111111:inference-profile/x", "arn:aws:bedrock:us-east-1::foundation-model/*",
	} {
		quoted := strconv.Quote(junk)
		for _, place := range [][2]string{
			{quoted, "model: m"},
			{"m", "model: " + quoted},
			{"m", "model: m, fallback: [{provider: aws, model: " + quoted + "}]"},
		} {
			configure(place[0], place[1])
			_, complaint := s.run(1, "validate", "--aws")
			assert.Contains(t, complaint, "cannot grant the model "+quoted)
		}
	}
	for agent, want := range map[string]string{
		"model: us.amazon.nova-pro-v1:0, reasoning_effort: low": "has no reasoning_effort on Bedrock",
		"model: openai.gpt-oss-120b-1:0, reasoning_effort: max": "use one of: low, medium, high",
	} {
		configure("m", agent)
		_, complaint := s.run(1, "validate")
		assert.Contains(t, complaint, want)
	}
}

func TestChatAsksInPlaceAndResumesWhereItWasLeft(t *testing.T) {
	s := newShell(t)
	s.configure(refundThenReport, refunding)
	s.editConfig("{refund: {", "{refund: {approval: ask, ", "openai-agents", "openai-chat")
	s.typed = "Refund it\nyes\n"
	answers, _ := s.run(3, "chat", "--local")
	assert.Empty(t, answers, "a piped line answered the approval")

	const question, prompt = `Allow refund {"order_id":"7"}? [y/N/always]`, "> "
	shown := s.chatAtTerminal(
		question,
		"n",
		prompt,
		"Refund it again",
		question,
		"always",
		prompt,
		"And again",
		prompt,
		"/exit",
	)
	assert.Regexp(
		t,
		`(?s)main, with support.*you said.*Refund it.*A person denied this call.*allow, by the command line.*refunded.*`+
			`refunded`,
		shown,
	)
	assert.Equal(t, 2, strings.Count(shown, question))
	s.run(1, "chat", "--local", "--session", "new", "suport")
	s.run(2, "agents", "improt")
	s.run(2, "chat", "--local", "another")
}

// chatAtTerminal takes pairs of what to wait for and what to type then, and returns all that was shown.
func (s *shell) chatAtTerminal(script ...string) string {
	return s.atTerminal(s.command("chat", "--local"), script...)
}

func (s *shell) atTerminal(chat *exec.Cmd, script ...string) string {
	chat.Stdin = nil
	chat.Stdout = nil
	chat.Stderr = nil
	terminal, err := pty.Start(chat)
	require.NoError(s, err)
	defer func() { _ = terminal.Close() }()
	defer time.AfterFunc(time.Minute, func() { _ = chat.Process.Kill() }).Stop()
	var shown bytes.Buffer
	for pair := range slices.Chunk(script, 2) {
		for from := shown.Len(); !strings.Contains(shown.String()[from:], pair[0]); {
			_, err := io.CopyN(&shown, terminal, 1)
			require.NoError(s, err, shown.String())
		}
		_, err := fmt.Fprintln(terminal, pair[1])
		require.NoError(s, err)
	}
	require.NoError(s, chat.Wait())
	return shown.String()
}

func TestAnInterruptInChatCancelsOnlyTheTurn(t *testing.T) {
	s := newShell(t)
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "slow" {
			return agentsim.Step{FailWith: "rate_limit_exceeded"}
		}
		return agentsim.Step{Say: []string{"Still here."}}
	}, nil)
	s.editConfig("openai-agents", "openai-chat")
	s.typed = "slow\nquick\n"
	chat := s.command("chat", "--local")
	lines := s.watch(chat)
	lines.until("trying again after")
	require.NoError(t, chat.Process.Signal(os.Interrupt))
	lines.until("the turn was cancelled")
	lines.until("Still here.")
	require.NoError(t, chat.Wait())
}

func TestARunBehindAWaitingTurnSaysWhy(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("agents: {", "agents: {careful: {provider: main, model: m, tools: [refund], approval: ask}, ")
	s.serve()
	s.run(3, "run", "careful", "Refund it", "--session", "s")
	second := s.command("run", "careful", "Any news?", "--session", "s")
	s.watch(second).until("an earlier turn of this session waits for an answer")
	require.NoError(t, second.Process.Signal(os.Interrupt))
	require.Error(t, second.Wait())
}

type watched struct {
	testing.TB
	*bufio.Scanner
}

// watch starts a command, with its two outputs as one.
func (s *shell) watch(command *exec.Cmd) watched {
	output, err := command.StdoutPipe()
	require.NoError(s, err)
	command.Stderr = command.Stdout
	require.NoError(s, command.Start())
	return watched{s.TB, bufio.NewScanner(output)}
}

func (w watched) until(text string) (lines []string) {
	for w.Scan() {
		lines = append(lines, w.Text())
		if strings.Contains(w.Text(), text) {
			return lines
		}
	}
	require.FailNow(w, "the output ended", "%q never came in %q", text, lines)
	return nil
}

func TestEventsFollowsAcrossARestartWithNoGapAndNoRepeat(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("openai-agents", "openai-chat")
	server, _ := s.serve()
	s.run(0, "run", "support", "Refund it", "--session", "s1")
	follower := s.command("events", "s1", "--follow", "--json")
	output := s.watch(follower)
	lines := output.until("turn.completed")
	require.NoError(t, server.Process.Kill())
	_ = server.Wait()
	s.run(5, "sessions")

	s.serve("--listen", strings.TrimPrefix(s.getenv("TURNBOOK_URL"), "http://"))
	s.run(0, "run", "support", "Refund it", "--session", "s1")
	all, _ := s.run(0, "events", "s1", "--json")
	assert.Equal(t, all, strings.Join(append(lines, output.until("turn.completed")...), "\n")+"\n")
	require.NoError(t, follower.Process.Signal(syscall.SIGINT))
	_ = follower.Wait()
	assert.Equal(t, 130, follower.ProcessState.ExitCode())
}

func TestADeploymentIsLookedAfterWithTablesOrJSON(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.serve()
	prints := func(pattern string, args ...string) string {
		t.Helper()
		output, _ := s.run(0, args...)
		assert.Regexp(t, pattern, output)
		return output
	}
	_, hint := s.run(0, "sessions")
	assert.Contains(t, hint, "There is no session yet")
	prints(`^\[\]\n$`, "approvals", "--json")

	s.call("POST", "/v1/sessions", `{"id": "s1", "agent": "demo", "title": "a\u001b[2J\tb"}`, &turn{})
	_, complaint := s.run(3, "run", "Refund order 7", "--session", "s1")
	prints(`^ID +AGENT.*\ns1 +demo +- +waiting +\(pending\) .* a\\x1b\[2J\\tb\n$`, "sessions")
	prints(`\ns1 +call_\w+ +approval +refund .* \{"amount":59.90,"order_id":"7"\}\n$`, "approvals", "list")
	var waiting []turn
	require.NoError(
		t,
		json.Unmarshal([]byte(prints(`"amount": 59.90`, "turns", "--status", "waiting", "--json")), &waiting),
	)
	prints("waiting", "turns", "wake", "s1", waiting[0].ID)
	_, remedy, _ := strings.Cut(complaint, "use turnbook ")
	prints("allow", strings.Fields(remedy)...)
	s.run(1, strings.Fields(strings.Replace(remedy, "allow", "deny", 1))...)
	require.Eventually(
		t,
		func() bool { return strings.Contains(prints("", "usage", "--records"), "$0.0026") },
		time.Minute,
		200*time.Millisecond,
	)
	prints(
		`^AGENT +TURNS +INPUT +CACHED +OUTPUT +COST\ndemo +1 +1200 +800 +100 +\$0.0026\n$`,
		"usage",
		"--group-by",
		"agent",
	)
	prints(`^day,input_tokens,.*\n.*,0.0026,final,1,0,0\n$`, "usage", "--csv", "--from", "2020-01-01")
	prints(`(?s)^   1 .* session.opened.*approval.resolved +allow, by the command line`, "events", "s1")
	prints(`^s1\n:4\n$`, "__complete", "events", "")

	secret := prints(`^tbk_\w+\n$`, "keys", "create", "--tenant", "acme", "--scopes", "read", "--expires-in", "90d")
	id := regexp.MustCompile(`key_\w+`).FindString(prints(`acme +- +read +active`, "keys", "--tenant", "acme"))
	prints("revoked", "keys", "revoke", id)
	prints(`(?s)^\{"seq":1,`, "sessions", "export", "s1")
	prints(`\ns1 `, "sessions", "delete", "s1")
	s.run(1, "sessions", "show", "s1")
	s.run(2, "sessions", "shwo")
	s.run(2, "usage", "--from", "May")
	s.env = append(s.env, "TURNBOOK_API_KEY="+secret)
	s.run(4, "sessions")

	prints(`^turnbook version \S+\n$`, "--version")
	prints("__start_turnbook", "completion", "bash")
}

func TestAnotherModuleImportsTheClientAndAGoTool(t *testing.T) {
	s := newShell(t)
	// With every requirement listed, Go reads only the modules that it builds. A fresh machine has no others.
	const module = "github.com/turnbook/turnbook"
	s.write("go.mod", strings.Replace(readPage(t, "go.mod"), module, "example.com/shop", 1)+
		fmt.Sprintf("require %[1]s v0.0.0\nreplace %[1]s => %[2]q\n", module, testproc.Root()))
	s.write("go.sum", readPage(t, "go.sum"))
	s.write("main.go", codeBlocks(t, "docs/client.md", "go")[0])
	build := exec.CommandContext(t.Context(), "go", "build", "-o", "shop", ".")
	build.Dir = s.dir
	build.Env = append(os.Environ(), "GOPROXY=off", "GOFLAGS=", "GOWORK=off")
	s.write("readme.go", `package main

import (
	"context"
	"fmt"

	"github.com/turnbook/turnbook/pkg/client"
)

func init() {
	ctx := context.Background()
`+codeBlocks(t, "README.md", "go")[0]+"}")
	s.write("tool.go", `package main

import (
	"context"

	"github.com/turnbook/turnbook/pkg/tool"
)

var _ = tool.New("ping", "Ping", func(context.Context, tool.Call, struct{}) (string, error) { return "pong", nil })
`)
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	s.env = append(s.env, "TURNBOOK_API_KEY=key")
	s.serve()
	s.program = filepath.Join(s.dir, "shop")
	answer, _ := s.run(0)
	assert.Regexp(t, `^(I am sorry[^$]*){2}Done: \$59.90 for order 1042`, answer)
}
