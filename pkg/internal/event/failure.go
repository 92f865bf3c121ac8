package event

import (
	"fmt"
	"slices"
)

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

// IsProviders reports whether a provider refused a request, or did not answer it.
func (f Failure) IsProviders() bool {
	return slices.Contains([]string{
		CodeAuth, CodeRateLimit, CodeQuota, CodeContextLength, CodeModelUnavailable, CodeTimeout, CodeProvider,
	}, f.Code)
}

// TooManySteps is the failure of a turn that ran past max_steps.
func TooManySteps(limit int) Failure {
	return Failure{
		CodeMaxSteps,
		fmt.Sprintf("the agent asked for more than %d rounds of tool calls; raise its max_steps if that is expected", limit),
	}
}

// TooManyCalls is the failure of a turn whose model asked for too many calls in one step.
func TooManyCalls(limit int) Failure {
	return Failure{
		CodeMaxSteps,
		fmt.Sprintf("the agent asked for over %d tool calls in one step, so none ran; give it less to do at once", limit),
	}
}
