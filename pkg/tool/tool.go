// Package tool lets a program compile its own tools, and its own redaction, into Turnbook. Pass them to cli.Main for
// the embedded server, or on AWS to the Start of a function.
package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Extension is a Tool or a Redactor.
type Extension interface{ extends() }

func (Tool) extends()     {}
func (Redactor) extends() {}

// Call identifies a call, and the tenant, session and user that it is for.
type Call struct {
	// ID is the same on every attempt. Use it as the idempotency key for whatever the tool calls.
	ID string
	// Name is the tool's name, as the model uses it.
	Name              string
	Tenant, SessionID string
	// User is the session's end user, if it has one.
	User string
	// CallbackToken is set for an async tool. It may post this one call's result.
	CallbackToken string
	// Approval is nil unless a person has allowed this very call.
	Approval *Approval
	// Content is set for a Redactor, to what it is given: "results", "input" or "output". Only results have an ID and a
	// Name.
	Content string
}

// Approval says who has allowed a call.
type Approval struct{ By []Approver }

// Approver is a credential's id, and the person whom its holder named.
type Approver struct{ KeyID, Actor string }

// Result is an output that may hold more than text.
type Result struct {
	Text        string
	Attachments []Attachment
}

// Attachment is an image or a document: image/png, image/jpeg, image/gif, image/webp, application/pdf or text/plain.
type Attachment struct {
	MediaType string
	Data      []byte
}

// A tool's error says that nothing took effect, unless it wraps ErrUnknown or is the error of its context.
var (
	// ErrUnknown says that the action may have taken effect.
	ErrUnknown = errors.New("the outcome is unknown")
	// ErrTemporary says that another attempt may work. Only an idempotent tool gets one.
	ErrTemporary = errors.New("temporary failure")
	// ErrRefused says that the tool turned the call down before it did anything, as an HTTP 4xx does. Only this error
	// gives back what the call has reserved of the tool's limits.
	ErrRefused = errors.New("refused")
)

// ErrBlocked is a Redactor's refusal of an input. The turn is not accepted.
var ErrBlocked = errors.New("blocked")

// Tool is a function that agents may call, once the config declares it with go: true. New makes one from a typed
// function.
type Tool struct {
	Name, Description string
	// Parameters is a JSON Schema of type object.
	Parameters json.RawMessage
	Run        func(ctx context.Context, call Call, arguments json.RawMessage) (Result, error)
}

// New makes a tool whose parameters are derived from the struct In. A field is required unless its json tag has
// omitempty or omitzero, and a jsonschema tag describes it. The model gets a string or a Result as it is, and any other
// Out as JSON.
//
// It panics if In cannot be described by a JSON Schema.
func New[In, Out any](name, description string, run func(context.Context, Call, In) (Out, error)) Tool {
	derived, err := jsonschema.For[In](nil)
	if err == nil && derived.Type != "object" {
		err = errors.New("its arguments must be a struct or a map")
	}
	var parameters json.RawMessage
	if err == nil {
		parameters, err = json.Marshal(derived)
	}
	if err != nil {
		panic(fmt.Sprintf("tool %s: %v", name, err))
	}
	return Tool{
		name,
		description,
		parameters,
		func(ctx context.Context, call Call, arguments json.RawMessage) (Result, error) {
			var in In
			if err := json.Unmarshal(arguments, &in); err != nil {
				return Result{}, unfit{err}
			}
			out, err := run(ctx, call, in)
			if err != nil {
				return Result{}, err
			}
			return resultOf(out)
		},
	}
}

// unfit is the error for arguments that cannot be decoded.
type unfit struct{ cause error }

func (u unfit) Error() string {
	return "the tool did not run, because its arguments do not fit: " + u.cause.Error()
}

func (u unfit) Unwrap() []error { return []error{u.cause, ErrRefused} }

func resultOf(out any) (Result, error) {
	switch out := out.(type) {
	case Result:
		return out, nil
	case *Result:
		return *cmp.Or(out, &Result{}), nil
	case string:
		return Result{Text: out}, nil
	}
	encoded, err := plainjson.Marshal(out)
	if err != nil {
		return Result{}, fmt.Errorf("%w: the tool ran, but its output is not JSON: %w", ErrUnknown, err)
	}
	return Result{Text: string(encoded)}, nil
}

// Redactor sees each tool's result after the config's patterns, and returns what the ledger and the model may have.
// If it fails or panics, the result is withheld. The config must set redact.hook.
//
// If redact.apply_to says so, it also sees each input and each message of the model's. For one input it must always
// return the same, or a repeated request is not recognised.
type Redactor func(ctx context.Context, call Call, result Result) (Result, error)
