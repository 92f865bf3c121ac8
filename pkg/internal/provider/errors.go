package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const maxMessageBytes = 1 << 10

// Error is a provider's refusal, or a failure to reach it. Its Failure is stored, so that must hold no secret.
type Error struct {
	event.Failure
	// Retryable means that a later try may work, though not sooner than After.
	Retryable bool
	After     time.Duration

	// Status is 0 if no response came.
	Status int
	// NotSent means that the provider is known not to have acted on the request.
	NotSent  bool
	TooLarge bool
	// vendorMessage is the provider's own message, which may echo part of a key.
	vendorMessage string
}

func (e *Error) Error() string { return e.Message }

// Mentions reports whether the provider's own message has any of some lower-case phrases.
func (e Error) Mentions(phrases ...string) bool { return mentions(e.vendorMessage, phrases...) }

// Answered reports whether the provider itself refused the request, so that we know how the request ended.
func (e Error) Answered() bool { return e.Status != 0 && e.Status != http.StatusGatewayTimeout }

func mentions(text string, phrases ...string) bool {
	lower := strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(lower, phrase) })
}

// Details returns the *Error in err, or a zero one.
func Details(err error) Error {
	if failed, ok := errors.AsType[*Error](err); ok {
		return *failed
	}
	return Error{}
}

// Retryable returns an error that is worth another try.
func Retryable(message string) *Error {
	return &Error{Failure: event.Failure{Code: event.CodeProvider, Message: message}, Retryable: true}
}

// Final returns an error that fails the turn.
func Final(message string) *Error {
	return &Error{Failure: event.Failure{Code: event.CodeProvider, Message: message}}
}

// Lost means that the provider session cannot be used any more.
type Lost struct {
	Reason string
	// Begun means that the provider had begun the turn. The turn then fails, since running it anew could repeat a tool.
	Begun bool
}

func (l *Lost) Error() string { return l.Reason }

// vendorCodes maps the vendors' codes and error types to ours.
var vendorCodes = map[string][]string{
	event.CodeAuth:      {"authentication", "authentication_error", "invalid_api_key", "permission_error"},
	event.CodeRateLimit: {"rate_limit", "rate_limit_exceeded", "rate_limit_error", "model_rate_limited_error"},
	event.CodeContextLength: {
		"context_limit",
		"context_length_exceeded",
		"exceed_context_size_error",
		"compaction_limit_reached_error",
	},
	event.CodeModelUnavailable: {"model_not_found"},
	event.CodeTimeout:          {"request_timeout"},
	event.CodeQuota: {
		"quota",
		"insufficient_quota",
		"usage_limit_exceeded",
		"credit_balance_exhausted",
		"billing_not_active",
		"billing_error",
		"budget_reached",
		"project_spend_limit_exceeded",
		"organization_spend_limit_exceeded",
		"organization_usage_limit_exceeded",
	},
}

// contextLengthPhrases are how servers say that a prompt is too long. Many have no error code for it.
var contextLengthPhrases = []string{
	"prompt is too long", "maximum context length", "context window", "context size", "context limit",
}

// ourCode translates a vendor's error code, or else guesses from the message. It returns "" if neither is known.
func ourCode(vendorCode, message string) string {
	for ours, theirs := range vendorCodes {
		if slices.Contains(theirs, vendorCode) {
			return ours
		}
	}
	switch {
	case mentions(message, contextLengthPhrases...):
		return event.CodeContextLength
	case mentions(message, "credit balance is too low"):
		return event.CodeQuota
	case mentions(message, "authentication failed"):
		return event.CodeAuth
	default:
		return ""
	}
}

var statusCodes = map[int]string{
	http.StatusUnauthorized:    event.CodeAuth,
	http.StatusPaymentRequired: event.CodeQuota,
	http.StatusForbidden:       event.CodeAuth,
	http.StatusTooManyRequests: event.CodeRateLimit,
}

var remedies = map[string]string{
	event.CodeAuth:             "; check the provider's api_key",
	event.CodeQuota:            "; check the account's billing and limits",
	event.CodeModelUnavailable: "; check the agent's model",
	event.CodeContextLength:    "; the conversation does not fit the model's context, so send less, or clear it",
}

var (
	plainToken = regexp.MustCompile(`^[A-Za-z0-9_.\[\]]{1,100}$`)
	keyLike    = regexp.MustCompile(`\bsk-[\w*.-]+`)
)

