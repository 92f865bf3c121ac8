package config

import (
	"maps"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// tenancy is what differs between tenants. None of it is part of what a turn pins.
type tenancy struct {
	// restricted lists, for each declaration with a tenants key, the tenants that may use it.
	restricted map[declaration][]string
	// views holds the config as each tenant named in restricted sees it. The key "" is for all other tenants.
	views map[string]*Config
}

type declaration struct{ kind, name string }

func (f field) tenant(name string) string {
	if err := ids.Check("a tenant's name", name); err != nil {
		f.fail("%s", err)
	}
	return name
}

// restrict returns the reader of a declaration's tenants key.
func (c *Config) restrict(kind, name string) func(field) {
	return func(f field) {
		tenants := []string{}
		f.items(func(f field) { tenants = append(tenants, f.tenant(f.text())) })
		if len(f.node.Content) == 0 && f.node.Value == "" {
			f.fail("no tenant is named; list some, or remove this key to allow all")
		}
		c.restricted[declaration{kind, name}] = tenants
	}
}

func (c *Config) readTenant(name string, f field) {
	f.tenant(name)
	f.object(keys{"budget": func(f field) { c.readTenantBudget(name, f) }}, "budget")
}

// Withdrawn reports whether a provider that a turn has pinned is now only for other tenants.
func (c *Config) Withdrawn(tenant string, pinned Provider) bool {
	has := func(providers map[string]Provider) bool {
		return slices.ContainsFunc(
			names(providers),
			func(name string) bool { return providers[name].Source() == pinned.Source() },
		)
	}
	return len(c.For(tenant).Providers) < len(c.Providers) && has(c.Providers) && !has(c.For(tenant).Providers)
}

// For returns the config without what is restricted to other tenants, and without the agents that use any of that.
func (c *Config) For(tenant string) *Config {
	for _, name := range []string{tenant, ""} {
		if view, made := c.views[name]; made {
			return view
		}
	}
	return c
}

func (c *Config) makeViews() {
	views := map[string]*Config{}
	for _, tenants := range c.restricted {
		for _, tenant := range slices.Concat(tenants, []string{""}) {
			if views[tenant] == nil {
				views[tenant] = c.view(tenant)
			}
		}
	}
	c.views = views
}

func (c *Config) view(tenant string) *Config {
	hidden := func(kind string, names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool {
			allowed, restricted := c.restricted[declaration{kind, name}]
			return restricted && !slices.Contains(allowed, tenant)
		})
	}
	view := *c
	view.Tools = without(c.Tools, "tool", hidden)
	view.MCPServers = without(c.MCPServers, "mcp server", hidden)
	view.Providers = without(c.Providers, "provider", hidden)
	view.Notify = without(c.Notify, "target", hidden)
	for name, provider := range view.Providers {
		provider.SessionServers = slices.DeleteFunc(
			slices.Clone(provider.SessionServers),
			func(server string) bool { return hidden("mcp server", server) },
		)
		view.Providers[name] = provider
	}
	view.Agents = map[string]Agent{}
	for name, agent := range c.Agents {
		uses := agent.Definition
		usesHidden := hidden("provider", uses.Provider) ||
			hidden("tool", uses.Tools...) ||
			hidden("target", uses.Notify...) ||
			hidden("mcp server", slices.Concat(uses.Tools, uses.DirectMCP)...)
		for _, fallback := range uses.Fallback {
			usesHidden = usesHidden || hidden("provider", fallback.Provider)
		}
		if !usesHidden {
			agent.Provider = view.Providers[uses.Provider]
			view.Agents[name] = agent
		}
	}
	return &view
}

func without[V any](declared map[string]V, kind string, hidden func(string, ...string) bool) map[string]V {
	visible := maps.Clone(declared)
	maps.DeleteFunc(visible, func(name string, _ V) bool { return hidden(kind, name) })
	return visible
}
