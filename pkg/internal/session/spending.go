package session

import (
	"fmt"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/period"
)

// This file keeps the counters of monthly budgets. A tenant has one only if its budget is strict, because all of its
// sessions then write that one item.

// SpendingKey names the counter of what a user has spent in a month, or with no user the tenant.
func SpendingKey(user string, month time.Time) CounterKey {
	return CounterKey{
		ID:      ids.Digest("spending", user, fmt.Sprint(period.Month.Start(month).Unix())),
		Expires: period.Month.End(month).Add(counterGrace),
	}
}

func (c *change) spending(user string, month time.Time) (*Counter, error) {
	return c.readCounter(SpendingKey(user, month), func() (*Counter, error) { return c.records.Spending(user, month) })
}

// countedBudget is a monthly budget that has a counter.
type countedBudget struct {
	budgetKind
	spender string
	limit   decimal.Decimal
}

func (c *change) countedBudgets() (all []countedBudget) {
	if limit := c.budgets.Tenant; limit != nil && c.budgets.Strict {
		all = append(all, countedBudget{tenantBudget, "", *limit})
	}
	if limit := c.budgets.User; limit != nil && c.User != "" {
		all = append(all, countedBudget{userBudget, c.User, *limit})
	}
	return all
}

// release is a change to the counters that a hold is in: held is taken from their Held, and kept added to their Kept.
type release struct {
	Hold
	held, kept decimal.Decimal
}

// settleSpending brings the counters up to date with this change's releases and postings.
func (c *change) settleSpending() error {
	for _, released := range c.releases {
		for _, spender := range released.Spenders {
			counter, err := c.spending(spender, released.Month)
			if err != nil {
				return err
			}
			counter.Held = counter.Held.Sub(released.held)
			counter.Kept = counter.Kept.Add(released.kept)
			c.save(counter)
		}
	}
	c.releases = nil
	uncounted := c.postings[c.postingsCounted:]
	c.postingsCounted = len(c.postings)
	for _, budget := range c.countedBudgets() {
		for _, posting := range uncounted {
			if posting.Cost == nil {
				continue
			}
			counter, err := c.spending(budget.spender, c.now)
			if err != nil {
				return err
			}
			counter.Used = counter.Used.Add(*posting.Cost)
			c.save(counter)
		}
	}
	return nil
}
