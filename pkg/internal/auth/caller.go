package auth

import (
	"context"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
)

// The scopes.
const (
	ScopeRead    = "read"
	ScopeTurns   = "turns"
	ScopeApprove = "approve"
	ScopeResults = "results"
	ScopeUsage   = "usage"
	ScopeAdmin   = "admin"
	// ScopeDelegate gives a tenant key a vote for each actor that it names.
	ScopeDelegate = "delegate"
)

var (
	TokenScopes = []string{ScopeRead, ScopeTurns, ScopeApprove, ScopeResults}
	AllScopes   = slices.Concat(TokenScopes, []string{ScopeUsage, ScopeAdmin, ScopeDelegate})
)

// OperatorID is the ID of the operator key.
const OperatorID = "operator"

// The kinds of credential, as the OpenAPI document names them.
const (
	OperatorKey   = "operator_key"
	TenantKey     = "tenant_key"
	SessionToken  = "session_token"
	CallbackToken = "callback_token"
)

// Caller is the credential that a request came with. Its ID names it in the ledger.
type Caller struct {
	Credential
	// Kind is OperatorKey, TenantKey, SessionToken or CallbackToken.
	Kind string
	// AnyTenant means that the operator has named no tenant.
	AnyTenant bool
	// Secret is the callback token itself. It is kept so that it can be redacted if the tool echoes it in its result.
	Secret string
	// StillWorks checks the credential again, for a request that lasts long.
	StillWorks func(context.Context) (bool, error)
}

// Has reports whether the caller has a scope.
func (c Caller) Has(scope string) bool { return slices.Contains(c.Scopes, scope) }

// CheckSession refuses a session token that is for another session.
func (c Caller) CheckSession(id string) error {
	if c.Kind == SessionToken && id != c.SessionID {
		return Forbidden("this token is for the session %q alone; make another", c.SessionID)
	}
	return nil
}

// OutlivedBy reports whether the caller expires before a time.
func (c Caller) OutlivedBy(expiry time.Time) bool {
	return !c.ExpiresAt.IsZero() && expiry.After(c.ExpiresAt)
}

type callerKey struct{}

// WithCaller returns a context that carries a caller.
func WithCaller(ctx context.Context, who Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, who)
}

// CallerOf returns the caller in a context. Without one, the caller has no scope.
func CallerOf(ctx context.Context) Caller {
	who, _ := ctx.Value(callerKey{}).(Caller)
	return who
}

// Forbidden refuses a caller.
func Forbidden(format string, args ...any) *apierr.Error {
	return apierr.New(apierr.Forbidden, "forbidden", format, args...)
}

// LacksScope refuses a caller who needs a scope for an action.
func LacksScope(scope, action string) *apierr.Error {
	return Forbidden("%s needs the scope %s; use a credential that has it", action, scope)
}
