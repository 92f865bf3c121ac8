package session

import (
	"errors"
	"fmt"
)

var (
	// ErrFenced tells a worker that its lease is gone.
	ErrFenced = errors.New("the lease has passed to another worker")
	// ErrStale tells a worker that what it read has changed, so it must read the session again.
	ErrStale = errors.New("the session has changed since it was read")
	// ErrTurnOver tells a stream worker that its turn was ended under it.
	ErrTurnOver = errors.New("the turn has ended")
	// ErrNotPending refuses a decision or a result for a call that is not waiting for it. The ledger says why.
	ErrNotPending = errors.New("the call is not waiting for that")
)

// RefusalKind groups refusals by what the caller should do about them.
type RefusalKind int

// The kinds of refusal.
const (
	BadRequest RefusalKind = iota
	Forbidden
	NotFound
	Conflict
	OverLimit
)

// Refusal turns a request down. Nothing was stored.
type Refusal struct {
	Kind    RefusalKind
	Code    string
	Field   string
	Message string
}

func (r *Refusal) Error() string {
	if r.Field == "" {
		return r.Message
	}
	return r.Field + ": " + r.Message
}

// Refuse builds a refusal with a stable code.
func Refuse(kind RefusalKind, code, format string, args ...any) *Refusal {
	return &Refusal{Kind: kind, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid refuses one field of a request.
func Invalid(field, format string, args ...any) *Refusal {
	return Refuse(BadRequest, "invalid_request", format, args...).About(field)
}

// About names the field that is refused.
func (r *Refusal) About(field string) *Refusal {
	r.Field = field
	return r
}

// NoSession refuses a session that does not exist in the caller's tenant.
func NoSession(ref Ref) *Refusal {
	return Refuse(NotFound, "session_not_found",
		"tenant %q has no session %q; open it, or name an agent in its first turn", ref.Tenant, ref.ID)
}

// NoTurn refuses a turn that does not exist.
func NoTurn(ref Ref, id string) *Refusal {
	return Refuse(NotFound, "turn_not_found", "session %q has no turn %q; list its turns to find the id", ref.ID, id)
}

// Failure says why a turn failed, or why it is being retried.
type Failure struct {
	Code    string `json:"code" doc:"A stable code, such as auth, rate_limit, quota, context_length, model_unavailable, timeout, provider, budget_exceeded or max_steps."`
	Message string `json:"message" doc:"What happened, with the provider's own code if it gave one."`
}

// Failure codes.
const (
	CodeAuth             = "auth"
	CodeRateLimit        = "rate_limit"
	CodeQuota            = "quota"
	CodeContextLength    = "context_length"
	CodeModelUnavailable = "model_unavailable"
	CodeTimeout          = "timeout"
	CodeProvider         = "provider"
	CodeBudgetExceeded   = "budget_exceeded"
	CodeMaxSteps         = "max_steps"
	CodeInvalidOutput    = "invalid_output"
	CodeUnknownAgent     = "unknown_agent"
	CodeAgentExited      = "agent_exited"
	CodeConfig           = "config"
	CodeTooManyAttempts  = "too_many_attempts"
)

// TooManySteps is the failure of a turn that ran past max_steps.
func TooManySteps(limit int) Failure {
	return Failure{CodeMaxSteps, fmt.Sprintf("the agent asked for more than %d rounds of tool calls; raise its max_steps if that is expected", limit)}
}
