package stream

import (
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// allowance is the pinned agent's budget, and the tenant's in the present config.
func (h *host) allowance() (session.Allowance, error) {
	allowance := session.Allowance{Budget: h.agent.Budget, Month: h.config.MonthBudget(h.head.Ref.Tenant)}
	var err error
	if allowance.Month != nil {
		allowance.MonthSpent, err = h.spending.ThisMonth(h.ctx, h.head.Ref.Tenant)
	}
	return allowance, err
}

// checkAllowed comes before a hop.
func (h *host) checkAllowed() error {
	if h.config.Withdrawn(h.head.Ref.Tenant, h.agent.Provider) {
		return provider.Misconfigured("the turn's provider is no longer for this tenant")
	}
	// A hosted turn that is under way goes on to its next tool call, since it may have ended.
	if h.head.Binding.Turn != "" {
		return nil
	}
	allowance, err := h.allowance()
	if failure := allowance.UsedUp(h.spent, h.head.Spent); err == nil && failure != nil {
		return &provider.Error{Failure: *failure}
	}
	return err
}
