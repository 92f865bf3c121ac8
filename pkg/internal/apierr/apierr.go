// Package apierr has the errors that turn a request down. The API shows them to the caller as they are.
// Any other error is only logged.
package apierr

import (
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Kind groups errors by what the caller should do about them. It decides the HTTP status.
type Kind int

// The kinds of error.
const (
	BadRequest Kind = iota
	Forbidden
	NotFound
	Conflict
	OverLimit
)

// Error turns a request down. Nothing was stored.
type Error struct {
	Kind    Kind
	Code    string
	Field   string
	Message string
}

func (e *Error) Error() string {
	if e.Field == "" {
		return e.Message
	}
	return e.Field + ": " + e.Message
}

// WithField names the field that is refused.
func (e *Error) WithField(field string) *Error {
	e.Field = field
	return e
}

// New builds an error with a stable code.
func New(kind Kind, code, format string, args ...any) *Error {
	return &Error{Kind: kind, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid refuses one field of a request.
func Invalid(field, format string, args ...any) *Error {
	return New(BadRequest, "invalid_request", format, args...).WithField(field)
}

// Shorten cuts a caller's text to what an error may repeat of it.
func Shorten(text string) string {
	const maxBytes = 300
	return plainjson.Cut(text, maxBytes)
}
