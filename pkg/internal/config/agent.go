package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// The agent keys that bypass the gate. A provider's bypass_gate lists those that its agents may use.
const (
	builtinTools = "builtin_tools"
	subagents    = "subagents"
	environment  = "environment"
	directMCP    = "direct_mcp"
)

func names[V any](declared map[string]V) []string { return slices.Sorted(maps.Keys(declared)) }

func (c *Config) readAgent(name string, f field) Agent {
	if err := session.CheckID("the name", name); err != nil {
		f.fail("%s", err)
	}
	agent := Agent{Name: name, MaxSteps: 200, TurnTimeout: time.Hour, ApprovalTimeout: day}
	modelGiven := false
	known := keys{
		"provider": func(f field) { agent.Provider = c.Providers[f.oneOf("provider", names(c.Providers)...)] },
		"model": func(f field) {
			if agent.Model, modelGiven = f.text(), true; f.node.Kind == yaml.ScalarNode && agent.Model == "" {
				f.fail("the model is empty; name one")
			} else if len(agent.Model) > session.MaxModelBytes {
				f.fail("this is over the limit of %d bytes; give only the model's name", session.MaxModelBytes)
			}
		},
		"instructions": func(f field) { agent.Instructions = f.text() },
		"tools":        func(f field) { f.items(func(f field) { c.addTool(&agent, f) }) },
		"approval":     func(f field) { agent.Approval = f.verdict() },
		"notify": func(f field) {
			if f.items(func(f field) { agent.Notify = append(agent.Notify, f.oneOf("target", names(c.Notify)...)) }); len(agent.Notify) > session.MaxTargets {
				f.fail("an agent has at most %d targets; send to one EventBridge bus, and fan out from there", session.MaxTargets)
			}
		},
		"budget": func(f field) {
			f.object(keys{
				"turn_usd":    func(f field) { agent.Budget.Turn = f.dollars() },
				"session_usd": func(f field) { agent.Budget.Session = f.dollars() },
			})
		},
		"max_steps":         func(f field) { agent.MaxSteps = f.count(1, 10_000) },
		"max_output_tokens": func(f field) { agent.MaxOutputTokens = f.count(1, 10_000_000) },
		"turn_timeout":      func(f field) { agent.TurnTimeout = f.duration(time.Second, 30*day) },
		"approval_timeout":  func(f field) { agent.ApprovalTimeout = f.duration(time.Second, 365*day) },
	}
	// These depend on the provider, which may be named after them.
	bypasses := map[string]field{}
	for _, key := range []string{builtinTools, subagents, environment, directMCP} {
		known[key] = func(f field) { bypasses[key] = f }
	}
	// An ACP agent has a model of its own.
	if f.object(known, "provider"); agent.Provider.Kind != ACP && f.node.Kind == yaml.MappingNode && !modelGiven {
		f.fail("model is missing; add it")
	}
	for _, key := range names(bypasses) {
		c.readBypass(&agent, key, bypasses[key])
	}
	if agent.Price = c.Price("", agent); agent.Price == nil && (agent.Budget != session.Budget{} || c.monthBudget != nil) {
		f.fail("%s", unpriced(agent.Model))
	}
	return agent
}

func (c *Config) addTool(agent *Agent, f field) {
	name := f.oneOf("tool", slices.Concat(names(c.Tools), names(c.MCPServers))...)
	_, hasTool := agent.Tool(name)
	if _, hasServer := agent.Server(name); hasTool || hasServer {
		f.fail("tool %q is listed twice; remove one", name)
	}
	if server, isServer := c.MCPServers[name]; isServer {
		agent.Servers = append(agent.Servers, server)
	} else {
		agent.Tools = append(agent.Tools, c.Tools[name])
	}
}

func (c *Config) addDirectServer(agent *Agent, f field) {
	server, declared := c.MCPServers[f.oneOf("mcp server", names(c.MCPServers)...)]
	switch {
	case !declared, server.Disabled:
	case !strings.HasPrefix(server.URL, "https://") || len(server.Allow) == 0:
		f.fail("a server that the provider calls directly needs an https URL and a list of allowed tools; set its url and allow")
	case len(server.Headers)+len(server.Tools)+len(server.Approval.Rules) > 0 || cmp.Or(server.Approval.Default, session.Allow) != session.Allow:
		f.fail("this server has headers or approvals, which a provider is never given; list it under tools instead")
	default:
		agent.Bypass.DirectMCP = append(agent.Bypass.DirectMCP, DirectServer{server.Name, server.URL, server.Allow})
	}
}

func (c *Config) readBypass(agent *Agent, key string, f field) {
	provider, can := agent.Provider, agent.Provider.Can()
	supported := map[string]bool{
		builtinTools: len(can.BuiltinTools) > 0, subagents: can.Subagents, environment: len(can.Environments) > 0, directMCP: can.DirectMCP,
	}
	switch {
	case provider.Kind == "", key == subagents && !f.boolean(), f.node.Kind == yaml.SequenceNode && len(f.node.Content) == 0:
	case !supported[key]:
		f.fail("a provider of kind %s has no %s; remove this key", provider.Kind, key)
	case !slices.Contains(provider.MayBypass, key):
		f.fail("the provider runs this by itself, which bypasses Turnbook's gate; remove it, or have the operator add %s to providers.%s.bypass_gate",
			key, provider.Name)
	case key == builtinTools:
		f.items(func(f field) {
			agent.Bypass.BuiltinTools = append(agent.Bypass.BuiltinTools, f.oneOf("built-in tool", can.BuiltinTools...))
		})
	case key == subagents:
		agent.Bypass.Subagents = true
	case key == environment:
		agent.Bypass.Environment = f.oneOf(environment, can.Environments...)
	default:
		f.items(func(f field) { c.addDirectServer(agent, f) })
	}
}
