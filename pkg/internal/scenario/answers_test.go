package scenario

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// This file lets a test write out a provider's answers.

// wire is a provider that gives some answers in turn, and then hands each request to the simulator.
type wire struct {
	mu       sync.Mutex
	requests []*http.Request
	bodies   []string
}

func (w *world) answerFirst(answers ...http.HandlerFunc) *wire {
	seen := &wire{}
	w.serve("wire.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		seen.mu.Lock()
		n := len(seen.requests)
		seen.requests = append(seen.requests, r.Clone(r.Context()))
		seen.bodies = append(seen.bodies, string(body))
		seen.mu.Unlock()
		if n < len(answers) {
			answers[n](out, r)
		} else {
			w.sim.ServeHTTP(out, r)
		}
	}))
	w.deploy("KIND_URL", w.wireURL())
	return seen
}

func (w *world) wireURL() string { return strings.Replace(baseURL(w.kind), "provider.", "wire.", 1) }

func (s *wire) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.requests)
}

func streaming(events ...string) http.HandlerFunc {
	return replying(200, "data: "+strings.Join(events, "\n\ndata: ")+"\n\n", "Content-Type", "text/event-stream")
}

// thenSilent keeps the connection open after an answer, and sends no more.
func thenSilent(answer http.HandlerFunc) http.HandlerFunc {
	return func(out http.ResponseWriter, r *http.Request) {
		if answer != nil {
			answer(out, r)
			_ = http.NewResponseController(out).Flush()
		}
		<-r.Context().Done()
	}
}

// wireKinds are the kinds that speak server-sent events.
var wireKinds = []string{config.OpenAIResponses, config.OpenAIChat, config.AnthropicMessages}
