package session

import (
	"fmt"
	"slices"

	"github.com/shopspring/decimal"
)

// Budget is what an agent's turn, and its whole session, may cost in USD. Nil is no limit.
type Budget struct {
	Turn    *decimal.Decimal `json:"turn,omitzero"`
	Session *decimal.Decimal `json:"session,omitzero"`
}

// Allowance is every limit on a turn.
type Allowance struct {
	Budget
	// Month is the tenant's limit, of which MonthSpent was used when a worker last looked.
	Month      *decimal.Decimal
	MonthSpent Tally
}

// UsedUp says which limit leaves nothing for another model call, if any does.
func (a Allowance) UsedUp(turn, session Tally) *Failure {
	for _, budget := range []struct {
		limit          *decimal.Decimal
		spent          Tally
		holder, remedy string
	}{
		{a.Turn, turn, "the turn", "raise the agent's budget.turn_usd"},
		{a.Session, session, "the session", "open another, or raise the agent's budget.session_usd"},
		{a.Month, a.MonthSpent, "this month the tenant", "wait for the next month, or have the operator raise it"},
	} {
		spent := decimal.Zero
		if budget.spent.Cost != nil {
			spent = *budget.spent.Cost
		}
		if budget.limit != nil && spent.GreaterThanOrEqual(*budget.limit) {
			return &Failure{CodeBudgetExceeded, fmt.Sprintf("%s has cost $%s, and its budget is $%s; %s", budget.holder, spent, budget.limit, budget.remedy)}
		}
	}
	return nil
}

// usedUp counts what this change has spent too.
func (c *change) usedUp(allowance Allowance) (*Failure, error) {
	if allowance == (Allowance{}) {
		return nil, nil
	}
	for _, posting := range c.postings {
		allowance.MonthSpent = allowance.MonthSpent.plus(posting.Tally)
	}
	turn, err := c.peekTurn(c.Active.ID)
	if err != nil {
		return nil, err
	}
	return allowance.UsedUp(turn.Spent, c.Spent), nil
}

// beyondRecall keeps the calls that the provider runs whatever we say.
func beyondRecall(requests []CallRequest) []CallRequest {
	return slices.DeleteFunc(slices.Clone(requests), func(request CallRequest) bool {
		return request.Result == nil && (request.Runner != ByProvider || request.Verdict != Allow)
	})
}
