package telemetry

import (
	"bytes"
	"encoding/base64"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// plainHeaders are the only ones whose values are logged. Any other may be a credential.
var plainHeaders = []string{
	"Accept",
	"Anthropic-Beta",
	"Anthropic-Version",
	"Content-Type",
	"Idempotency-Key",
	"Openai-Beta",
	"Request-Id",
	"Retry-After",
	"Traceparent",
	"Turnbook-Call",
	"User-Agent",
	"Webhook-Id",
	"X-Amzn-Errortype",
	"X-Amzn-Requestid",
	"X-Request-Id",
}

// awsSignature finds the access key's id and the signature in an Authorization header.
var awsSignature = regexp.MustCompile(`Credential=([^/]+)/.*Signature=(\w+)`)

// Tap returns a transport that logs each request with its answer, if wire logging is on.
func Tap(wire bool, next http.RoundTripper) http.RoundTripper {
	if !wire {
		return next
	}
	return tap{next}
}

type tap struct{ next http.RoundTripper }

func (t tap) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	sent := &bodyRecorder{}
	if request.Body != nil && request.Body != http.NoBody {
		sent.ReadCloser = request.Body
		request.Body = sent
	}
	log := func(answer ...any) {
		address := request.URL.Scheme + "://" + request.URL.Host + request.URL.EscapedPath()
		slog.InfoContext(request.Context(), "wire", append([]any{
			"method", request.Method,
			Content("url", address),
			"request_headers", masked(request.Header),
			Content("request", sent.text(request.Header)),
		}, answer...)...)
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		log("error", err)
		return nil, err
	}
	received := &bodyRecorder{ReadCloser: response.Body}
	received.closed = sync.OnceFunc(func() {
		log(
			"status", response.StatusCode,
			"response_headers", masked(response.Header),
			Content("response", received.text(request.Header)),
		)
	})
	response.Body = received
	return response, nil
}

func masked(header http.Header) map[string]string {
	shown := map[string]string{}
	for name := range header {
		shown[name] = secret.Redacted
		if slices.Contains(plainHeaders, name) {
			shown[name] = header.Get(name)
		}
	}
	return shown
}

// bodyRecorder keeps the start of a body as it is read.
type bodyRecorder struct {
	io.ReadCloser
	closed func()

	mu    sync.Mutex
	start bytes.Buffer
}

func (c *bodyRecorder) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.start.Len() < 2*maxContentBytes {
		c.start.Write(p[:n])
	}
	return n, err
}

func (c *bodyRecorder) Close() error {
	if c.closed != nil {
		defer c.closed()
	}
	return c.ReadCloser.Close()
}

// text returns the recorded body without the request's credentials, which a server may echo. The logger scrubs only the
// config's secrets, and only in the form in which they are stored.
func (c *bodyRecorder) text(sent http.Header) string {
	credentials := []string{sent.Get("Authorization"), sent.Get("X-Amz-Security-Token")}
	if decoded, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(credentials[0], "Basic ")); err == nil {
		credentials = append(credentials, strings.ReplaceAll(string(decoded), ":", " "))
	}
	if signed := awsSignature.FindStringSubmatch(credentials[0]); signed != nil {
		credentials = append(credentials, signed[1:]...)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return secret.Scrub(c.start.String(), credentials)
}
