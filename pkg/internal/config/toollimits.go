package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// A provider refuses a whole request for one tool that it does not take. This file leaves such tools out.

const (
	maxManagedAgentsTools = 256
	maxOpenAIChatTools    = 128
)

// WithinToolLimits returns the agent without the tools that the provider of any of its models would refuse. It adds
// them to Omitted. If there are too many, those at the end go, which are the MCP servers'.
func (a Agent) WithinToolLimits() Agent {
	room := math.MaxInt
	checksNames := false
	for _, on := range a.OnEachModel() {
		room = min(room, on.Provider.maxTools()-on.Bypass.toolCount())
		checksNames = checksNames || on.isOnAnthropic()
	}
	a.Omitted = slices.Clip(a.Omitted)
	kept := a.Tools[:0:0]
	for _, tool := range a.Tools {
		var reason string
		switch {
		case checksNames && !hasPlainArguments(tool):
			reason = "the provider takes only arguments whose names are 1 to 64 letters, digits, _, . or -"
		case len(kept) >= room:
			reason = fmt.Sprintf("the provider has room for only %d tools; choose some with allow", room)
		default:
			kept = append(kept, tool)
			continue
		}
		omitted := event.OmittedTools{Server: tool.Server, Tool: cmp.Or(tool.Remote, tool.Name), Reason: reason}
		a.Omitted = append(a.Omitted, omitted)
	}
	a.Tools = kept
	return a
}

// maxTools is how many tools the provider takes. A server that only speaks OpenAI's protocol has no known limit.
func (p Provider) maxTools() int {
	switch {
	case p.Kind == AnthropicSessions:
		return maxManagedAgentsTools
	case p.Kind == OpenAIChat && !p.OnBedrock() && p.isAt("api.openai.com", "openai.azure.com"):
		return maxOpenAIChatTools
	default:
		return math.MaxInt
	}
}

// isAt reports whether the provider has its vendor's default address, or one in any of some domains.
func (p Provider) isAt(domains ...string) bool {
	address, err := url.Parse(string(p.BaseURL))
	isIn := func(domain string) bool { return strings.HasSuffix("."+address.Hostname(), "."+domain) }
	return p.BaseURL == "" || err == nil && slices.ContainsFunc(domains, isIn)
}

func (a Agent) isOnAnthropic() bool {
	switch a.Provider.Kind {
	case AnthropicSessions, AnthropicMessages:
		return a.Provider.isAt("api.anthropic.com") || a.Provider.OnBedrock()
	case BedrockConverse:
		return strings.Contains(a.Model, "anthropic.")
	default:
		return false
	}
}

var plainArgument = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

func hasPlainArguments(tool Tool) bool {
	var offered struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(tool.Offered().Parameters, &offered)
	for name := range offered.Properties {
		if !plainArgument.MatchString(name) {
			return false
		}
	}
	return true
}

// toolCount is how many tools the provider runs by itself.
func (b Bypass) toolCount() int {
	count := len(b.BuiltinTools)
	for _, server := range b.DirectMCP {
		count += len(server.Allow)
	}
	return count
}

// checkToolCounts refuses an agent that is over Managed Agents' limit before any MCP server adds to it.
func (c *Config) checkToolCounts() (problems Problems) {
	for _, name := range names(c.Agents) {
		agent := c.Agents[name]
		count := len(agent.Tools) + agent.Bypass.toolCount()
		if agent.Provider.Kind == AnthropicSessions && count > maxManagedAgentsTools {
			problems = append(problems, agent.Provider.Problem(
				"this provider takes at most %d tools, and agent %q has %d, with builtin_tools and direct_mcp; remove some",
				maxManagedAgentsTools, name, count,
			))
		}
	}
	return problems
}
