package mcptool

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
)

var errOtherOrigin = errors.New("the server sent Turnbook to another address than its url, which was refused")

// origin is the HTTP transport to one server. It adds the configured headers, and refuses requests to any other origin
// so that they cannot leak.
type origin struct {
	address
	next       http.RoundTripper
	lastStatus atomic.Int64
	// version is the version of the protocol, once it has been agreed.
	version atomic.Value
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
	o.addProtocolHeaders(request)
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

// noteVersion learns the version as soon as initialize is answered, since the next message must already name it.
func (o *origin) noteVersion(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if agreed, ok := result.(*mcp.InitializeResult); ok && err == nil {
			o.version.Store(agreed.ProtocolVersion)
		}
		return result, err
	}
}

// addProtocolHeaders adds the headers that the SDK leaves out when its transport is behind a tap.
func (o *origin) addProtocolHeaders(request *http.Request) {
	const versionHeader = "Mcp-Protocol-Version"
	version, _ := o.version.Load().(string)
	if o.Transport != config.StreamableHTTP || version == "" || request.Header.Get(versionHeader) != "" {
		return
	}
	request.Header.Set(versionHeader, version)
	if method, ok := request.Context().Value(methodKey{}).(string); ok && version >= firstStatelessVersion {
		request.Header.Set("Mcp-Method", method)
	}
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
