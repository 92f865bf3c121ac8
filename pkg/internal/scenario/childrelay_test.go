//go:build peers

package scenario

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/internal/peers"
)

// childRelay stands between a child and the simulator, to see the requests and to spoil the answers.
type childRelay struct {
	next  http.Handler
	edits *strings.Replacer

	mu   sync.Mutex
	seen []childRequest
}

type childRequest struct {
	uri, body string
	header    http.Header
}

func (r *childRelay) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	r.mu.Lock()
	r.seen = append(r.seen, childRequest{request.RequestURI, string(body), request.Header})
	r.mu.Unlock()
	r.next.ServeHTTP(relayWriter{out, r.edits}, request)
}

func (r *childRelay) requests() []childRequest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

type relayWriter struct {
	http.ResponseWriter
	edits *strings.Replacer
}

func (e relayWriter) Write(piece []byte) (int, error) {
	_, err := e.edits.WriteString(e.ResponseWriter, string(piece))
	return len(piece), err
}

func (e relayWriter) Flush() { _ = http.NewResponseController(e.ResponseWriter).Flush() }

// relayModel puts a relay in front of the child's model, from the next childWith on. Its arguments are pairs of old and
// new text in the model's answers.
func (w *world) relayModel(edits ...string) *childRelay {
	relay := &childRelay{next: peers.Model(w.sim), edits: strings.NewReplacer(edits...)}
	server := httptest.NewServer(relay)
	w.closers = append([]func(){server.Close}, w.closers...)
	w.modelURL = server.URL
	return relay
}
