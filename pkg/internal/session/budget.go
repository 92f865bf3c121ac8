package session

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// SpendLimits is every limit on a turn.
type SpendLimits struct {
	usage.Budget
	// Month is the tenant's limit, of which MonthSpent was used when a worker last looked. User is the user's.
	Month, User           *decimal.Decimal
	MonthSpent, UserSpent decimal.Decimal
	// Inherited is what the turn may cost if it shares a budget with a parent or with children.
	Inherited *decimal.Decimal
}

// budgetKind words a budget's failure.
type budgetKind struct{ holder, remedy string }

var (
	turnBudget    = budgetKind{"the turn", "raise the agent's budget.turn_usd"}
	sessionBudget = budgetKind{"the session", "open another, or raise the agent's budget.session_usd"}
	sharedBudget  = budgetKind{"the turn, which shares a budget with other agents,", "raise the top agent's budget"}
	tenantBudget  = budgetKind{"this month the tenant", "wait for the next month, or have the operator raise it"}
	userBudget    = budgetKind{"this month the user", tenantBudget.remedy}
)

// Exceeded returns the failure for the first limit that has been reached, or nil.
func (l SpendLimits) Exceeded(turn, session usage.Tally) *event.Failure {
	for _, budget := range []struct {
		limit *decimal.Decimal
		spent decimal.Decimal
		budgetKind
	}{
		{l.Turn, turn.CostOrZero(), turnBudget},
		{l.Session, session.CostOrZero(), sessionBudget},
		{l.Inherited, turn.CostOrZero(), sharedBudget},
		{l.Month, l.MonthSpent, tenantBudget},
		{l.User, l.UserSpent, userBudget},
	} {
		if budget.limit != nil && budget.spent.GreaterThanOrEqual(*budget.limit) {
			return &event.Failure{
				Code: event.CodeBudgetExceeded,
				Message: fmt.Sprintf(
					"%s has cost $%s, and its budget is $%s; %s",
					budget.holder,
					budget.spent,
					budget.limit,
					budget.remedy,
				),
			}
		}
	}
	return nil
}

// exceeded is SpendLimits.Exceeded with this change's own usage added.
func (c *change) exceeded(limits SpendLimits) (*event.Failure, error) {
	if limits == (SpendLimits{}) {
		return nil, nil
	}
	for _, posting := range c.postings {
		limits.MonthSpent = limits.MonthSpent.Add(posting.CostOrZero())
		limits.UserSpent = limits.UserSpent.Add(posting.CostOrZero())
	}
	turn, err := c.peekTurn(c.Active.ID)
	if err != nil {
		return nil, err
	}
	return limits.Exceeded(turn.Spent, c.Spent), nil
}

// unstoppable keeps the calls that the provider has run, or will run without asking us. The ledger must show those.
func unstoppable(requests []CallRequest) []CallRequest {
	return slices.DeleteFunc(slices.Clone(requests), func(request CallRequest) bool {
		return request.Result == nil && (request.Runner != event.ByProvider || request.Verdict != event.Allow)
	})
}
