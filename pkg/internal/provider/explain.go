package provider

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
)

// This file turns what went wrong with a request into an *Error that can be stored.

var remedies = map[string]string{
	event.CodeAuth:             "; check the provider's api_key",
	event.CodeQuota:            "; check the account's billing and limits",
	event.CodeModelUnavailable: "; check the agent's model",
	event.CodeContextLength:    "; the conversation does not fit the model's context, so send less, or clear it",
}

var (
	// lastingCodes are the failures that waiting does not cure.
	lastingCodes = []string{event.CodeAuth, event.CodeQuota, event.CodeContextLength, event.CodeModelUnavailable}
	// invalidStatuses blame something in the request.
	invalidStatuses = []int{
		http.StatusBadRequest, http.StatusNotAcceptable, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType,
		http.StatusUnprocessableEntity, http.StatusUnavailableForLegalReasons,
	}
	// finalStatuses are the other 4xx that are known to last.
	finalStatuses = []int{
		http.StatusNotFound,
		http.StatusMethodNotAllowed,
		http.StatusProxyAuthRequired,
		http.StatusGone,
	}
	requestIDHeaders = []string{"X-Request-Id", "Request-Id", "X-Amzn-Requestid", "Apim-Request-Id"}
	plainToken       = regexp.MustCompile(`^[A-Za-z0-9_.\[\]-]{1,100}$`)
)

// Explain describes the error of a request made through HTTPClient.
func (a Account) Explain(err error) error {
	if err == nil {
		return nil
	}
	if explained, ok := errors.AsType[*Error](err); ok {
		return explained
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
	vendor := ReadVendorError(refused.body)
	for _, name := range requestIDHeaders {
		vendor.RequestID = cmp.Or(vendor.RequestID, refused.header.Get(name))
	}
	awsType, _, _ := strings.Cut(refused.header.Get("X-Amzn-Errortype"), ":")
	vendor.Type = cmp.Or(vendor.Type, awsType)
	failed := a.Refused(refused.status, vendor)
	failed.After = outbound.RetryAfter(refused.header)
	return failed
}

// Refused describes an answer other than a 2xx.
func (a Account) Refused(status int, vendor VendorError) *Error {
	failed := a.classify(status, vendor)
	failed.Status = status
	failed.NotSent = status != http.StatusRequestTimeout && status < http.StatusInternalServerError
	summary := fmt.Sprintf("%s answered HTTP %d", a.Vendor, status)
	summary += a.labelled(" %s", cmp.Or(vendor.Code, vendor.Type)) + a.labelled(" about %s", vendor.Param)
	if status < http.StatusBadRequest {
		summary += ", a redirect, which is not followed; check the provider's base_url"
	}
	failed.describe(summary+a.quote(status, vendor), a)
	return failed
}

// InStream describes an error that came inside a successful response.
func (a Account) InStream(vendor VendorError) *Error {
	failed := a.classify(vendor.Status, vendor)
	name := cmp.Or(vendor.Code, vendor.Type, "an error")
	if vendor.Status != 0 && name == "an error" {
		name = fmt.Sprint(vendor.Status)
	}
	failed.describe(
		fmt.Sprintf("%s failed the turn with %s%s", a.Vendor, a.Scrub(name), a.quote(vendor.Status, vendor)),
		a,
	)
	return failed
}

// Failure is why a provider that runs the loop has failed a turn.
func (a Account) Failure(vendor VendorError) *event.Failure {
	failed := a.InStream(vendor)
	return &event.Failure{Code: failed.Code, Message: failed.summary}
}

// classify decides an error's code, and whether to try again. status is 0 if the error names none.
func (a Account) classify(status int, vendor VendorError) *Error {
	failed := &Error{Param: vendor.Param, Filtered: vendor.is(filterCodes), vendorMessage: vendor.Message}
	failed.Code = ourCode(status, vendor)
	isRedirect := status != 0 && status < http.StatusBadRequest
	switch {
	case slices.Contains(lastingCodes, failed.Code), isRedirect, slices.Contains(finalStatuses, status):
	case vendor.is(badCallCodes):
		failed.BadCall = a.Scrub(cmp.Or(vendor.Message, "it could not be read"))
	case slices.Contains(invalidStatuses, status), failed.Filtered:
		failed.Invalid = true
	case isTransient(status), failed.Code == event.CodeRateLimit, vendor.is(transientCodes):
		failed.Retryable = true
		failed.Transient = true
	case vendor.is(invalidCodes):
		failed.Invalid = true
	default:
		failed.Retryable = true
		failed.Unexplained = true
	}
	return failed
}

func isTransient(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout ||
		status == http.StatusConflict || status == http.StatusTooManyRequests
}

func (e *Error) describe(summary string, account Account) {
	e.summary = summary
	e.Message = summary + remedies[e.Code]
	if e.Code == event.CodeAuth && account.AuthRemedy != "" {
		e.Message = summary + "; " + account.AuthRemedy
	}
}

// quote is the vendor's own message and request id. The message of a 401 or a 403 is left out, because it often
// repeats the credential in some form that no scrubbing would know.
func (a Account) quote(status int, vendor VendorError) string {
	requestID := a.labelled(" (request %s)", vendor.RequestID)
	message := strings.Join(strings.Fields(vendor.Message), " ")
	if message == "" || statusCodes[status] == event.CodeAuth || vendor.is(vendorCodes[event.CodeAuth]) {
		return requestID
	}
	return ": " + a.Scrub(message) + requestID
}

// labelled formats a short value of the vendor's, and is empty for anything else.
func (a Account) labelled(format, value string) string {
	if !plainToken.MatchString(value) {
		return ""
	}
	return fmt.Sprintf(format, a.Scrub(value))
}
