package bedrock

import (
	"net/http"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// statuses are those that the exceptions have when they are not inside a stream.
var statuses = map[string]int{
	"validation":           http.StatusBadRequest,
	"servicequotaexceeded": http.StatusBadRequest,
	"accessdenied":         http.StatusForbidden,
	"resourcenotfound":     http.StatusNotFound,
	"modeltimeout":         http.StatusRequestTimeout,
	"modelerror":           http.StatusFailedDependency,
	"modelstreamerror":     http.StatusFailedDependency,
	"throttling":           http.StatusTooManyRequests,
	"modelnotready":        http.StatusTooManyRequests,
	"internalserver":       http.StatusInternalServerError,
	"serviceunavailable":   http.StatusServiceUnavailable,
}

// shortName is the same for "ThrottlingException:http://…" in a header and "throttlingException" in a stream.
func shortName(exception string) string {
	name, _, _ := strings.Cut(exception, ":")
	return strings.TrimSuffix(strings.ToLower(name), "exception")
}

// InStream describes an exception that came inside a successful response. Its name is the vendor error's Type.
func InStream(account provider.Account, exception provider.VendorError) error {
	exception.Status = statuses[shortName(exception.Type)]
	return refine(account.InStream(exception), exception.Type)
}

// refine corrects an error where its status says too little.
func refine(failed *provider.Error, exception string) *provider.Error {
	switch name := shortName(exception); {
	case failed.Mentions("invalid sequence as part of tooluse"):
		settle(failed, failed.Code)
		failed.BadCall = "it was malformed"
	case name == "resourcenotfound", failed.Invalid && failed.Mentions("on-demand throughput"):
		settle(failed, event.CodeModelUnavailable)
	case name == "servicequotaexceeded":
		settle(failed, event.CodeQuota)
	case name == "modelerror" && failed.Unexplained:
		settle(failed, failed.Code)
		failed.Invalid = true
	case name == "modelstreamerror":
		failed.Unexplained = false
	}
	// An unknown model is a 400 here. The loop words the remedy for the 404 that other servers give.
	if failed.Code == event.CodeModelUnavailable && failed.Status != 0 {
		failed.Status = http.StatusNotFound
	}
	return failed
}

// settle makes an error one that the same request would only meet again.
func settle(failed *provider.Error, code string) {
	failed.Code = code
	failed.Retryable = false
	failed.Unexplained = false
	failed.Invalid = false
}
