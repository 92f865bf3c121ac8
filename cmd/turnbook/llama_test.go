//go:build peers

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

const (
	// llamaContext is small so that it fills quickly. It still holds a chunk of a compaction and its summary.
	llamaContext = 1024
	llamaSession = "local"
	// llamaTurnTimeout allows for the wait behind other tests' calls, since the server takes one at a time.
	llamaTurnTimeout = 3 * time.Minute
)

// These tests run the binary against llama.cpp and a real model. The model's words may differ from one processor to
// another, so the tests check only the structure of what comes back.
func TestRealModel(t *testing.T) {
	address := startLlama(t)
	every := []string{"openai-chat", "openai-responses", "anthropic-messages"}
	checks := []struct {
		name  string
		run   func(*llamaShell)
		kinds []string
	}{
		{"AnAnswerIsStreamed", (*llamaShell).checkStreaming, every},
		{"AToolRunsOnce", (*llamaShell).checkToolCall, every},
		{"OutputMatchesItsSchema", (*llamaShell).checkOutputSchema, every},
		{"AFullContextIsCompacted", (*llamaShell).checkOverflow, every},
		{"ASessionOutlivesNewInstructions", (*llamaShell).checkNewInstructions, every},
		// These are slow, and no driver has a part in them.
		{"ContextTokensCompactsEarly", (*llamaShell).checkContextTokens, every[:1]},
		{"ASessionOutlivesAnInputThatIsTooLong", (*llamaShell).checkLongInput, every[:1]},
	}
	for _, check := range checks {
		for _, kind := range check.kinds {
			t.Run(check.name+"/"+kind, func(t *testing.T) {
				check.run(&llamaShell{shell: newShell(t, "TURNBOOK_API_KEY=key"), test: t, kind: kind, llama: address})
			})
		}
	}
}

// startLlama returns the address of a llama-server that has loaded the model.
func startLlama(t *testing.T) string {
	program := os.Getenv("LLAMA_SERVER")
	require.NotEmpty(t, program, "run this suite with make test-model")
	addresses, err := testproc.FreeAddresses(t.Context(), 1)
	require.NoError(t, err)
	host, port, err := net.SplitHostPort(addresses[0])
	require.NoError(t, err)
	logFile, err := os.Create(filepath.Join(t.TempDir(), "llama.log"))
	require.NoError(t, err)

	server := exec.CommandContext(t.Context(), program,
		"--model", os.Getenv("LLAMA_MODEL"),
		"--chat-template-file", filepath.Join(testproc.Root(), "internal", "peers", "llama", "chat.jinja"),
		"--host", host,
		"--port", port,
		"--ctx-size", fmt.Sprint(llamaContext),
		"--parallel", "1",
		// Its threads spin while they wait for each other, which is very slow on a busy machine.
		"--threads", "1",
		"--cache-ram", "512",
		"--offline",
	)
	// It takes settings from LLAMA_ARG_ variables, so it gets none of ours.
	server.Env = []string{"HOME=" + t.TempDir()}
	server.Stdout = logFile
	server.Stderr = logFile
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait()
		_ = logFile.Close()
		if t.Failed() {
			logged, _ := os.ReadFile(logFile.Name())
			t.Logf("The end of llama-server's log:\n%s", logged[max(0, len(logged)-2000):])
		}
	})

	// It listens before it has loaded the model, and answers 503 until then.
	address := "http://" + addresses[0]
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"/health", nil)
		require.NoError(c, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(c, err)
		_ = response.Body.Close()
		require.Equal(c, http.StatusOK, response.StatusCode)
	}, time.Minute, 50*time.Millisecond)
	return address
}

// llamaShell talks to one session of an agent whose provider is llama-server.
type llamaShell struct {
	*shell
	test        *testing.T
	kind, llama string
}

// serveAgent starts Turnbook with no API key for its provider. settings are more keys of the agent's, and sections are
// more lines of the config.
func (s *llamaShell) serveAgent(settings string, sections ...string) *exec.Cmd {
	baseURL := s.llama
	if strings.HasPrefix(s.kind, "openai") {
		baseURL += "/v1"
	}
	s.write("turnbook.yaml", fmt.Sprintf(`
providers: {llama: {kind: %s, base_url: %q}}
agents: {helper: {provider: llama, model: smollm2, instructions: You help a shop., temperature: 0, %s}}
%s`, s.kind, baseURL, settings, strings.Join(sections, "\n")))
	s.run(0, "validate")
	server, _ := s.serve()
	return server
}

// oneSentence is the setting that ends each answer at its first full stop. A summary has no token limit, and so small a
// model would otherwise repeat itself until the context is full, which is slow.
func (s *llamaShell) oneSentence() string {
	if s.kind == "anthropic-messages" {
		return `params: {stop_sequences: ["."]}`
	}
	return `params: {stop: ["."]}`
}

func llamaRequest(input string) client.TurnRequest {
	return client.TurnRequest{Agent: "helper", Input: client.Text(input)}
}

// finish runs a turn until it has ended, in any way.
func (s *llamaShell) finish(request client.TurnRequest) client.Turn {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), llamaTurnTimeout)
	defer cancel()
	ended, err := s.client().Run(ctx, llamaSession, request)
	require.NoError(s, err, "the last error was: %v", ended.LastError)
	return ended
}

// complete runs a turn that must complete.
func (s *llamaShell) complete(request client.TurnRequest) client.Turn {
	s.Helper()
	ended := s.finish(request)
	require.Equal(s, client.Completed, ended.Status, "%v; the output was %q", ended.Error, ended.Output)
	assert.Equal(s, "final", ended.Usage.Status)
	return ended
}

