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

// origin is the HTTP transport to one server. It adds the headers, and takes them nowhere else.
type origin struct {
	address
	next       http.RoundTripper
	lastStatus atomic.Int64
}

// delivery is what became of the request that carried a call, which the SDK's errors do not say.
type delivery struct {
	mu        sync.Mutex
	connected func() bool
	status    int
	after     time.Duration
}

type deliveryKey struct{}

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
	noted, _ := ctx.Value(deliveryKey{}).(*delivery)
	carries := noted != nil && noted.begin(connected)

	response, err := o.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if request.Method != http.MethodDelete {
		o.lastStatus.Store(int64(response.StatusCode))
	}
	if carries {
		noted.end(response)
	}
	// The SDK bounds each event of a stream, and nothing else.
	if response.StatusCode/100 != 2 || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		response.Body = http.MaxBytesReader(nil, response.Body, mcp.DefaultMaxEventSize)
	}
	return response, nil
}

func (d *delivery) begin(connected func() bool) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first = d.connected == nil
	if first {
		d.connected = connected
	}
	return first
}

func (d *delivery) end(response *http.Response) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.status = response.StatusCode
	d.after = outbound.RetryAfter(response.Header)
}

func (d *delivery) outcome() (sent bool, status int, after time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.connected != nil && d.connected(), d.status, d.after
}
