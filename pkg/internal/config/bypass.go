package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// The agent keys that bypass the gate. A provider's bypass_gate lists those that its agents may use.
const (
	builtinTools = "builtin_tools"
	subagents    = "subagents"
	environment  = "environment"
	directMCP    = "direct_mcp"
)

// Bypass lists what the provider may do by itself for an agent. The gate cannot stop any of it.
type Bypass struct {
	BuiltinTools []string       `json:"builtin_tools,omitempty"`
	Subagents    bool           `json:"subagents,omitzero"`
	Environment  string         `json:"environment,omitzero"`
	DirectMCP    []DirectServer `json:"direct_mcp,omitempty"`
}

// MayActUnseen reports whether an agent can do things that the gate never sees.
func (a Agent) MayActUnseen() bool {
	return a.Provider.Kind == ACP || !reflect.ValueOf(a.Bypass).IsZero()
}

// HasWebTools reports whether the provider may search or fetch the web.
func (b Bypass) HasWebTools() bool {
	return slices.Contains(b.BuiltinTools, "web_search") || slices.Contains(b.BuiltinTools, "web_fetch")
}

// HasShell reports whether the provider may run commands.
func (b Bypass) HasShell() bool { return slices.Contains(b.BuiltinTools, "bash") }

// DirectServer is an MCP server that the provider calls directly.
type DirectServer struct {
	Name  string   `json:"name"`
	URL   string   `json:"url"`
	Allow []string `json:"allow"`
}

func (c *Config) addBypasses(agent *Agent, given map[string]field) {
	written := agent.Definition
	can := agent.Provider.Capabilities()
	// uses reports whether the agent has a key that its provider supports and its operator allows.
	uses := func(key string, isSet, supported bool) bool {
		return isSet && agent.Provider.allowsBypass(key, supported, given[key])
	}
	if uses(builtinTools, len(written.BuiltinTools) > 0, len(can.BuiltinTools) > 0) {
		given[builtinTools].items(func(f field) { f.oneOf("built-in tool", can.BuiltinTools...) })
		agent.Bypass.BuiltinTools = written.BuiltinTools
	}
	if uses(directMCP, len(written.DirectMCP) > 0, can.DirectMCP) {
		for i, name := range written.DirectMCP {
			c.addDirectServer(agent, name, given[directMCP].at(i))
		}
	}
	if f, isGiven := given[environment]; uses(environment, isGiven, len(can.Environments) > 0) {
		agent.Bypass.Environment = f.oneOf(environment, can.Environments...)
	}
	agent.Bypass.Subagents = uses(subagents, written.Subagents, can.Subagents)
	if agent.Provider.Kind == AnthropicSessions && written.Environment == "" {
		checkWebTools(agent.Bypass, given[builtinTools])
	}
}

// checkWebTools keeps the network that Anthropic's web tools need from going to bash unasked.
func checkWebTools(bypass Bypass, f field) {
	if bypass.HasWebTools() && bypass.HasShell() {
		f.fail(
			"Anthropic's web tools work only in a sandbox with an open network, which bash could use too; " +
				"allow that with environment: cloud, or remove either bash or the web tools",
		)
	}
}

func (p Provider) allowsBypass(key string, supported bool, f field) bool {
	switch {
	case p.Kind == "":
		// The agent names no provider that exists, which has been reported.
	case !supported:
		f.fail("a provider of kind %s has no %s; remove this key", p.Kind, key)
	case !slices.Contains(p.MayBypass, key):
		f.fail(
			"the provider runs this by itself, which bypasses Turnbook's gate; remove it, "+
				"or have the operator add %s to providers.%s.bypass_gate",
			key,
			p.Name,
		)
	default:
		return true
	}
	return false
}

func (c *Config) addDirectServer(agent *Agent, name string, f field) {
	server, declared := c.MCPServers[name]
	hasApprovals := len(server.Tools)+len(server.Approval.Rules) > 0 ||
		cmp.Or(server.Approval.Default, event.Allow) != event.Allow
	switch {
	case !declared, server.Disabled:
	case !strings.HasPrefix(server.URL, "https://") || len(server.Allow) == 0:
		f.fail(
			"a server that the provider calls directly needs an https URL and a list of allowed tools; set its url and allow",
		)
	case len(server.Headers) > 0 || hasApprovals:
		f.fail("this server has headers or approvals, which a provider is never given; list it under tools instead")
	default:
		agent.Bypass.DirectMCP = append(agent.Bypass.DirectMCP, DirectServer{server.Name, server.URL, server.Allow})
	}
}
