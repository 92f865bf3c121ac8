package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/turnbook/turnbook/pkg/client"
)

// endless repeats a text for ever.
type endless string

func (e endless) Read(p []byte) (n int, _ error) {
	for n+len(e) <= len(p) {
		n += copy(p[n:], e)
	}
	return n, nil
}

// overLimit is a request and what its refusal must say.
type overLimit struct {
	name, path, key string
	body            func() io.Reader
	names           string
}

func overLimits() []overLimit {
	turn := func(format string, args ...any) func() io.Reader {
		body := fmt.Sprintf(`{"agent": "support", `+format+`}`, args...)
		return func() io.Reader { return strings.NewReader(body) }
	}
	const path, large = "s/turns", 3 << 20
	text := strings.Repeat("x", large)
	fine := turn(`"input": "hi"`)
	return []overLimit{
		{"an endless body", path, "", func() io.Reader { return endless(" ") }, "4 MiB"},
		{"nesting", path, "", turn(`"input": "hi", "metadata": %s`, strings.Repeat("[", large)), "100 levels"},
		{"values", path, "", turn(`"input": [%s0]`, strings.Repeat("0,", large/2)), "200,000"},
		{"parts", path, "", turn(`"input": [%s0]`, strings.Repeat("0,", 199_000)), "1 to 100 parts"},
		{"metadata", path, "", turn(`"input": "hi", "metadata": {"a": [%s{}]}`, strings.Repeat("{},", 99_000)), "16 KiB"},
		{"output_schema", path, "", turn(`"input": "hi", "output_schema": {"title": %q}`, text), "64 KiB"},
		{"a user's id", path, "", turn(`"input": "hi", "user": %q`, text), "256 bytes"},
		{"a session's id", text[:100_000] + "/turns", "", fine, "1 to 128"},
		{"an idempotency key", path, text[:100_000], fine, "256 bytes"},
		{"wait", path + "?wait=61", "", fine, "60"},
	}
}

// cappedServer has a tool whose answer never ends. The cap counts all that the server maps to write to.
func cappedServer(t testing.TB) *shell {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, endless("x")) })
	s.editConfig(
		"openai-agents",
		"openai-chat",
		"agents: {",
		"agents: {careful: {provider: main, model: m, tools: [refund], approval: ask}, ",
	)
	server, _ := s.serve()
	require.NoError(
		t,
		unix.Prlimit(server.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: 320 << 20, Max: 320 << 20}, nil),
	)
	return s
}

func (o overLimit) isRefused(s *shell) {
	request, err := http.NewRequestWithContext(
		s.Context(),
		http.MethodPost,
		s.getenv("TURNBOOK_URL")+"/v1/sessions/"+o.path,
		o.body(),
	)
	require.NoError(s, err)
	request.Header = http.Header{"Authorization": {"Bearer key"}, "Idempotency-Key": {o.key}}
	response, err := http.DefaultClient.Do(request)
	require.NoError(s, err, o.name)
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s, err, o.name)
	assert.Equal(s, 4, response.StatusCode/100, o.name)
	assert.Contains(s, string(answer), o.names, o.name)
}

func TestInputPastEachLimitIsRefusedUnderAMemoryCap(t *testing.T) {
	s := cappedServer(t)
	for _, over := range overLimits() {
		over.isRefused(s)
	}
	var err error
	for n := 0; err == nil && n < 200; n++ {
		_, err = s.client().Send(t.Context(), "busy", client.TurnRequest{Agent: "careful", Input: client.Text("Refund it")})
	}
	assert.ErrorContains(t, err, "100")

	turn, err := s.client().Run(t.Context(), "s", refundRequest())
	require.NoError(t, err)
	assert.Contains(t, turn.Output[max(0, len(turn.Output)-200):], "[Cut: ")
}

func BenchmarkARefusalOf(b *testing.B) {
	s := cappedServer(b)
	for _, over := range overLimits() {
		b.Run(over.name, func(b *testing.B) {
			for b.Loop() {
				over.isRefused(s)
			}
		})
	}
}
