package stream

import (
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// allowance is the pinned agent's budget, and the tenant's in the present config.
func (h *host) allowance() (session.Allowance, error) {
	allowance := session.Allowance{Budget: h.agent.Budget, Month: h.config.MonthBudget(h.head.Ref.Tenant)}
	var err error
	if allowance.Month != nil {
		allowance.MonthSpent, err = bill.MonthSpent(h.ctx, h.engine.Ledger, h.head.Ref.Tenant)
	}
	return allowance, err
}

// checkBudget comes before a hop. A hosted turn that is under way goes on to its next tool call, since it may have ended.
func (h *host) checkBudget() error {
	if h.head.Binding.Turn != "" {
		return nil
	}
	allowance, err := h.allowance()
	if failure := allowance.UsedUp(h.spent, h.head.Spent); err == nil && failure != nil {
		return &provider.Error{Failure: *failure}
	}
	return err
}
