// Package collector receives OTLP over HTTP, for tests.
package collector

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"

	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"
)

// Span is a span with its ids and attributes as text.
type Span struct {
	Name, Trace, ID, Parent string
	Attributes              map[string]string
}

// Collector keeps what it is sent.
type Collector struct {
	URL   string
	mu    sync.Mutex
	spans []Span
}

// Start listens on loopback until the test ends. It takes only requests with the key in X-Api-Key.
func Start(t testing.TB, key string) *Collector {
	c := &Collector{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var export otlp.ExportTraceServiceRequest
		body, err := io.ReadAll(r.Body)
		if err != nil || r.URL.Path != "/v1/traces" || r.Header.Get("X-Api-Key") != key ||
			proto.Unmarshal(body, &export) != nil {
			http.Error(w, "this is not an export, or its key is wrong", http.StatusBadRequest)
			return
		}
		c.keep(&export)
	}))
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

func (c *Collector) keep(export *otlp.ExportTraceServiceRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range export.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				attributes := map[string]string{}
				for _, pair := range span.Attributes {
					attributes[pair.Key] = pair.Value.GetStringValue()
					if pair.Value.GetIntValue() != 0 {
						attributes[pair.Key] = strconv.FormatInt(pair.Value.GetIntValue(), 10)
					}
				}
				c.spans = append(c.spans, Span{
					Name:       span.Name,
					Trace:      hex.EncodeToString(span.TraceId),
					ID:         hex.EncodeToString(span.SpanId),
					Parent:     hex.EncodeToString(span.ParentSpanId),
					Attributes: attributes,
				})
			}
		}
	}
}

// Spans returns every span so far.
func (c *Collector) Spans() []Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Below returns a span's children, or with an empty id the spans that have no parent.
func (c *Collector) Below(id string) []Span {
	return slices.DeleteFunc(c.Spans(), func(span Span) bool { return span.Parent != id })
}

// Names lists the names of spans.
func Names(spans []Span) (names []string) {
	for _, span := range spans {
		names = append(names, span.Name)
	}
	return names
}
