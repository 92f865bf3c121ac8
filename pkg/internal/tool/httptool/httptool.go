// Package httptool runs a tool by posting its arguments to a URL.
package httptool

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	// MaxOutputBytes is where a result is cut.
	MaxOutputBytes = 4 << 20
	// minSecretLength keeps a short word, such as Bearer, from being blanked wherever it occurs.
	minSecretLength = 8
)

// NewTransport returns the transport for tools. It drops idle connections before any usual server would,
// because a request that races the server's close looks like one that may have run.
func NewTransport() http.RoundTripper {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.IdleConnTimeout, transport.MaxIdleConnsPerHost = time.Second, 64
	return transport
}

// Call is one tool call.
type Call struct {
	session.Ref
	ID, User  string
	Arguments json.RawMessage
}

// Prepared is a call that lacks nothing but to be sent.
type Prepared struct {
	request *http.Request
	timeout time.Duration
	secrets []string
}

// Prepare does everything that can fail before anything is sent.
func Prepare(ctx context.Context, secrets *secret.Resolver, tool config.Tool, call Call) (*Prepared, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, tool.HTTP.URL, bytes.NewReader(call.Arguments))
	if err != nil {
		return nil, err
	}
	// net/http silently resends a request that has an Idempotency-Key, unless it cannot rewind the body.
	request.GetBody = nil
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"turnbook"}, "Idempotency-Key": {call.ID},
		"Turnbook-Tenant": {call.Tenant}, "Turnbook-Session": {call.Ref.ID}, "Turnbook-Call": {call.ID},
	}
	if call.User != "" {
		request.Header.Set("Turnbook-User", call.User)
	}
	prepared := &Prepared{request: request, timeout: tool.Timeout}
	for name, value := range tool.HTTP.Headers {
		text, err := secrets.Resolve(ctx, value)
		if err != nil {
			return nil, err
		}
		request.Header.Set(name, text)
		if value.IsReference() {
			prepared.secrets = append(prepared.secrets, strings.Fields(text)...)
		}
	}
	return prepared, nil
}

// Send posts the call once. It uses the transport directly, so redirects are not followed.
func (p *Prepared) Send(ctx context.Context, transport http.RoundTripper) session.Result {
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("no answer within %s", p.timeout))
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})

	response, err := transport.RoundTrip(p.request.WithContext(ctx))
	if err != nil && !connected.Load() {
		return session.Result{Outcome: session.OutcomeError, Output: "The tool could not be reached, so it did not run: " + cause(ctx, err)}
	}
	if err != nil {
		return session.Unknown(cause(ctx, err))
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, MaxOutputBytes+1))

	switch status := response.StatusCode; {
	case status == http.StatusBadGateway || status == http.StatusGatewayTimeout:
		return session.Unknown(fmt.Sprintf("a gateway answered HTTP %d", status))
	case status/100 != 2:
		return session.Result{Outcome: session.OutcomeError, Output: p.text(fmt.Appendf(nil, "HTTP %d: %s", status, body))}
	case err != nil:
		return session.Unknown("the answer broke off: " + cause(ctx, err))
	default:
		return session.Result{Outcome: session.OutcomeOK, Output: p.text(body)}
	}
}

// text makes a body fit for the ledger, where a credential that the tool echoed must not end up.
func (p *Prepared) text(body []byte) string {
	text := strings.ToValidUTF8(string(body), "\uFFFD")
	for _, word := range p.secrets {
		if len(word) >= minSecretLength {
			text = strings.ReplaceAll(text, word, "[redacted]")
		}
	}
	if max(len(body), len(text)) <= MaxOutputBytes {
		return text
	}
	const notice = "\n[Cut: the result was over the limit of 4 MiB.]"
	return strings.ToValidUTF8(text[:min(len(text), MaxOutputBytes-len(notice))], "") + notice
}

func cause(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return context.Cause(ctx).Error()
	}
	return err.Error()
}
