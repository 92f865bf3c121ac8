// Package tool is the interface to the code that runs a call. The tool worker handles leases, retries, redaction and
// commits.
package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	public "github.com/turnbook/turnbook/pkg/tool"
)

// Call is one call of a pinned tool.
type Call struct {
	Context
	Tool config.Tool
	// Server is set for an MCP tool.
	Server    config.MCPServer
	Arguments json.RawMessage
	// Repeat is set from the second attempt on.
	Repeat bool
}

// Context says whose call it is. This is its form in a Lambda tool's event and in an MCP call's _meta.
type Context struct {
	IdempotencyKey string `json:"idempotency_key"`
	session.Ref
	CallID        string `json:"call_id"`
	User          string `json:"user"`
	CallbackToken string `json:"callback_token,omitempty"`
	// ApprovedBy is empty unless people have allowed this very call.
	ApprovedBy []event.Author `json:"approved_by,omitempty"`
}

// NewContext is the context of one of a session's calls.
func NewContext(head session.Head, callID string) Context {
	return Context{IdempotencyKey: callID, Ref: head.Ref, CallID: callID, User: head.User}
}

// Public is the context as Go tools and hooks get it.
func (c Context) Public(toolName string) public.Call {
	call := public.Call{
		ID:            c.CallID,
		Name:          toolName,
		Tenant:        c.Tenant,
		SessionID:     c.ID,
		User:          c.User,
		CallbackToken: c.CallbackToken,
	}
	for _, author := range c.ApprovedBy {
		call.Approval = cmp.Or(call.Approval, &public.Approval{})
		call.Approval.By = append(call.Approval.By, public.Approver{KeyID: author.KeyID, Actor: author.Actor})
	}
	return call
}

// Runner runs one kind of tool.
type Runner interface {
	// Prepare does all the work that can be done before the call, without causing the call's effect. An error that
	// wraps secret.ErrMissing or ErrUnusable ends the call. After any other error, the call is prepared again later.
	Prepare(ctx context.Context, call Call) (Prepared, error)
}

// ErrUnusable means that a tool cannot run until the operator fixes something.
var ErrUnusable = errors.New("it is not set up")

// Prepared is a call that is ready to send.
type Prepared struct {
	// Send makes one attempt, and returns soon after ctx ends.
	Send func(ctx context.Context) session.Attempt
	// Secrets are what the tool is given, and might echo.
	Secrets []string
	// Straggler, if set, waits for the late result of an attempt that Send stopped waiting for. It reports false if
	// there is none, or if ctx ends first.
	Straggler func(ctx context.Context) (session.Attempt, bool)
}

// Failed is an attempt that is known to have failed.
func Failed(output string, retryable bool) session.Attempt {
	return session.Attempt{Result: event.Result{Outcome: event.OutcomeError, Output: output}, Retryable: retryable}
}

// Unreached is an attempt that never got to the tool.
func Unreached(cause string) session.Attempt {
	return NotRun("The tool could not be reached, so it did not run: "+cause, true)
}

// NotRun is an attempt that certainly had no effect.
func NotRun(output string, retryable bool) session.Attempt {
	attempt := Failed(output, retryable)
	attempt.NoEffect = true
	return attempt
}

// Unknown is an attempt that may have taken effect.
func Unknown(cause string) session.Attempt {
	return session.Attempt{Result: event.UnknownResult(cause)}
}

// Refused is an attempt that got an HTTP status other than 2xx.
func Refused(call Call, status int, body string) session.Attempt {
	if status == http.StatusBadGateway || status == http.StatusGatewayTimeout {
		return Unknown(fmt.Sprintf("a gateway answered HTTP %d", status))
	}
	// To a repeated key, 409 is the usual way to say that the first request is still running.
	stillRunning := status == http.StatusConflict && call.Repeat
	retryable := stillRunning || status >= http.StatusInternalServerError ||
		slices.Contains([]int{http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests}, status)
	attempt := Failed(fmt.Sprintf("HTTP %d: %s", status, body), retryable)
	attempt.NoEffect = status/100 == 4 && !stillRunning
	return attempt
}
