package apierr

import (
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Kind groups refusals by what the caller should do about them.
type Kind int

// The kinds of refusal.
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

func (r *Error) Error() string {
	if r.Field == "" {
		return r.Message
	}
	return r.Field + ": " + r.Message
}

// WithField names the field that is refused.
func (r *Error) WithField(field string) *Error {
	r.Field = field
	return r
}

// New builds a refusal with a stable code.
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
