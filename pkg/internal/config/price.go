package config

import (
	"cmp"
	"reflect"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func (c *Config) readPrice(model string, f field) {
	var tier *usage.LongContext
	rates := c.readRates(f, keys{"long_context": func(f field) {
		tier = &usage.LongContext{}
		tier.Rates = c.readRates(f, keys{"over": func(f field) { tier.Over = int64(f.count(1, 100_000_000)) }}, "over")
	}})
	c.Prices[model] = usage.Price{Rates: rates, LongContext: tier}
}

// readRates reads a mapping that has the four rates, and some other keys.
func (c *Config) readRates(f field, known keys, required ...string) usage.Rates {
	rates := map[string]decimal.Decimal{}
	for _, kind := range []string{"input", "output", "cache_read", "cache_write"} {
		known[kind] = func(f field) { rates[kind] = f.decimal("a price; write USD per million tokens") }
	}
	f.object(known, append(required, "input", "output")...)
	if _, given := rates["cache_read"]; !given && !rates["input"].IsZero() {
		c.Warnings = append(c.Warnings, f.Problem(
			"there is no cache_read, so cached tokens are billed at the input rate, which can be ten times too much; "+
				"add the vendor's rate",
		))
	}
	orInput := func(kind string) decimal.Decimal {
		if rate, given := rates[kind]; given {
			return rate
		}
		return rates["input"]
	}
	return usage.Rates{
		Input: rates["input"], Output: rates["output"], CacheRead: orInput("cache_read"), CacheWrite: orInput("cache_write"),
	}
}

// Price returns the price of the model that answered. If that has none, it tries the model that was requested, and then
// the price that was pinned with the agent.
func (c *Config) Price(served string, agent Agent) *usage.Price {
	for _, model := range []string{served, agent.Model} {
		if price, ok := c.Prices[model]; ok {
			return &price
		}
	}
	return agent.Price
}

// Priced sets a reading's model and price. The model is the one that answered if that is known, and otherwise the
// agent's. Figures that cannot be true become unknown.
func (c *Config) Priced(reading usage.Reading, served string, agent Agent) usage.Reading {
	reading = reading.Checked()
	reading.Model = cmp.Or(served, agent.Model)
	reading.Price = c.Price(reading.Model, agent)
	return reading
}

// PricedTurn is Priced for the usage of a whole hosted turn that had some rounds of tool calls. OpenAI gives only the
// turn's total. Each round is one more model call, unless the provider also runs tools that Turnbook does not see.
func (c *Config) PricedTurn(reading usage.Reading, rounds int, served string, agent Agent) usage.Reading {
	if reflect.ValueOf(agent.Bypass).IsZero() {
		reading = reading.Spread(rounds + 1)
	}
	return c.Priced(reading, served, agent)
}
