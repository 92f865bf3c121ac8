package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	maxErrorBytes = 64 << 10
	maxBodyBytes  = 32 << 20
)

var errTooLarge = errors.New("the response is over the limit of 32 MiB")

// NewTransport returns the transport for providers. It keeps idle connections only briefly. One may die while Lambda
// is frozen, and we could not tell whether a request sent on it had arrived.
func NewTransport() http.RoundTripper {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.IdleConnTimeout = 10 * time.Second
	transport.MaxIdleConnsPerHost = 64
	// Without pings, each retry of a silent request would go over the same dead HTTP/2 connection.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second}
	return transport
}

// Account is one provider's address and credentials.
type Account struct {
	// Vendor names the provider in messages.
	Vendor, BaseURL, Key string
	// Query and Headers go with every request. A header replaces the SDK's own of that name.
	Query   string
	Headers map[string]string
	// Secrets are the texts besides Key that no message may hold.
	Secrets []string
	// AuthRemedy, if set, says what to do when the provider refuses the credentials.
	AuthRemedy string
	Transport  http.RoundTripper
}

// HTTPClient returns the client for a vendor's SDK. It limits the bodies that an SDK reads whole, and turns every
// answer but a 2xx into an error for Explain. So no redirect is followed, and all drivers read refusals the same way.
func (a Account) HTTPClient() *http.Client { return &http.Client{Transport: bounded{a}} }

type listenerKey struct{}

// Listen returns a context under which heard is called whenever anything arrives through HTTPClient.
func Listen(ctx context.Context, heard func()) context.Context {
	outer := listenerOf(ctx)
	return context.WithValue(ctx, listenerKey{}, func() {
		outer()
		heard()
	})
}

func listenerOf(ctx context.Context) func() {
	if heard, ok := ctx.Value(listenerKey{}).(func()); ok {
		return heard
	}
	return func() {}
}

type ownLimitKey struct{}

// WithOwnLimit returns a context under which HTTPClient puts no limit on a successful body. It is for a caller that
// reads the body as a stream whatever its type, and limits what it keeps.
func WithOwnLimit(ctx context.Context) context.Context {
	return context.WithValue(ctx, ownLimitKey{}, true)
}

// BodyStart keeps as much of a body as an error could take up, and drops the rest.
type BodyStart []byte

func (b *BodyStart) Write(p []byte) (int, error) {
	room := maxErrorBytes - len(*b)
	*b = append(*b, p[:min(len(p), room)]...)
	return len(p), nil
}

// refusal is an answer other than a 2xx.
type refusal struct {
	status int
	header http.Header
	body   []byte
}

func (r *refusal) Error() string { return fmt.Sprint("HTTP ", r.status) }

// bounded is the transport behind HTTPClient.
type bounded struct{ Account }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.Transport.RoundTrip(b.addressed(request))
	if err != nil {
		return nil, err
	}
	heard := listenerOf(request.Context())
	heard()
	body := response.Body
	if response.StatusCode >= http.StatusMultipleChoices {
		defer func() { _ = body.Close() }()
		content, _ := io.ReadAll(io.LimitReader(body, maxErrorBytes))
		return nil, &refusal{status: response.StatusCode, header: response.Header, body: content}
	}
	content := readCloser{listened{body, heard}, body}
	switch {
	case request.Context().Value(ownLimitKey{}) != nil:
		response.Body = content
	case IsEventStream(response):
		response.Body = readCloser{WholeEvents(content), body}
	default:
		response.Body = readCloser{tooLarge{http.MaxBytesReader(nil, content, maxBodyBytes)}, body}
	}
	return response, nil
}

// IsEventStream reports whether a response says that it is a stream of server-sent events.
func IsEventStream(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
}

// addressed adds the account's query and headers to a request.
func (a Account) addressed(request *http.Request) *http.Request {
	request = request.Clone(request.Context())
	// The SDKs send the scheme even with no key, which a server that takes its key elsewhere may refuse.
	if strings.TrimSpace(request.Header.Get("Authorization")) == "Bearer" {
		request.Header.Del("Authorization")
	}
	for name, value := range a.Headers {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(a.Headers["Host"], request.Host)
	request.URL.RawQuery = strings.Trim(a.Query+"&"+request.URL.RawQuery, "&")
	unwrapBody(request)
	return request
}

// unwrapBody takes off what an SDK has wrapped around a body. net/http then sees that the body is in memory, and sends
// it in one packet with the headers.
func unwrapBody(request *http.Request) {
	if request.GetBody == nil || request.Body == nil {
		return
	}
	if plain, err := request.GetBody(); err == nil {
		_ = request.Body.Close()
		request.Body = plain
	}
}

type listened struct {
	io.Reader
	heard func()
}

func (r listened) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 {
		r.heard()
	}
	return n, err
}

type readCloser struct {
	io.Reader
	io.Closer
}

// tooLarge turns the error of an http.MaxBytesReader into errTooLarge.
type tooLarge struct{ io.Reader }

func (r tooLarge) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = errTooLarge
	}
	return n, err
}
