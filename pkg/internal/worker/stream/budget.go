package stream

import (
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// limits joins the pinned agent's budget with the monthly ones, which come from the present config.
func (h *host) limits() (limits session.SpendLimits, err error) {
	limits.Budget = h.agent.Budget
	limits.Inherited = h.head.InheritedBudget().Turn
	monthly := h.config.MonthBudgets(h.head.Ref.Tenant)
	// Each model call is then checked as it reserves. A turn that began on another loop is held as far as it can be.
	if monthly.Strict && h.active.Pin.Mode == session.OwnLoop {
		return limits, nil
	}
	limits.Month = monthly.Tenant
	if limits.Month != nil {
		limits.MonthSpent, err = h.engine.Spending.ThisMonth(h.ctx, h.head.Ref.Tenant, *limits.Month)
	}
	if monthly.User == nil || h.head.User == "" || err != nil {
		return limits, err
	}
	snapshot := h.engine.Ledger.Unread(h.head.Ref)
	spending, err := snapshot.Spending(h.ctx, h.head.User, engine.Now())
	if err == nil {
		limits.User = monthly.User
		limits.UserSpent = spending.Used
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
	if h.head.InheritedBudget().Strict && h.active.Pin.Mode != session.OwnLoop {
		return provider.Misconfigured("the calling agent has a strict budget, which this agent's provider cannot keep")
	}
	if err := h.config.CheckUser(h.head.Ref.Tenant, h.head.User); err != nil {
		return provider.Misconfigured("%s", err)
	}
	limits, err := h.limits()
	if failure := limits.Exceeded(h.spent, h.head.Spent); err == nil && failure != nil {
		return &provider.Error{Failure: *failure}
	}
	return err
}

func (h *host) IsStrict() bool {
	monthly := h.config.MonthBudgets(h.head.Ref.Tenant)
	return h.agent.Budget.Strict || h.head.InheritedBudget().Strict || monthly.Strict && monthly.Any()
}

func (h *host) ReserveIntent(worst session.WorstCase) (outputLimit int, _ error) {
	price := h.config.Price("", *h.model)
	if price == nil {
		return 0, provider.Misconfigured("a strict budget needs a price, and the model %q has none", h.model.Model)
	}
	worst.Price = *price
	worst.Agent = h.agent.Budget
	h.staged.WorstCase = &worst
	err := h.CommitIntent()
	if refused, isRefused := errors.AsType[*session.BudgetError](err); isRefused {
		return 0, &provider.Error{Failure: refused.Failure, Retryable: refused.MayPass}
	}
	if err != nil {
		return 0, err
	}
	return int(h.head.Active.Hold.OutputLimit), nil
}
