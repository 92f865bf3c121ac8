package config

import (
	"cmp"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// budgets are the monthly ones.
type budgets struct {
	// common is for every tenant, where ofTenant does not say otherwise.
	common   usage.MonthBudgets
	ofTenant map[string]usage.MonthBudgets
	place    Place
}

func (c *Config) readBudget(f field) {
	common := &c.budgets.common
	c.budgets.place = f.Place
	f.object(keys{
		"tenant_month_usd": func(f field) { common.Tenant = f.dollars() },
		"user_month_usd":   func(f field) { common.User = f.dollars() },
		"strict":           func(f field) { common.Strict = f.boolean() },
	})
	if *common == (usage.MonthBudgets{}) {
		f.fail("tenant_month_usd is missing; add it, or user_month_usd")
	}
}

func (c *Config) readTenantBudget(tenant string, f field) {
	var own usage.MonthBudgets
	f.object(keys{
		"month_usd":      func(f field) { own.Tenant = f.dollars() },
		"user_month_usd": func(f field) { own.User = f.dollars() },
	})
	if !own.Any() {
		f.fail("month_usd is missing; add it, or user_month_usd")
	}
	c.budgets.ofTenant[tenant] = own
}

func (c *Config) checkStrictHasBudget() Problems {
	if b := c.budgets; b.common.Strict && !b.common.Any() && len(b.ofTenant) == 0 {
		return Problems{b.place.Problem("there is no budget to be strict about; add tenant_month_usd or user_month_usd")}
	}
	return nil
}

// MonthBudgets is what a tenant, and each of its users, may spend in a calendar month.
func (c *Config) MonthBudgets(tenant string) usage.MonthBudgets {
	common := c.budgets.common
	own := c.budgets.ofTenant[tenant]
	return usage.MonthBudgets{
		Tenant: cmp.Or(own.Tenant, common.Tenant), User: cmp.Or(own.User, common.User), Strict: common.Strict,
	}
}

// CheckUser refuses a session without a user, if the tenant has a budget for each.
func (c *Config) CheckUser(tenant, user string) error {
	if user != "" || c.MonthBudgets(tenant).User == nil {
		return nil
	}
	return apierr.Invalid("user", "each user has a budget, and this session has no user; open one that names its user")
}

// addPrice pins the price of the agent's model. A budget cannot be held without one.
func (c *Config) addPrice(agent *Agent, f field) {
	agent.Price = c.Price("", *agent)
	if agent.Price == nil && (agent.Budget != usage.Budget{} || c.budgets.common.Any()) {
		f.fail("%s", unpriced(agent.Model))
	}
}

// checkStrict needs no look at the fallbacks, which are always on our own loop.
func (c *Config) checkStrict(agent Agent, f field) {
	own := agent.Budget
	if own.Strict && own.Turn == nil && own.Session == nil {
		f.keyOrSelf("budget").fail("there is no budget to be strict about; add turn_usd or session_usd")
	}
	if (own.Strict || c.budgets.common.Strict) && agent.Provider.runsItsOwnLoop() {
		f.keyOrSelf("provider").fail(
			"a provider of kind %s makes its own model calls, so it cannot keep a strict budget; "+
				"remove strict, or name a provider for a model API",
			agent.Provider.Kind,
		)
	}
}

func unpriced(model string) string {
	if model == "" {
		return "a budget needs a price, and this agent names no model; name one that is under prices"
	}
	return fmt.Sprintf("a budget needs a price, and the model %q has none; add it under prices", model)
}

// CheckPriced refuses an agent with no price if the tenant has a monthly budget, which could then not be enforced.
func (c *Config) CheckPriced(tenant string, agent Agent) error {
	if !c.MonthBudgets(tenant).Any() {
		return nil
	}
	for _, on := range agent.OnEachModel() {
		if on.Price == nil {
			const format = "agent %q cannot run for this tenant: %s"
			err := apierr.New(apierr.BadRequest, event.CodeUnknownAgent, format, agent.Name, unpriced(on.Model))
			return err.WithField("agent")
		}
	}
	return nil
}
