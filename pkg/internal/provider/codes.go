package provider

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// This file has the words of the vendors. They only make a diagnosis quicker: an error that none of them matches is
// retried a few times, and a refusal is looked into by the loop, whatever it says.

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
	event.CodeModelUnavailable: {"model_not_found", "model_decommissioned", "DeploymentNotFound"},
	event.CodeTimeout:          {"request_timeout"},
	event.CodeQuota: {
		"quota",
		"insufficient_quota",
		"usage_limit_exceeded",
		"credit_balance_exhausted",
		"billing_not_active",
		"billing_error",
		"budget_reached",
		"enforced_spend_limit_reached",
		"project_spend_limit_exceeded",
		"organization_spend_limit_exceeded",
		"organization_usage_limit_exceeded",
	},
}

// vendorPhrases are for the errors that many servers have no code for.
var vendorPhrases = []struct {
	code    string
	phrases []string
}{
	{event.CodeContextLength, []string{
		"prompt is too long", "input is too long", "maximum context length", "maximum prompt length", "context window",
		"context size", "context limit", "too many total text bytes", "exceeds the maximum number of tokens",
	}},
	{event.CodeQuota, []string{"credit balance is too low", "reached your specified api usage limits"}},
	{event.CodeAuth, []string{"authentication failed", "api key not valid", "incorrect api key"}},
	{event.CodeModelUnavailable, []string{"model identifier is invalid", "is not a valid model id"}},
}

var statusCodes = map[int]string{
	http.StatusUnauthorized:    event.CodeAuth,
	http.StatusPaymentRequired: event.CodeQuota,
	http.StatusForbidden:       event.CodeAuth,
	http.StatusTooManyRequests: event.CodeRateLimit,
}

var (
	transientCodes = []string{
		"server_error", "server_overloaded", "server_is_overloaded", "overloaded_error", "service_unavailable_error",
		"api_error", "timeout_error", "request_timeout",
	}
	filterCodes  = []string{"content_filter", "content_policy_violation", "invalid_prompt", "data_inspection_failed"}
	invalidCodes = []string{"invalid_request_error", "BadRequestError"}
	badCallCodes = []string{"tool_use_failed", "output_parse_failed"}
)

// is reports whether any of the error's codes is among some.
func (e VendorError) is(codes []string) bool {
	return slices.Contains(codes, e.Detail) || slices.Contains(codes, e.Code) || slices.Contains(codes, e.Type)
}

// ourCode translates an error. status is the response's, or the one that an error inside a stream names.
func ourCode(status int, vendor VendorError) string {
	// A request that is larger than the account's tokens a minute is refused like a burst, but waiting cannot help it.
	if mentions(vendor.Message, "request too large") {
		return event.CodeContextLength
	}
	for _, theirs := range []string{vendor.Detail, vendor.Code, vendor.Type} {
		for ours, known := range vendorCodes {
			if slices.Contains(known, theirs) {
				return ours
			}
		}
	}
	var guess string
	for _, known := range vendorPhrases {
		if guess == "" && mentions(vendor.Message, known.phrases...) {
			guess = known.code
		}
	}
	return cmp.Or(statusCodes[status], guess, event.CodeProvider)
}

// SoundsTransient reports whether the message of a failure points to the provider's health, and not to the request.
func SoundsTransient(failure event.Failure) bool {
	return mentions(failure.Message, transientCodes...) || mentions(failure.Message, "http 5", "overloaded", "timed out")
}