func (s *llamaShell) countEvents(eventType string) (count int) {
	for recorded, err := range s.client().Events(s.Context(), llamaSession, 0) {
		require.NoError(s, err)
		if recorded.Type == eventType {
			count++
		}
	}
	return count
}

func (s *llamaShell) checkStreaming() {
	const limit = 64
	s.serveAgent(fmt.Sprint("max_output_tokens: ", limit))
	ctx, cancel := context.WithTimeout(s.Context(), llamaTurnTimeout)
	defer cancel()
	request := llamaRequest("Tell a long story.")
	request.Stream = true
	sent, err := s.client().Send(ctx, llamaSession, request)
	require.NoError(s, err)

	var deltas int
	var shown string
	var ended client.TurnEnded
	for update, err := range s.client().FollowTurn(ctx, sent) {
		require.NoError(s, err)
		assert.False(s, update.Anew, "the message did not go on from its deltas")
		if update.Seq == 0 {
			deltas++
		}
		shown += update.Text
		ended, _ = update.Payload().(client.TurnEnded)
	}
	require.Equal(s, client.Completed, ended.Status, ended.Error)
	assert.Positive(s, deltas)
	assert.Equal(s, ended.Output, shown)
	require.Equal(s, "final", ended.Usage.Status)
	assert.Positive(s, *ended.Usage.InputTokens)
	assert.Positive(s, *ended.Usage.OutputTokens)
	assert.LessOrEqual(s, *ended.Usage.OutputTokens, int64(limit))
}

func (s *llamaShell) checkToolCall() {
	bodies := make(chan string, 100)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		_, _ = io.WriteString(w, "refunded")
	}))
	s.Cleanup(shop.Close)
	s.serveAgent("tools: [refund], tool_choice: required, max_output_tokens: 64, max_steps: 4", fmt.Sprintf(`
tools:
  refund:
    description: Refund an order
    parameters: {type: object, properties: {order: {enum: ["7", "8"]}}, required: [order], additionalProperties: false}
    http: {url: %q}`, shop.URL))

	// The input has the form of the examples in the chat template.
	ended := s.complete(llamaRequest("Refund order 7."))
	require.Len(s, bodies, 1, "the output was %q", ended.Output)
	assert.Regexp(s, `"order": ?"[78]"`, <-bodies)
	assert.Equal(s, 1, s.countEvents("tool.finished"))
	assert.Equal(s, 2, s.countEvents("model.responded"))
}

func (s *llamaShell) checkOutputSchema() {
	const question = "Is it sunny?"
	const schema = `{"additionalProperties":false,"properties":{"sunny":{"type":"boolean"}},` +
		`"required":["sunny"],"type":"object"}`
	s.serveAgent("max_output_tokens: 64, output_retries: 0")
	// llama.cpp constrains decoding only on Chat Completions. Elsewhere the model needs examples to copy.
	if s.kind != "openai-chat" {
		_, err := s.client().OpenSession(s.Context(), client.SessionOptions{ID: llamaSession, Agent: "helper"})
		require.NoError(s, err)
		example := fmt.Sprintf(
			`{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]}`,
			question+"\nAnswer with JSON that matches this schema: "+schema,
			`{"sunny": true}`,
		)
		for range 3 {
			s.call("POST", "/v1/sessions/"+llamaSession+"/context", example, new(any))
		}
	}
	request := llamaRequest(question)
	request.OutputSchema = json.RawMessage(schema)
	ended := s.complete(request)
	var answer map[string]bool
	require.NoError(s, json.Unmarshal(ended.OutputJSON, &answer))
	assert.Contains(s, []map[string]bool{{"sunny": true}, {"sunny": false}}, answer)
}

// textOfTokens returns about that many of the model's tokens.
func textOfTokens(count int) string {
	const tenTokens = "Another customer returned several broken chairs yesterday morning again. "
	return strings.Repeat(tenTokens, count/10)
}

func (s *llamaShell) checkOverflow() {
	s.serveAgent("max_output_tokens: 16, " + s.oneSentence())
	// Each of these fits, and the two together do not.
	for range 2 {
		s.complete(llamaRequest(textOfTokens(llamaContext / 2)))
	}
	assert.Positive(s, s.countEvents("history.compacted"))
	s.complete(llamaRequest("Hello"))
}

func (s *llamaShell) checkContextTokens() {
	s.serveAgent(fmt.Sprintf("max_output_tokens: 16, context_tokens: %d, %s", llamaContext/3, s.oneSentence()))
	// These turns fit in the server's context together, so only the setting can cause a compaction.
	for range 3 {
		s.complete(llamaRequest(textOfTokens(llamaContext / 7)))
	}
	assert.Positive(s, s.countEvents("history.compacted"))
}

func (s *llamaShell) checkLongInput() {
	s.serveAgent("max_output_tokens: 16, " + s.oneSentence())
	s.complete(llamaRequest("Hello"))
	// Each digit is a token, so this input is too long even for the smallest chunk of a compaction.
	refused := s.finish(llamaRequest(strings.Repeat("1", llamaContext*5/4)))
	require.Equal(s, client.Failed, refused.Status)
	assert.Equal(s, "context_length", refused.Error.Code, refused.Error.Message)
	s.complete(llamaRequest("Hello again"))
}

// After an edit, earlier answers are rebuilt from their text, and no longer sent in the form that the server gave them.
func (s *llamaShell) checkNewInstructions() {
	server := s.serveAgent("max_output_tokens: 64, " + s.oneSentence())
	s.complete(llamaRequest("Hello"))
	stop(s.test, server)
	s.editConfig("You help a shop.", "You help a library.")
	s.serve()
	s.complete(llamaRequest("Hello again"))
}
