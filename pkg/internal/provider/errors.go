package provider

import (
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"
)

// maxRetryAfter keeps a wild header from parking a turn for longer than any turn may last.
const maxRetryAfter = 24 * time.Hour

// IsPassing reports whether an HTTP status is worth another try.
func IsPassing(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusConflict ||
		status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// RetryAfter reads the delay that a response asks for.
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

// NeverConnected reports whether a request failed before any of it could have been sent.
func NeverConnected(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && (failure.Op == "dial" || failure.Op == "proxyconnect")
}
