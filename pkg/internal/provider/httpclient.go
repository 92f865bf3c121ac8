package provider

import (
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
	return transport
}

// Account is one provider's address and key.
type Account struct {
	// Vendor names the provider in messages.
	Vendor, BaseURL, Key string
	Transport            http.RoundTripper
}

// HTTPClient returns the client for a vendor's SDK. It limits the bodies that an SDK reads whole, and turns every
// answer but a 2xx into an error for Explain. So no redirect is followed, and all drivers read refusals the same way.
func (a Account) HTTPClient() *http.Client { return &http.Client{Transport: bounded{a.Transport}} }

// refusal is an answer other than a 2xx.
type refusal struct {
	status int
	header http.Header
	body   []byte
}

func (r *refusal) Error() string { return fmt.Sprint("HTTP ", r.status) }

// bounded is the transport behind HTTPClient.
type bounded struct{ next http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	body := response.Body
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		defer func() { _ = body.Close() }()
		content, _ := io.ReadAll(io.LimitReader(body, maxErrorBytes))
		return nil, &refusal{status: response.StatusCode, header: response.Header, body: content}
	case !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream"):
		response.Body = readCloser{tooLarge{http.MaxBytesReader(nil, body, maxBodyBytes)}, body}
	}
	return response, nil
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
