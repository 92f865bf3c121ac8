// Package httptool runs a tool by sending its arguments to a URL.
package httptool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/signing"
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
	layout, err := LayOut(call.Tool, call.Arguments)
	if err != nil {
		return tool.Prepared{}, fmt.Errorf("%w for these arguments: %w", tool.ErrUnusable, err)
	}
	return r.prepare(ctx, call, call.Tool.HTTP, layout, readResult)
}

// reader turns a response into an attempt.
type reader func(context.Context, tool.Call, *http.Response) session.Attempt

func (r Runner) prepare(
	ctx context.Context, call tool.Call, target config.HTTPTarget, layout Layout, read reader,
) (tool.Prepared, error) {
	headers, secrets, err := r.Secrets.ResolveAll(ctx, target.Headers)
	if err != nil {
		return tool.Prepared{}, err
	}
	signer, err := signing.New(ctx, r.Secrets, target.Secrets)
	if errors.Is(err, signing.ErrBadSecret) {
		err = fmt.Errorf("%w: %w", tool.ErrUnusable, err)
	}
	if err != nil {
		return tool.Prepared{}, err
	}
	request, err := http.NewRequestWithContext(ctx, layout.Method, layout.URL, bytes.NewReader(layout.Body))
	if err != nil {
		return tool.Prepared{}, err
	}
	// net/http silently resends a GET, or a request with an Idempotency-Key, unless it has a body that it cannot rewind.
	request.GetBody = nil
	if len(layout.Body) == 0 && !call.Tool.Idempotent {
		request.Body = io.NopCloser(bytes.NewReader(nil))
	}
	own := map[string]string{
		"Content-Type": layout.ContentType, "User-Agent": "turnbook", "Idempotency-Key": call.IdempotencyKey,
		"Turnbook-Callback-Token": call.CallbackToken,
	}
	for i, value := range identityOf(call.Context) {
		own[identityHeaders[i]] = value
	}
	maps.Copy(own, headers)
	for name, value := range own {
		if value != "" {
			request.Header.Set(name, value)
		}
	}
	return tool.Prepared{Secrets: secrets, Send: func(ctx context.Context) session.Attempt {
		if signer != nil {
			signer.Sign(request.Header, messageID(request), layout.Body)
		}
		return r.send(ctx, call, request, read)
	}}, nil
}

func (r Runner) send(ctx context.Context, call tool.Call, request *http.Request, read reader) session.Attempt {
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
	return read(ctx, call, response)
}

func readResult(ctx context.Context, call tool.Call, response *http.Response) session.Attempt {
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
