package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

type object = map[string]any

// backend is an agent with the servers behind it. They are plain handlers, because under load the simulator would take
// more of the machine than Turnbook does.
type backend struct {
	// The tool and the webhook may be nil.
	model, tool, webhook http.HandlerFunc
	// settings are more keys for the agent.
	settings object
}

// measureOn starts a server with an agent for each backend. An agent's provider, tool and target have its name.
// sections are more keys for the config. The lease and the reconciler's period are the defaults.
func measureOn(b *testing.B, backends map[string]backend, sections object) *measured {
	listen := func(handler http.HandlerFunc) string {
		server := httptest.NewServer(handler)
		b.Cleanup(server.Close)
		return server.URL
	}
	providers, tools, targets, agents := object{}, object{}, object{}, object{}
	for name, backend := range backends {
		providers[name] = object{"kind": "openai-chat", "base_url": listen(backend.model)}
		agent := object{"provider": name, "model": "m"}
		if backend.tool != nil {
			tools[name] = object{"http": object{"url": listen(backend.tool)}}
			agent["tools"] = []string{name}
		}
		if backend.webhook != nil {
			targets[name] = object{"webhook": object{"url": listen(backend.webhook), "secret": "env:HOOK_SECRET"}}
			agent["notify"] = []string{name}
		}
		maps.Copy(agent, backend.settings)
		agents[name] = agent
	}
	config := object{"providers": providers, "tools": tools, "notify": targets, "agents": agents}
	maps.Copy(config, sections)
	// JSON is YAML too.
	encoded, err := json.Marshal(config)
	require.NoError(b, err)

	s := newShell(b, "TURNBOOK_API_KEY=key", "HOOK_SECRET=whsec_"+randomText(32))
	s.write("turnbook.yaml", string(encoded))
	m := &measured{B: b, shell: s}
	m.start()
	return m
}

// measureAgent starts a server whose only agent is support.
func measureAgent(b *testing.B, support backend) *measured {
	return measureOn(b, map[string]backend{"support": support}, nil)
}

// chatRequest is what a light model reads of its request.
type chatRequest struct {
	Messages []struct{ Role string }
	Tools    []struct{ Function struct{ Name string } }
}

func (c chatRequest) endsWithResult() bool { return c.Messages[len(c.Messages)-1].Role == "tool" }

// lightModel speaks Chat Completions. It calls its tool as many times as calls says. If that is none, or if it has no
// tool, it answers with the size of the request in bytes.
func lightModel(calls func(chatRequest) int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request chatRequest
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		choice := object{"delta": object{"content": fmt.Sprint(r.ContentLength)}, "finish_reason": "stop"}
		if count := calls(request); count > 0 && len(request.Tools) > 0 {
			delta := object{"tool_calls": toolCalls(request.Tools[0].Function.Name, count)}
			choice = object{"delta": delta, "finish_reason": "tool_calls"}
		}
		usage := object{"prompt_tokens": r.ContentLength / 4, "completion_tokens": 10}
		chunk, _ := json.Marshal(object{"id": rand.Text(), "model": "m", "choices": []object{choice}, "usage": usage})
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, "data: %s\n\ndata: [DONE]\n\n", chunk)
	}
}

func toolCalls(tool string, count int) []object {
	calls := make([]object, count)
	for n := range calls {
		function := object{"name": tool, "arguments": fmt.Sprintf(`{"order_id":"%d"}`, n)}
		calls[n] = object{"index": n, "id": rand.Text(), "type": "function", "function": function}
	}
	return calls
}

// modelThatCalls makes so many calls in its first step, and answers in its second.
func modelThatCalls(calls int) http.HandlerFunc {
	return lightModel(func(request chatRequest) int {
		if request.endsWithResult() {
			return 0
		}
		return calls
	})
}

// requestBytes is the size of the last request that a light model got in a turn.
func (m *measured) requestBytes(turn client.Turn) int {
	size, err := strconv.Atoi(turn.Output)
	require.NoError(m, err)
	return size
}

func toolThatReturns(size int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, randomText(size)) }
}

// randomBytes differ each time, so the server can neither share nor compress them.
func randomBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return content
}

func randomText(size int) string { return base64.StdEncoding.EncodeToString(randomBytes(size))[:size] }

// delay holds requests back, and counts them.
type delay struct {
	length time.Duration

	mu     sync.Mutex
	counts delayCounts
}

type delayCounts struct{ arrived, held, mostHeld int }

// hang is a delay that outlasts any benchmark.
func hang() *delay { return &delay{length: time.Hour} }

func (d *delay) before(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// net/http notices that a caller has left only once the body has been read.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		d.enter()
		defer d.leave()
		select {
		case <-time.After(d.length):
			next(w, r)
		case <-r.Context().Done():
		}
	}
}

func (d *delay) enter() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.arrived++
	d.counts.held++
	d.counts.mostHeld = max(d.counts.mostHeld, d.counts.held)
}

func (d *delay) leave() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.held--
}

func (d *delay) count() delayCounts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts
}

func (d *delay) arrived() int { return d.count().arrived }

// settle waits until a count is above zero and has not changed for a second. The server may keep some work queued, so
// there is no total to wait for.
func (m *measured) settle(count func() int) {
	require.Eventually(m, func() bool { return count() > 0 }, time.Minute, 10*time.Millisecond, "nothing began")
	for {
		before := count()
		time.Sleep(time.Second)
		if count() == before {
			return
		}
	}
}

// patientTransport sends a request again after a 429 with Retry-After.
type patientTransport struct{ next http.RoundTripper }

func (p patientTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	for {
		response, err := p.next.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusTooManyRequests {
			return response, err
		}
		seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
		if seconds == 0 {
			return response, nil
		}
		_ = response.Body.Close()
		time.Sleep(time.Duration(seconds) * time.Second)
		request = request.Clone(request.Context())
		request.Body, err = request.GetBody()
		if err != nil {
			return nil, err
		}
	}
}
