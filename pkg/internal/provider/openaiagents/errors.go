package openaiagents

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const maxMessageBytes = 1 << 10

// failureCodes maps OpenAI's codes, from HTTP errors and failed turns alike, to ours.
var failureCodes = map[string]string{
	"authentication_error":              session.CodeAuth,
	"invalid_api_key":                   session.CodeAuth,
	"rate_limit_exceeded":               session.CodeRateLimit,
	"context_length_exceeded":           session.CodeContextLength,
	"model_not_found":                   session.CodeModelUnavailable,
	"request_timeout":                   session.CodeTimeout,
	"insufficient_quota":                session.CodeQuota,
	"usage_limit_exceeded":              session.CodeQuota,
	"credit_balance_exhausted":          session.CodeQuota,
	"billing_not_active":                session.CodeQuota,
	"project_spend_limit_exceeded":      session.CodeQuota,
	"organization_spend_limit_exceeded": session.CodeQuota,
	"organization_usage_limit_exceeded": session.CodeQuota,
}

var statusCodes = map[int]string{
	http.StatusUnauthorized:    session.CodeAuth,
	http.StatusForbidden:       session.CodeAuth,
	http.StatusTooManyRequests: session.CodeRateLimit,
}

var remedies = map[string]string{
	session.CodeAuth:             "; check the provider's api_key",
	session.CodeQuota:            "; check the OpenAI project's billing and limits",
	session.CodeModelUnavailable: "; check the agent's model",
}

// requestError is a failed request, with what the driver needs to tell one from another.
type requestError struct {
	cause *provider.Error
	// status is 0 if no response came.
	status int
	// notSent means that OpenAI is known not to have acted on the request.
	notSent     bool
	unknownCall bool
	tooLarge    bool
}

func (e *requestError) Error() string { return e.cause.Error() }
func (e *requestError) Unwrap() error { return e.cause }

func details(err error) requestError {
	if failed, ok := errors.AsType[*requestError](err); ok {
		return *failed
	}
	return requestError{}
}

func statusOf(err error) int { return details(err).status }

var (
	plainToken = regexp.MustCompile(`^[A-Za-z0-9_.\[\]]{1,100}$`)
	keyLike    = regexp.MustCompile(`\bsk-[\w*.-]+`)
)

// explain turns an SDK error into one that can be stored. It leaves out the body's message, which may echo part of a key.
func (d *Driver) explain(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, provider.ErrRedirected) {
		return &requestError{cause: provider.Final(provider.ErrRedirected.Error()), notSent: true}
	}
	refusal, answered := errors.AsType[*openai.Error](err)
	if !answered {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return &requestError{
			cause:   provider.Passing("the request to OpenAI failed: " + d.scrub(err.Error())),
			notSent: provider.NeverConnected(err), tooLarge: errors.Is(err, provider.ErrTooLarge),
		}
	}
	status := refusal.StatusCode
	code := cmp.Or(failureCodes[refusal.Code], failureCodes[refusal.Type], statusCodes[status], session.CodeProvider)
	message := fmt.Sprintf("OpenAI answered HTTP %d", status)
	for _, part := range []struct{ label, value string }{{" ", cmp.Or(refusal.Code, refusal.Type)}, {" about ", refusal.Param}} {
		if plainToken.MatchString(part.value) {
			message += part.label + d.scrub(part.value)
		}
	}
	return &requestError{
		cause: &provider.Error{
			Failure: session.Failure{Code: code, Message: message + remedies[code]},
			Passing: provider.IsPassing(status) && code != session.CodeQuota, After: provider.RetryAfter(refusal.Response.Header),
		},
		status:      status,
		notSent:     status < http.StatusInternalServerError && status != http.StatusRequestTimeout,
		unknownCall: status == http.StatusBadRequest && strings.HasPrefix(refusal.Message, "Unknown pending tool call"),
	}
}

func (d *Driver) scrub(text string) string {
	text = keyLike.ReplaceAllString(strings.ReplaceAll(text, d.apiKey, "[redacted]"), "[redacted]")
	return strings.ToValidUTF8(text[:min(len(text), maxMessageBytes)], "")
}

// failure says why an ended turn did not complete, or is nil if it did.
func (d *Driver) failure(turn *openai.Turn) *session.Failure {
	switch turn.Status {
	case openai.TurnStatusCompleted:
		return nil
	case openai.TurnStatusCancelled:
		return &session.Failure{Code: session.CodeProvider, Message: "the turn was cancelled at OpenAI, and not by Turnbook"}
	default:
		vendorCode := string(turn.Error.Code)
		return &session.Failure{
			Code:    cmp.Or(failureCodes[vendorCode], session.CodeProvider),
			Message: d.scrub(fmt.Sprintf("OpenAI failed the turn with %s: %s", vendorCode, turn.Error.Message)),
		}
	}
}

// confirmLoss turns a 404 into a lost session, if reading the session itself gives one too.
func (d *Driver) confirmLoss(ctx context.Context, at *checkpoint, err error) error {
	if failed := details(err); failed.status != http.StatusNotFound || at.Session == "" || failed.cause.Code == session.CodeModelUnavailable {
		return err
	}
	_, err = d.getSession(ctx, at)
	switch {
	case err == nil:
		return provider.Passing("OpenAI answered HTTP 404 about a session that exists")
	case statusOf(err) == http.StatusNotFound:
		return &provider.Lost{Reason: "OpenAI no longer has the session", Begun: at.Turn != ""}
	default:
		return err
	}
}
