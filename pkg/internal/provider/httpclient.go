package provider

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	maxErrorBytes = 64 << 10
	maxBodyBytes  = 32 << 20
)

var (
	// ErrTooLarge ends the read of a response that is over the limit.
	ErrTooLarge = errors.New("the response is over the limit of 32 MiB")
	// ErrRedirected refuses a redirect, which would take the credentials and the conversation elsewhere.
	ErrRedirected = errors.New("the provider answered with a redirect, which is not followed; check its base_url")
)

// NewTransport returns the transport for providers. It keeps a connection only briefly, since one that died while Lambda
// was frozen would leave a send's fate unknown.
func NewTransport() http.RoundTripper {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.IdleConnTimeout, transport.MaxIdleConnsPerHost = 10*time.Second, 64
	return transport
}

// NewHTTPClient returns the client for a vendor's SDK. It follows no redirect, and bounds the bodies that an SDK reads whole.
func NewHTTPClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     bounded{transport},
		CheckRedirect: func(*http.Request, []*http.Request) error { return ErrRedirected },
	}
}

type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body := response.Body
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		response.Body = readCloser{io.LimitReader(body, maxErrorBytes), body}
	case !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		response.Body = readCloser{tooLarge{http.MaxBytesReader(nil, body, maxBodyBytes)}, body}
	}
	return response, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

type tooLarge struct{ io.Reader }

func (r tooLarge) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = ErrTooLarge
	}
	return n, err
}
