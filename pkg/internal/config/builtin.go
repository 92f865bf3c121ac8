package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file has the two kinds of tool that Turnbook runs itself: agents and timers.

// maxAgentDepth is how many agents may be below the one that a caller talks to.
const maxAgentDepth = 4

const (
	agentParameters = `{"type":"object","properties":{"input":{"type":"string","minLength":1,` +
		`"description":"The whole request. The agent sees nothing else of this conversation."}},` +
		`"required":["input"],"additionalProperties":false}`
	timerParameters = `{"type":"object","properties":{` +
		`"after":{"type":"string","description":"How long from now, such as 45m, 3h or 2d."},` +
		`"at":{"type":"string","description":"In place of after: a time such as 2030-01-31T09:00:00+01:00."},` +
		`"note":{"type":"string","description":"What you will be told then."},` +
		`"cancel":{"type":"string","description":"In place of the rest: the timer_id of a timer to cancel."}},` +
		`"additionalProperties":false}`
	timerDescription = "Set a timer, to get a new turn in this conversation later. Or cancel one."
)

// IsBuiltin reports whether Turnbook runs the tool itself.
func (t Tool) IsBuiltin() bool { return t.Kind == AgentTool || t.Kind == TimerTool }

func (t *Tool) completeBuiltin(f field) {
	for _, key := range []string{"parameters", "timeout", "idempotent", "async", "check", "on_unknown", "bind"} {
		if given, isGiven := f.key(key); isGiven {
			given.fail("Turnbook runs this kind of tool itself, so it takes no %s; remove this key", key)
		}
	}
	t.Parameters = json.RawMessage(timerParameters)
	description := timerDescription
	if t.Kind == AgentTool {
		t.Parameters = json.RawMessage(agentParameters)
		description = fmt.Sprintf("Ask the agent %s, and get its answer.", t.Agent)
	}
	t.Description = cmp.Or(t.Description, description)
}

// checkAgentTools needs every agent to have been read.
func (c *Config) checkAgentTools() (problems Problems) {
	for _, name := range names(c.Tools) {
		tool := c.Tools[name]
		if _, exists := c.Agents[tool.Agent]; tool.Kind == AgentTool && !exists {
			const format = "there is no agent %q; use one of: %s"
			problems = append(problems, tool.Problem(format, tool.Agent, strings.Join(c.AgentNames(), ", ")))
		}
	}
	return problems
}

// checkCalledAgents refuses an agent whose calls to others could go on for ever, or could not be held to its budget.
func (c *Config) checkCalledAgents(agent Agent, f field) {
	// Each level has one path to each agent that is that far below.
	level := map[string][]string{agent.Name: {agent.Name}}
	for depth := 1; len(level) > 0; depth++ {
		level = c.levelBelow(agent, level)
		for _, name := range names(level) {
			if problem := c.problemBelow(agent, level[name], depth); problem != "" {
				f.keyOrSelf("tools").fail("%s calls %s, %s", agent.Name, strings.Join(level[name][1:], ", which calls "), problem)
				return
			}
		}
	}
}

func (c *Config) levelBelow(top Agent, level map[string][]string) map[string][]string {
	below := map[string][]string{}
	for _, name := range names(level) {
		caller := c.Agents[name]
		if name == top.Name {
			caller = top
		}
		for _, tool := range caller.Tools {
			if _, exists := c.Agents[tool.Agent]; exists {
				below[tool.Agent] = slices.Concat(level[name], []string{tool.Agent})
			}
		}
	}
	return below
}

func (c *Config) problemBelow(top Agent, path []string, depth int) string {
	called := c.Agents[path[depth]]
	isUnpriced := func(on Agent) bool { return on.Price == nil }
	switch {
	case slices.Contains(path[:depth], called.Name):
		return "and that is a cycle; take one of those tools from its agent"
	case depth > maxAgentDepth:
		return fmt.Sprintf("and that is over the limit of %d levels; take one of those tools from its agent", maxAgentDepth)
	case top.Budget.Strict && called.Provider.runsItsOwnLoop():
		return "whose provider cannot keep a strict budget; remove strict, or give it a provider for a model API"
	case top.Budget != usage.Budget{} && slices.ContainsFunc(called.OnEachModel(), isUnpriced):
		return "whose cost counts toward this budget, but which has a model with no price; add that under prices"
	default:
		return ""
	}
}
