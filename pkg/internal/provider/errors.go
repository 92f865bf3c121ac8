package provider

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Error is a provider's refusal, or a failure to reach it. Its Failure is stored, so that must hold no secret.
type Error struct {
	event.Failure
	// Retryable means that a later try may work, though not sooner than After.
	Retryable bool
	After     time.Duration

	// Unexplained means that the error is not known to pass or to last. It is retried only a few times.
	Unexplained bool
	// Transient means that the provider itself named an overload, a rate limit or a fault of its own.
	Transient bool
	// Silent means that the provider sent nothing for the whole of its idle_timeout.
	Silent bool

	// Status is 0 if no response came, or if the error came inside a successful one.
	Status int
	// NotSent means that the provider is known not to have acted on the request.
	NotSent  bool
	TooLarge bool
	// Invalid means that the provider refused the request for something in it.
	Invalid bool
	// Filtered means that the provider named its content filter.
	Filtered bool
	// BadCall, if set, is why the server threw away the tool call that its model wrote.
	BadCall string
	// Param is the field of the request that the provider blamed, if any.
	Param string

	// vendorMessage is the provider's own message, which may echo part of a key.
	vendorMessage string
	// summary is Message without its remedy.
	summary string
}

func (e *Error) Error() string { return e.Message }

// Mentions reports whether the provider's own message has any of some lower-case phrases.
func (e Error) Mentions(phrases ...string) bool { return mentions(e.vendorMessage, phrases...) }

// Answered reports whether the provider itself refused the request, so that we know how the request ended.
func (e Error) Answered() bool { return e.Status != 0 && e.Status != http.StatusGatewayTimeout }

// MayHideARefusal reports whether the error seems to be about the key, the model or the address, but has a status that
// some gateways and firewalls give to content.
func (e Error) MayHideARefusal() bool {
	return e.Status == http.StatusForbidden || slices.Contains(finalStatuses, e.Status)
}

// AsOverflow returns the error as one that says that the request is too large for the model.
func (e Error) AsOverflow() *Error {
	e.Code = event.CodeContextLength
	e.Message = cmp.Or(e.summary, e.Message) + remedies[e.Code]
	e.Retryable = false
	return &e
}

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

// Unexplained returns an error that is worth a few more tries.
func Unexplained(message string) *Error {
	failed := Retryable(message)
	failed.Unexplained = true
	return failed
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

// NoSuchModel rewords a 404 from a request whose only subject is a model.
func NoSuchModel(err error, model string) error {
	failed := Details(err)
	if failed.Status != http.StatusNotFound {
		return err
	}
	failed.Code = event.CodeModelUnavailable
	failed.Message = fmt.Sprintf(
		"%s; check the agent's model, %q, and the provider's base_url",
		cmp.Or(failed.summary, failed.Message),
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
