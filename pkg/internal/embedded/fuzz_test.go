package embedded

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// FuzzRequest has no workers, so nothing that a request names is ever called.
func FuzzRequest(f *testing.F) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	current, err := config.Parse("fuzz", []byte(`
providers: {p: {kind: openai-chat, base_url: "http://model.invalid", api_key: "env:KEY"}}
tools: {t: {http: {url: "http://tool.invalid"}}}
agents: {a: {provider: p, model: m, tools: [t]}}`))
	require.NoError(f, err)
	server, err := Open(f.Context(), f.TempDir(), Options{Config: current, Secrets: &secret.Resolver{}})
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, server.Close()) })
	front := &api.Server{
		Runtime:     server.runtime,
		Poll:        time.Second,
		OperatorKey: func(context.Context) (auth.KeyHash, error) { return auth.HashKey("key"), nil },
	}
	handler := front.Handler()

	const turn = `"agent": "a", "input": [{"type": "text", "text": "hi"}, {"type": "image", "media_type": ` +
		`"image/png", "data": "AAAA"}], "metadata": {"k": 1}`
	for _, seed := range [][4]string{
		{"POST", "sessions", "", `{"id": "s", "agent": "a", "user": "u", "title": "t", "permission_policy": "allow_all"}`},
		{"POST", "sessions/s/turns", "", `{` + turn + `, "if_busy": "interrupt", "output_schema": {"type": "object", ` +
			`"required": ["a"]}}`},
		{"SQS", "", "", `{` + turn + `, "session_id": "q", "tenant": "x", "idempotency_key": "k"}`},
		{"POST", "sessions/s/calls/call_3_x/result", "", `{"output": [{"type": "text", "text": "ok"}]}`},
		{"POST", "sessions/s/calls/call_3_x/approval", "", `{"decision": "allow"}`},
		{"POST", "sessions/s/fork", "", `{"at_seq": 2}`},
		{"POST", "sessions/s/messages", "", `{"messages": [{"role": "user", "content": "hi"}]}`},
		{"POST", "sessions/s/tokens", "", `{"expires_in": 60}`},
		{"POST", "keys", "", `{"tenant": "x", "scopes": ["read"]}`},
		{"POST", "agents", "", `{"name": "b", "provider": "p", "model": "m", "tools": ["t"], "turn_timeout": "1m", ` +
			`"budget": {"turn_usd": 0.5}}`},
		{"POST", "agents/import", "provider=p&name=c", `{"model": "m", "tools": [{"type": "function", "name": "t"}, ` +
			`{"type": "mcp", "server_label": "d"}]}`},
		{"POST", "agents/a/ag-ui", "", `{"threadId": "g", "runId": "1", "messages": [{"id": "1", "role": "user", ` +
			`"content": "hi"}], "tools": [{"name": "f"}]}`},
		{"GET", "sessions/s/events", "after=1&limit=2", ""},
		{"GET", "sessions", "cursor=MDE&user=u", ""},
		{"GET", "usage", "group_by=day,user&from=2026-01-01&to=2026-02-01T00:00:00Z&format=csv", ""},
		{"GET", "usage/records", "cursor=MDE", ""},
	} {
		f.Add(seed[0], seed[1], seed[2], seed[3])
	}
	f.Fuzz(func(t *testing.T, method, path, query, body string) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		answer := httptest.NewRecorder()
		if method != "SQS" {
			request := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", strings.NewReader(body))
			request.Method = method
			request.URL = &url.URL{Path: "/v1/" + path, RawQuery: query}
			request.Header = http.Header{"Authorization": {"Bearer key"}}
			handler.ServeHTTP(answer, request)
		} else if problem, _ := front.Submit(ctx, "id", []byte(body)); problem != nil {
			answer.Code = problem.Status
		}
		if ctx.Err() == nil {
			require.Less(t, answer.Code, http.StatusInternalServerError, answer.Body)
		}
	})
}
