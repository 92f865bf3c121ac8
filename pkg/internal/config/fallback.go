package config

import (
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const maxFallbacks = 5

// Model is one of an agent's fallbacks, with its provider, its inherited settings and its price filled in.
type Model struct {
	Provider Provider `json:"provider"`
	Model    string   `json:"model"`
	ModelSettings
	Price *usage.Price `json:"price,omitzero"`
}

// OnModel returns the agent as it runs on its nth model. Model 0 is its own, and the fallbacks follow.
func (a Agent) OnModel(n int) Agent {
	if n == 0 {
		return a
	}
	model := a.Fallback[n-1]
	a.Provider = model.Provider
	a.Model = model.Model
	a.ModelSettings = model.ModelSettings
	a.Price = model.Price
	return a
}

// OnEachModel returns the agent on its own model, and then on each fallback.
func (a Agent) OnEachModel() (all []Agent) {
	for n := range len(a.Fallback) + 1 {
		all = append(all, a.OnModel(n))
	}
	return all
}

func (c *Config) addFallbacks(agent *Agent, list field) {
	written := agent.Definition.Fallback
	switch {
	case len(written) > maxFallbacks:
		list.fail("an agent has at most %d fallbacks; remove some", maxFallbacks)
	case len(written) > 0 && agent.Provider.runsItsOwnLoop():
		list.fail(
			"a provider of kind %s runs the loop itself, so a turn cannot move to another model; remove this key",
			agent.Provider.Kind,
		)
	}
	for i, fallback := range written {
		f := list.at(i)
		on := *agent
		on.Provider = c.Providers[fallback.Provider]
		on.Model = fallback.Model
		on.ModelSettings = fallback.inheriting(agent.ModelSettings)
		on.Price = nil
		if on.Provider.runsItsOwnLoop() {
			f.keyOrSelf("provider").fail(
				"a provider of kind %s runs the loop itself, so it cannot take over a turn; name one for a model API",
				on.Provider.Kind,
			)
			continue
		}
		if _, isGiven := f.key("model"); isGiven {
			checkModel(on, f)
		}
		checkSettings(on, f)
		c.addPrice(&on, f)
		agent.Fallback = append(agent.Fallback, Model{on.Provider, on.Model, on.ModelSettings, on.Price})
	}
}

// inheriting fills in what is not set from the agent's settings. Params are one vendor's, so they are not inherited.
func (s ModelSettings) inheriting(agents ModelSettings) ModelSettings {
	agents.Params = nil
	own := reflect.ValueOf(&s).Elem()
	for i := range own.NumField() {
		if own.Field(i).IsZero() {
			own.Field(i).Set(reflect.ValueOf(agents).Field(i))
		}
	}
	return s
}
