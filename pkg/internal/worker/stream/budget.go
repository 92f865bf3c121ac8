package stream

import (
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// limits joins the pinned agent's budget with the tenant's, which comes from the present config.
func (h *host) limits() (session.SpendLimits, error) {
	limits := session.SpendLimits{Budget: h.agent.Budget, Month: h.config.MonthBudget(h.head.Ref.Tenant)}
	var err error
	if limits.Month != nil {
		limits.MonthSpent, err = h.engine.Spending.ThisMonth(h.ctx, h.head.Ref.Tenant, *limits.Month)
	}
	return limits, err
}

// checkAllowed refuses a hop whose provider has been taken from the tenant, or whose budget has been reached.
func (h *host) checkAllowed() error {
	if h.config.Withdrawn(h.head.Ref.Tenant, h.model.Provider) {
		return provider.Misconfigured("the turn's provider is no longer for this tenant")
	}
	// A hosted turn that has begun is followed to its next tool call, because it may already have ended at the
	// provider.
	if h.head.Binding.Turn != "" {
		return nil
	}
	limits, err := h.limits()
	if failure := limits.Exceeded(h.spent, h.head.Spent); err == nil && failure != nil {
		return &provider.Error{Failure: *failure}
	}
	return err
}
