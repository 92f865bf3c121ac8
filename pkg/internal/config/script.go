package config

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// ScriptedReply is what a provider of the kind script does in a turn whose input matches.
type ScriptedReply struct {
	// Match is a regular expression.
	Match string         `json:"match,omitzero"`
	Steps []ScriptedStep `json:"steps"`
}

// ScriptedStep stands for one answer of a model. Without calls, it ends the turn.
type ScriptedStep struct {
	Say   string         `json:"say,omitzero"`
	Calls []ScriptedCall `json:"calls,omitempty"`
}

// ScriptedCall is a tool call in a script.
type ScriptedCall struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

func (f field) replies() (replies []ScriptedReply) {
	f.items(func(f field) {
		var reply ScriptedReply
		f.object(keys{
			"match": func(f field) { reply.Match = f.expression() },
			"steps": func(f field) { reply.Steps = f.steps() },
		}, "steps")
		replies = append(replies, reply)
	})
	return replies
}

func (f field) steps() (steps []ScriptedStep) {
	f.items(func(f field) {
		if len(steps) > 0 && steps[len(steps)-1].Calls == nil {
			f.fail("the step before has no calls, so it ends the turn; remove this one, or give that one calls")
		}
		var step ScriptedStep
		f.object(keys{
			"say":   func(f field) { step.Say = f.text() },
			"calls": func(f field) { f.items(func(f field) { step.Calls = append(step.Calls, f.scriptedCall()) }) },
		})
		steps = append(steps, step)
	})
	if len(steps) == 0 || steps[len(steps)-1].Calls != nil {
		f.fail("the turn would not end; add a last step that has no calls, such as say: Done.")
	}
	return steps
}

func (f field) scriptedCall() (call ScriptedCall) {
	f.object(keys{
		"name":      func(f field) { call.Name = f.text() },
		"arguments": func(f field) { call.Arguments = f.json() },
	}, "name")
	return call
}

func (f field) expression() string {
	if _, err := regexp.Compile(f.text()); err != nil {
		f.fail("%s; put a backslash before any of ( ) [ ] * + ? that stands for itself", err)
	}
	return f.node.Value
}

// json reads any value.
func (f field) json() json.RawMessage {
	keepDatesAsText(f.node)
	var value any
	var encoded json.RawMessage
	err := f.node.Decode(&value)
	if err == nil {
		encoded, err = plainjson.Marshal(value)
	}
	if err != nil {
		f.fail(
			"this is not JSON-shaped (%s); quote keys that are not text, and set each once",
			strings.Join(strings.Fields(err.Error()), " "),
		)
	}
	return encoded
}

// ForSandbox returns a tenant's view of the config, without the monthly budgets. They mean nothing for turns that are
// played outside their month.
func (c *Config) ForSandbox(tenant string) *Config {
	view := *c.For(tenant)
	view.views = nil
	view.budgets = budgets{}
	return &view
}

// Scripted returns a sandbox's config with a script in place of every model. The gate's side of each agent stays.
func (c *Config) Scripted() *Config {
	scripted := *c
	scripted.Agents = map[string]Agent{}
	for name, agent := range c.Agents {
		for _, server := range agent.Provider.SessionServers {
			if _, has := agent.Server(server); !has {
				agent.Servers = append(slices.Clip(agent.Servers), c.MCPServers[server])
			}
		}
		agent.Provider = Provider{Kind: Script, Script: agent.Provider.Script}
		agent.ModelSettings = ModelSettings{}
		agent.Fallback = nil
		agent.Bypass = Bypass{}
		agent.Budget = usage.Budget{}
		scripted.Agents[name] = agent
	}
	return &scripted
}
