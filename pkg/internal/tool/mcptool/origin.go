package mcptool

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/outbound"
)

var errOtherOrigin = errors.New("the server sent Turnbook to another address than its url, which was refused")

// origin is the HTTP transport to one server. It adds the configured headers, and refuses requests to any other origin
// so that they cannot leak.
type origin struct {
	address
	next       http.RoundTripper
	lastStatus atomic.Int64
}

// requestTrace records what happened to the HTTP request that carried a call. The SDK's errors do not say.
type requestTrace struct {
	mu        sync.Mutex
	connected func() bool
	status    int
	after     time.Duration
}

type requestTraceKey struct{}

func (o *origin) RoundTrip(request *http.Request) (*http.Response, error) {
	if own, err := url.Parse(o.URL); err != nil || own.Scheme != request.URL.Scheme || own.Host != request.URL.Host {
		return nil, errOtherOrigin
	}
	ctx, connected := outbound.Watch(request.Context())
	request = request.Clone(ctx)
	for name, value := range o.settings {
		request.Header.Set(name, value)
	}
	// Later requests under the same context resume the call's stream, or cancel it.
	trace, _ := ctx.Value(requestTraceKey{}).(*requestTrace)
	isFirst := trace != nil && trace.begin(connected)

	response, err := o.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if request.Method != http.MethodDelete {
		o.lastStatus.Store(int64(response.StatusCode))
	}
	if isFirst {
		trace.end(response)
	}
	// The SDK bounds each event of a stream, and nothing else.
	if response.StatusCode/100 != 2 || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		response.Body = http.MaxBytesReader(nil, response.Body, mcp.DefaultMaxEventSize)
	}
	return response, nil
}

func (t *requestTrace) begin(connected func() bool) (first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	first = t.connected == nil
	if first {
		t.connected = connected
	}
	return first
}

func (t *requestTrace) end(response *http.Response) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.status = response.StatusCode
	t.after = outbound.RetryAfter(response.Header)
}

func (t *requestTrace) outcome() (sent bool, status int, after time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.connected != nil && t.connected(), t.status, t.after
}
