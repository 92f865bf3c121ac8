// Package outbound holds what requests to an operator's services share: tools, MCP servers and notification targets.
package outbound

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"
)

// maxRetryAfter keeps an unreasonable header from delaying work for days.
const maxRetryAfter = 24 * time.Hour

// NewTransport returns the transport for such requests. It drops idle connections before any usual server would,
// because a request that races the server's close looks like one that may have run.
func NewTransport() http.RoundTripper {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.IdleConnTimeout = time.Second
	transport.MaxIdleConnsPerHost = 64
	return transport
}

// Watch returns a context, and a function that reports whether a request under it has got a connection. Until one has,
// nothing can have been sent.
func Watch(ctx context.Context) (_ context.Context, connected func() bool) {
	var got atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { got.Store(true) }}
	return httptrace.WithClientTrace(ctx, trace), got.Load
}

// Cause returns why ctx ended, if it has, and otherwise the text of err.
func Cause(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return context.Cause(ctx).Error()
	}
	return err.Error()
}

// RetryAfter reads the header of that name. It is 0 if there is none.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(0, time.Until(at)), maxRetryAfter)
	}
	return 0
}

// NoRedirects is a CheckRedirect that follows none. A redirect would send credentials to an address that the operator
// never named.
func NoRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
