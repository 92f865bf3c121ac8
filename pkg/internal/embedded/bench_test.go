package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// BenchmarkOneToolTurn times a turn in a new session over loopback HTTP, with an instant simulator and tool.
func BenchmarkOneToolTurn(b *testing.B) {
	sim := agentsim.New("key", agentsim.Script(
		agentsim.Step{Calls: []agentsim.Call{{Name: "track", Arguments: "{}"}}}, agentsim.Step{Say: []string{"It is on its way."}},
	), agentsim.Quirks{})
	simServer, tool := httptest.NewServer(sim), httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer tool.Close()
	defer simServer.Close()
	defer sim.Close()
	current, err := config.Parse("bench", fmt.Appendf(nil, `
providers: {main: {kind: openai-agents, base_url: "%s/v1", api_key: "env:KEY"}}
tools: {track: {http: {url: %q}}}
agents: {a: {provider: main, model: m, tools: [track]}}`, simServer.URL, tool.URL))
	require.NoError(b, err)
	server, err := Open(b.Context(), b.TempDir(), Options{
		Config: current, Secrets: &secret.Resolver{Getenv: func(string) string { return "key" }},
		Providers: provider.NewTransport(), Tools: outbound.NewTransport(),
	})
	require.NoError(b, err)
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	ctx, stop := context.WithCancel(b.Context())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, listener, api.HashKey("key")) }()

	for i := 0; b.Loop(); i++ {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost,
			fmt.Sprintf("http://%s/v1/sessions/s%d/turns?wait=60", listener.Addr(), i), strings.NewReader(`{"agent": "a", "input": "Where is it?"}`))
		require.NoError(b, err)
		request.Header.Set("Authorization", "Bearer key")
		response, err := http.DefaultClient.Do(request)
		require.NoError(b, err)
		turn, err := io.ReadAll(response.Body)
		require.NoError(b, errors.Join(err, response.Body.Close()))
		require.Contains(b, string(turn), `"output":"It is on its way."`)
	}
	stop()
	require.NoError(b, errors.Join(<-served, server.Close()))
}
