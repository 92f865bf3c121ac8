// Package httptool runs a tool by posting its arguments to a URL.
package httptool

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// Runner runs HTTP tools.
type Runner struct {
	Secrets *secret.Resolver
	// Transport is used directly, so redirects are not followed.
	Transport http.RoundTripper
}

// Prepare builds the request.
func (r Runner) Prepare(ctx context.Context, call tool.Call) (tool.Prepared, error) {
	headers, secrets, err := r.Secrets.ResolveAll(ctx, call.Tool.HTTP.Headers)
	if err != nil {
		return tool.Prepared{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, call.Tool.HTTP.URL, bytes.NewReader(call.Arguments))
	if err != nil {
		return tool.Prepared{}, err
	}
	// net/http silently resends a request that has an Idempotency-Key, unless it cannot rewind the body.
	request.GetBody = nil
	own := map[string]string{
		"Content-Type": "application/json", "User-Agent": "turnbook", "Idempotency-Key": call.IdempotencyKey,
		"Turnbook-Tenant": call.Tenant, "Turnbook-Session": call.ID, "Turnbook-Call": call.CallID,
		"Turnbook-User": call.User, "Turnbook-Callback-Token": call.CallbackToken,
	}
	maps.Copy(own, headers)
	for name, value := range own {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	return tool.Prepared{
		Secrets: secrets,
		Send:    func(ctx context.Context) session.Attempt { return r.send(ctx, call, request) },
	}, nil
}

func (r Runner) send(ctx context.Context, call tool.Call, request *http.Request) session.Attempt {
	telemetry.Propagate(ctx, request.Header)
	ctx, connected := outbound.Watch(ctx)
	response, err := r.Transport.RoundTrip(request.WithContext(ctx))
	if err != nil && !connected() {
		return tool.Unreached(outbound.Cause(ctx, err))
	}
	if err != nil {
		return tool.Unknown(outbound.Cause(ctx, err))
	}
	defer func() { _ = response.Body.Close() }()

	body, err := io.ReadAll(io.LimitReader(response.Body, output.BodyBytes))
	switch status := response.StatusCode; {
	case status == http.StatusAccepted && call.Tool.Async:
		return session.Attempt{ResultLater: true}
	case status/100 != 2:
		attempt := tool.Refused(call, status, string(body))
		attempt.After = outbound.RetryAfter(response.Header)
		return attempt
	case err != nil:
		return tool.Unknown("the answer broke off: " + outbound.Cause(ctx, err))
	default:
		return session.Attempt{
			Result: output.Join(event.OutcomeOK, output.Body(response.Header.Get("Content-Type"), body)...),
		}
	}
}