// VendorError is the error object of either vendor, in a response or in a stream.
type VendorError struct{ Type, Code, Param, Message string }

// UnmarshalJSON also takes the bare string, and the numeric code, that some compatible servers send.
func (e *VendorError) UnmarshalJSON(data []byte) error {
	type fields VendorError
	if json.Unmarshal(data, &e.Message) != nil {
		_ = json.Unmarshal(data, (*fields)(e))
	}
	return nil
}

// Explain turns the error of a request made through HTTPClient into an *Error that can be stored.
func (a Account) Explain(err error) error {
	if err == nil {
		return nil
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		return a.explainRefusal(refused)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	failed := Retryable("the request to " + a.Vendor + " failed: " + a.Scrub(err.Error()))
	network, isNetwork := errors.AsType[*net.OpError](err)
	failed.NotSent = isNetwork && (network.Op == "dial" || network.Op == "proxyconnect")
	failed.TooLarge = errors.Is(err, errTooLarge)
	return failed
}

func (a Account) explainRefusal(refused *refusal) *Error {
	var body struct {
		Error   VendorError
		Message string
	}
	_ = json.Unmarshal(refused.body, &body)
	body.Error.Message = cmp.Or(body.Error.Message, body.Message)
	failed := a.Refused(refused.status, body.Error)
	failed.After = outbound.RetryAfter(refused.header)
	return failed
}

// Refused describes an answer other than a 2xx. It leaves out the vendor's message.
func (a Account) Refused(status int, vendor VendorError) *Error {
	code := cmp.Or(
		ourCode(vendor.Code, ""),
		ourCode(vendor.Type, ""),
		statusCodes[status],
		ourCode("", vendor.Message),
		event.CodeProvider,
	)
	message := fmt.Sprintf("%s answered HTTP %d", a.Vendor, status)
	details := []struct{ label, value string }{{" ", cmp.Or(vendor.Code, vendor.Type)}, {" about ", vendor.Param}}
	for _, part := range details {
		if plainToken.MatchString(part.value) {
			message += part.label + a.Scrub(part.value)
		}
	}
	if status < http.StatusBadRequest {
		message += ", a redirect, which is not followed; check the provider's base_url"
	}
	mayHaveActed := status == http.StatusRequestTimeout || status >= http.StatusInternalServerError
	retryableStatus := mayHaveActed || status == http.StatusConflict || status == http.StatusTooManyRequests
	return &Error{
		Failure:       event.Failure{Code: code, Message: message + remedies[code]},
		Retryable:     retryableStatus && code != event.CodeQuota && code != event.CodeContextLength,
		Status:        status,
		NotSent:       !mayHaveActed,
		vendorMessage: vendor.Message,
	}
}

// Failure describes an error that came inside a successful response.
func (a Account) Failure(vendor VendorError) *event.Failure {
	code := cmp.Or(vendor.Code, vendor.Type)
	return &event.Failure{
		Code:    cmp.Or(ourCode(code, vendor.Message), event.CodeProvider),
		Message: a.Scrub(fmt.Sprintf("%s failed the turn with %s: %s", a.Vendor, code, vendor.Message)),
	}
}

// Scrub removes API keys from a provider's text and shortens it, so that it can be stored.
func (a Account) Scrub(text string) string {
	if a.Key != "" {
		text = strings.ReplaceAll(text, a.Key, secret.Redacted)
	}
	text = keyLike.ReplaceAllString(text, secret.Redacted)
	return plainjson.Cut(text, maxMessageBytes)
}

// NoSuchModel rewords a 404 from a request whose only subject is a model.
func NoSuchModel(err error, model string) error {
	failed := Details(err)
	if failed.Status != http.StatusNotFound {
		return err
	}
	answered, _, _ := strings.Cut(failed.Message, ";")
	failed.Code = event.CodeModelUnavailable
	failed.Message = fmt.Sprintf(
		"%s for the model %q; check the agent's model and the provider's base_url",
		answered,
		model,
	)
	return &failed
}

// Unreadable describes a failure to read one of a provider's secrets. It returns nil if err is nil.
func Unreadable(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, secret.ErrMissing):
		return &Error{Failure: event.Failure{Code: event.CodeAuth, Message: "the provider's " + key + ": " + err.Error()}}
	default:
		return Retryable("the provider's " + key + " could not be read just now")
	}
}
