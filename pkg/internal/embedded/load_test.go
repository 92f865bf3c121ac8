package embedded

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/memnet"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const loadConfig = `
providers:
  main: {kind: openai-chat, base_url: "http://model.invalid/v1", api_key: "env:KEY", idle_timeout: 1h}
  rambling: {kind: openai-chat, base_url: "http://app.invalid/large", api_key: "env:KEY", idle_timeout: 90s}
tools:
  quick: {http: {url: "http://app.invalid/quick"}}
  hung: {http: {url: "http://app.invalid/hung"}, timeout: 10m}
  large: {http: {url: "http://app.invalid/large"}, timeout: 10m}
notify:
  quick: {webhook: {url: "http://app.invalid/heard", secret: "env:KEY"}}
  hung: {webhook: {url: "http://app.invalid/hung", secret: "env:KEY"}}
agents:
  a: {provider: main, model: m, tools: [quick, hung, large], turn_timeout: 15m}
  rambles: {provider: rambling, model: m}
  tells-quick: {provider: main, model: m, notify: [quick]}
  tells-hung: {provider: main, model: m, notify: [hung]}
runtime: `

const testKey = "whsec_0123456789abcdefghijklmnopqrstuv"

// loaded is an embedded server on synctest's clock. An input that names a tool calls it, and one that starts with
// "slow" takes the model ten minutes.
type loaded struct {
	*testing.T
	network  memnet.Network
	http     *http.Transport
	sessions atomic.Int64
	// thinking counts the slow model calls, hung the requests that hang, and heard the quick target's notifications.
	thinking, hung, heard atomic.Int64
	// takenLarge counts the large answers of which the server has taken 2 MB. They end a minute after that.
	takenLarge atomic.Int64
}

func underLoad(t *testing.T, runtime string, test func(*loaded)) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	synctest.Test(t, func(t *testing.T) {
		l := &loaded{T: t}
		l.http = l.network.Transport()
		sim := agentsim.New(testKey, l.model, agentsim.Quirks{})
		defer time.Sleep(time.Minute)
		defer sim.Close()
		defer l.network.Serve("model.invalid", sim)()
		defer l.network.Serve("app.invalid", http.HandlerFunc(l.serveApp))()
		current, err := config.Parse("load", []byte(loadConfig+runtime))
		require.NoError(t, err)
		server, err := Open(t.Context(), t.TempDir(), Options{
			Config: current, Secrets: &secret.Resolver{Getenv: func(string) string { return testKey }},
			Providers: l.http, Tools: l.http,
		})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		listener := l.network.Listen("turnbook.invalid")
		served := make(chan error)
		go func() { served <- server.Serve(ctx, listener, auth.HashKey(testKey)) }()
		defer func() {
			stop()
			assert.NoError(t, errors.Join(<-served, server.Close()))
		}()
		test(l)
	})
}

func (l *loaded) model(prompt agentsim.Prompt) agentsim.Step {
	done := agentsim.Step{Say: []string{"Done."}}
	switch {
	case strings.HasPrefix(prompt.Input, "slow"):
		l.thinking.Add(1)
		done.Think = 10 * time.Minute
	case prompt.Round == 0 && slices.Contains([]string{"quick", "hung", "large"}, prompt.Input):
		return agentsim.Step{Calls: []agentsim.Call{{Name: prompt.Input, Arguments: "{}"}}}
	}
	return done
}

func (l *loaded) serveApp(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	switch r.URL.Path {
	case "/hung":
		l.hung.Add(1)
		<-r.Context().Done()
	case "/large", "/large/chat/completions":
		for range 40 {
			_, _ = fmt.Fprintf(w, `data: {"choices": [{"delta": {"content": "%s"}}]}`+"\n\n", strings.Repeat("x", 50_000))
		}
		l.takenLarge.Add(1)
		time.Sleep(time.Minute)
		_, _ = io.WriteString(w, `data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}`+"\n\ndata: [DONE]\n\n")
	case "/heard":
		l.heard.Add(1)
	}
}

func (l *loaded) app(tenant string) *client.Client {
	return &client.Client{URL: "http://turnbook.invalid", Key: testKey, Tenant: tenant, Transport: l.http}
}

// send starts turns in new sessions, and returns once nothing more can happen without time passing.
func (l *loaded) send(count int, tenant, input string) []client.Turn {
	return l.sendTo("a", count, tenant, input)
}

func (l *loaded) sendTo(agent string, count int, tenant, input string) (turns []client.Turn) {
	for range count {
		var turn client.Turn
		path := fmt.Sprintf("/v1/sessions/s%d/turns", l.sessions.Add(1))
		body := map[string]any{"agent": agent, "input": input}
		require.NoError(l, l.app(tenant).Do(l.Context(), http.MethodPost, path, body, &turn))
		turns = append(turns, turn)
		synctest.Wait()
	}
	return turns
}

func (l *loaded) assertCompleted(tenant string, turns []client.Turn) {
	l.Helper()
	for _, turn := range turns {
		path := "/v1/sessions/" + turn.SessionID + "/turns/" + turn.ID
		require.NoError(l, l.app(tenant).Do(l.Context(), http.MethodGet, path, nil, &turn))
		assert.EqualValues(l, "completed", turn.Status)
	}
}

// dial sends the start of a request, and leaves the rest to the caller.
func (l *loaded) dial(start string) net.Conn {
	connection, err := l.http.DialContext(l.Context(), "tcp", "turnbook.invalid:80")
	require.NoError(l, err)
	_, err = io.WriteString(connection, start)
	require.NoError(l, err)
	return connection
}

func getRequest(path, tenant string) string {
	return fmt.Sprintf("GET %s HTTP/1.1\r\nHost: t\r\nAuthorization: Bearer %s\r\nTurnbook-Tenant: %s\r\n\r\n",
		path, testKey, tenant)
}

const tenSlots = "{slots: {turns: 10, tools: 10, notifications: 10}}"

func TestOneTenantsSlowTurnsHoldUpNoOtherAndAllEndInTime(t *testing.T) {
	underLoad(t, tenSlots, func(l *loaded) {
		slow := l.send(24, "hog", "slow")
		assert.EqualValues(l, 8, l.thinking.Load())
		l.assertCompleted("quiet", l.send(3, "quiet", "quick"))
		time.Sleep(31 * time.Minute)
		l.assertCompleted("hog", slow)
	})
}

func TestAHungToolHoldsUpNoOtherToolOrTenantAndItsQueueIsOffTheClock(t *testing.T) {
	underLoad(t, tenSlots, func(l *loaded) {
		stuck := l.send(18, "hog", "hung")
		assert.EqualValues(l, 6, l.hung.Load())
		l.assertCompleted("hog", l.send(3, "hog", "quick"))
		l.send(18, "another", "hung")
		l.assertCompleted("quiet", l.send(3, "quiet", "quick"))
		time.Sleep(time.Hour)
		l.assertCompleted("hog", stuck)
	})
}

func TestAHungTargetHoldsUpNoOther(t *testing.T) {
	underLoad(t, tenSlots, func(l *loaded) {
		l.sendTo("tells-hung", 18, "hog", "hi")
		assert.EqualValues(l, 6, l.hung.Load())
		l.sendTo("tells-quick", 1, "hog", "hi")
		l.sendTo("tells-quick", 1, "quiet", "hi")
		assert.EqualValues(l, 2, l.heard.Load())
	})
}

func TestTheSharesAreSettings(t *testing.T) {
	underLoad(t, "{slots: {turns: 10, tools: 100}, tenant_share: 0.5, destination_share: 0.1}", func(l *loaded) {
		l.send(10, "hog", "hung")
		l.send(10, "hog", "slow")
		assert.Equal(l, []int64{5, 5}, []int64{l.thinking.Load(), l.hung.Load()})
	})
}

func TestLargeTurnsWaitForMemoryWhileSmallOnesPass(t *testing.T) {
	underLoad(t, "{memory_mb: 256}", func(l *loaded) {
		large := l.send(6, "hog", "slow"+strings.Repeat("x", 3<<20))
		assert.EqualValues(l, 5, l.thinking.Load(), "each counts as 12 MiB, and one tenant's large turns get 61")
		l.assertCompleted("hog", l.send(1, "hog", "quick"))
		l.assertCompleted("quiet", l.send(1, "quiet", strings.Repeat("x", 3<<20)))
		time.Sleep(21 * time.Minute)
		l.assertCompleted("hog", large)
	})
}

func TestTurnsThatWaitForMemoryTakeOneSlotEach(t *testing.T) {
	underLoad(t, "{memory_mb: 256, slots: {turns: 10}, destination_share: 0.1}", func(l *loaded) {
		large := l.send(6, "hog", "slow"+strings.Repeat("x", 3<<20))
		assert.EqualValues(l, 5, l.thinking.Load(), "destination_share is only for tools and targets")
		// The reconciler repeats the last one's wake-up meanwhile.
		time.Sleep(9 * time.Minute)
		l.assertCompleted("hog", l.send(1, "hog", "hi"))
		time.Sleep(21 * time.Minute)
		l.assertCompleted("hog", large)
	})
}

func TestAWaitForMemoryIsNotTakenForTheProvidersSilence(t *testing.T) {
	underLoad(t, "{memory_mb: 256}", func(l *loaded) {
		large := l.sendTo("rambles", 4, "hog", "large")
		time.Sleep(10 * time.Minute)
		for _, turn := range large {
			ended, err := l.app("hog").Turn(l.Context(), turn.SessionID, turn.ID)
			require.NoError(l, err)
			assert.Equal(l, []any{client.Completed, 0}, []any{ended.Status, ended.Retries})
		}
	})
}

func TestOnlyWhatIsLargeIsRefusedWhileADownloadHoldsTheMemory(t *testing.T) {
	underLoad(t, "{memory_mb: 256}", func(l *loaded) {
		small := "/v1/sessions/" + l.send(1, "hog", strings.Repeat("x", 100_000))[0].SessionID
		large := "/v1/sessions/" + l.send(1, "hog", strings.Repeat("x", 3<<20))[0].SessionID
		stalled := l.dial(getRequest(small+"/export", "hog"))
		defer func() { _ = stalled.Close() }()
		synctest.Wait()
		// Each body is sent in chunks, with no length.
		status := func(method, path, body string) int {
			request, err := http.NewRequestWithContext(
				l.Context(), method, "http://turnbook.invalid"+path, io.MultiReader(strings.NewReader(body)),
			)
			require.NoError(l, err)
			request.Header = http.Header{"Authorization": {"Bearer " + testKey}, "Turnbook-Tenant": {"hog"}}
			response, err := l.http.RoundTrip(request)
			require.NoError(l, err)
			require.NoError(l, response.Body.Close())
			return response.StatusCode
		}
		assert.Equal(l, http.StatusAccepted, status("POST", "/v1/sessions/new/turns", `{"agent": "a", "input": "hi"}`))
		assert.Equal(l, http.StatusCreated, status("POST", small+"/fork", "{}"))
		assert.Equal(l, http.StatusTooManyRequests, status("POST", large+"/fork", "{}"))
		assert.Equal(l, http.StatusTooManyRequests, status("GET", large+"/export", ""))
	})
}

func TestLargeResultsAndAnswersAreReadOnlyAsMemoryAllows(t *testing.T) {
	for _, agent := range []string{"a", "rambles"} {
		underLoad(t, "{memory_mb: 256}", func(l *loaded) {
			large := l.sendTo(agent, 3, "hog", "large")
			assert.EqualValues(l, 1, l.takenLarge.Load(), agent)
			l.assertCompleted("hog", l.send(1, "hog", "quick"))
			time.Sleep(4 * time.Minute)
			l.assertCompleted("hog", large)
		})
	}
}

func TestARequestThatFindsNoMemoryIsToldWhenToComeBackAndTheClientDoes(t *testing.T) {
	underLoad(t, "{memory_mb: 256}", func(l *loaded) {
		turn := l.send(1, "hog", strings.Repeat("x", 100_000))[0]
		events := "/v1/sessions/" + turn.SessionID + "/events"
		stalled := l.dial(getRequest(events, "hog"))
		defer func() { _ = stalled.Close() }()
		synctest.Wait()
		l.assertCompleted("quiet", l.send(1, "quiet", strings.Repeat("x", 100_000)))

		request, err := http.NewRequestWithContext(l.Context(), http.MethodGet, "http://turnbook.invalid"+events, nil)
		require.NoError(l, err)
		request.Header = http.Header{"Authorization": {"Bearer " + testKey}, "Turnbook-Tenant": {"hog"}}
		response, err := l.http.RoundTrip(request)
		require.NoError(l, err)
		require.NoError(l, response.Body.Close())
		assert.Equal(l, http.StatusTooManyRequests, response.StatusCode)
		assert.Equal(l, "2", response.Header.Get("Retry-After"))

		// This route is not safe to repeat after any other failure.
		message := map[string]any{"role": "user", "content": strings.Repeat("x", 3<<20)}
		assert.NoError(l, l.app("hog").Do(l.Context(), http.MethodPost, "/v1/sessions/"+turn.SessionID+"/context",
			map[string]any{"messages": []any{message}}, nil))
	})
}

func TestATenantCanHoldOnlyItsShareOfOpenRequests(t *testing.T) {
	underLoad(t, "{memory_mb: 256, tenant_share: 0.01}", func(l *loaded) {
		turn := l.send(1, "hog", "slow")[0]
		var refused atomic.Int64
		var waits sync.WaitGroup
		for range 20 {
			waits.Go(func() {
				connection := l.dial(getRequest("/v1/sessions/"+turn.SessionID+"/turns/"+turn.ID+"?wait=60", "hog"))
				defer func() { _ = connection.Close() }()
				status := make([]byte, len("HTTP/1.1 429"))
				_, _ = io.ReadFull(connection, status)
				if string(status) == "HTTP/1.1 429" {
					refused.Add(1)
				}
			})
		}
		synctest.Wait()
		assert.EqualValues(l, 7, refused.Load(), "a hundredth of 32 MiB is 13 requests")
		l.assertCompleted("quiet", l.send(1, "quiet", "quick"))
		waits.Wait()
	})
}

func TestAClientThatStopsReadingOrSendingIsDropped(t *testing.T) {
	underLoad(t, "{}", func(l *loaded) {
		session := "/v1/sessions/" + l.send(1, "a", strings.Repeat("x", 100_000))[0].SessionID
		halfABody := " HTTP/1.1\r\nHost: t\r\nContent-Length: 100\r\nAuthorization: Bearer %s\r\n\r\n{"
		connections := map[string]net.Conn{}
		for _, start := range []string{
			getRequest(session+"/export", "a"), getRequest(session+"/events", "a"), getRequest(session+"/messages", "a"),
			getRequest("/openapi.json", "a"), getRequest("/", "a"), getRequest("/v1/nowhere", "a"),
			fmt.Sprintf("POST /v1/sessions"+halfABody, "wrong"), fmt.Sprintf("POST /v1/sessions"+halfABody, testKey),
			fmt.Sprintf("GET /healthz"+halfABody, ""),
		} {
			connections[start] = l.dial(start)
		}
		time.Sleep(100 * time.Second)
		for start, connection := range connections {
			_, err := connection.Read(make([]byte, 1))
			assert.ErrorIs(l, err, io.EOF, start)
			_ = connection.Close()
		}
	})
}

func TestASlowReaderThatKeepsReadingGetsEverything(t *testing.T) {
	underLoad(t, "{}", func(l *loaded) {
		session := "/v1/sessions/" + l.send(1, "a", strings.Repeat("x", 1<<20))[0].SessionID
		connection := l.dial(getRequest(session+"/events", "a"))
		defer func() { _ = connection.Close() }()
		for range 16 {
			time.Sleep(10 * time.Second)
			_, err := io.CopyN(io.Discard, connection, 64<<10)
			require.NoError(l, err)
		}
	})
}
