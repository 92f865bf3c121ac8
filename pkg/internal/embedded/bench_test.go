package embedded

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const usersAtOnce = 32

// bench is an embedded server on loopback HTTP, with an instant model and tool.
type bench struct {
	*testing.B
	url, toolURL string
	http         *http.Client
	sessions     atomic.Int64
}

func newBench(b *testing.B) *bench {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	sim := agentsim.New("key", func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round == 0 {
			return agentsim.Step{Calls: []agentsim.Call{{Name: "track", Arguments: "{}"}}}
		}
		return agentsim.Step{Say: []string{"Done."}}
	}, agentsim.Quirks{})
	model := httptest.NewServer(sim)
	tool := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	current, err := config.Parse("bench", fmt.Appendf(nil, `
providers: {main: {kind: openai-chat, base_url: "%s/v1", api_key: "env:KEY"}}
tools: {track: {http: {url: %q}}}
agents: {a: {provider: main, model: m, tools: [track]}}`, model.URL, tool.URL))
	require.NoError(b, err)
	server, err := Open(b.Context(), b.TempDir(), Options{
		Config: current, Secrets: &secret.Resolver{Getenv: func(string) string { return "key" }},
		Providers: provider.NewTransport(), Tools: outbound.NewTransport(),
	})
	require.NoError(b, err)
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	served := make(chan error)
	go func() { served <- server.Serve(b.Context(), listener, auth.HashKey("key")) }()
	b.Cleanup(func() {
		require.NoError(b, errors.Join(<-served, server.Close()))
		sim.Close()
		model.Close()
		tool.Close()
	})
	return &bench{
		B:       b,
		url:     "http://" + listener.Addr().String(),
		toolURL: tool.URL,
		http:    &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: usersAtOnce}},
	}
}

func (b *bench) post(url, body string) string {
	request, err := http.NewRequestWithContext(b.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(b, err)
	request.Header.Set("Authorization", "Bearer key")
	response, err := b.http.Do(request)
	require.NoError(b, err)
	answer, err := io.ReadAll(response.Body)
	require.NoError(b, errors.Join(err, response.Body.Close()))
	return string(answer)
}

// turn is in a new session.
func (b *bench) turn() {
	url := fmt.Sprintf("%s/v1/sessions/s%d/turns?wait=60", b.url, b.sessions.Add(1))
	require.Contains(b, b.post(url, `{"agent": "a", "input": "Track it"}`), `"status":"completed"`)
}

// BenchmarkFloor is what a durable one-tool turn cannot do without: four exchanges, each with a synced write.
func BenchmarkFloor(b *testing.B) {
	bench := newBench(b)
	log, err := os.Create(filepath.Join(b.TempDir(), "log"))
	require.NoError(b, err)
	for b.Loop() {
		for range 4 {
			bench.post(bench.toolURL, "{}")
			_, err := log.Write(make([]byte, 512))
			require.NoError(b, errors.Join(err, log.Sync()))
		}
	}
	require.NoError(b, log.Close())
}

func BenchmarkOneToolTurn(b *testing.B) {
	bench := newBench(b)
	for b.Loop() {
		bench.turn()
	}
}

func BenchmarkOneToolTurnsAtOnce(b *testing.B) {
	bench := newBench(b)
	b.ResetTimer()
	var users errgroup.Group
	users.SetLimit(usersAtOnce)
	for range b.N {
		users.Go(func() error { bench.turn(); return nil })
	}
	_ = users.Wait()
}
