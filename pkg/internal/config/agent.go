package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func names[V any](declared map[string]V) []string { return slices.Sorted(maps.Keys(declared)) }

// Agent is a complete agent definition, with its provider and tools filled in. A turn pins it: the turn runs under a
// stored copy of this JSON, so later changes to the config do not affect it.
type Agent struct {
	Name            string        `json:"name"`
	Provider        Provider      `json:"provider"`
	Model           string        `json:"model"`
	Instructions    string        `json:"instructions"`
	Tools           []Tool        `json:"tools"`
	MaxSteps        int           `json:"max_steps"`
	TurnTimeout     time.Duration `json:"turn_timeout"`
	ApprovalTimeout time.Duration `json:"approval_timeout"`
	ModelSettings
	Fallback []Model `json:"fallback,omitempty"`
	// OutputRetries is nil for the default, which RetriesForOutput applies.
	OutputRetries *int         `json:"output_retries,omitempty"`
	Bypass        Bypass       `json:"bypass,omitzero"`
	Budget        usage.Budget `json:"budget,omitzero"`
	// Price is the model's price when the agent was pinned. The turn is still billed, and held to its budget, if a
	// deploy removes that price from the config.
	Price *usage.Price `json:"price,omitzero"`
	// Servers add their tools to Tools, and Go tools get their schemas, when a turn starts.
	Servers []MCPServer `json:"servers,omitempty"`
	// Approval is the verdict for the tools that name none.
	Approval event.Verdict `json:"approval,omitzero"`
	// Omitted lists the tools that the agent should have, and starts this turn without. The ledger gets it, not the pin.
	Omitted []event.OmittedTools `json:"-"`
	// Notify is not part of what a turn pins: the turn keeps it from when it was accepted.
	Notify []string `json:"-"`
	// Definition is the agent as it was written, with its defaults. It is not pinned either.
	Definition *Definition `json:"-"`
}

const defaultOutputRetries = 2

// RetriesForOutput is how often an answer that does not match the turn's output schema goes back to the model.
func (a Agent) RetriesForOutput() int {
	if a.OutputRetries == nil {
		return defaultOutputRetries
	}
	return *a.OutputRetries
}

// AddInstructions appends a session's instructions, or a turn's.
func (a *Agent) AddInstructions(text string) {
	a.Instructions = strings.TrimSpace(a.Instructions + "\n\n" + text)
}

// Tool returns one of the agent's tools.
func (a Agent) Tool(name string) (Tool, bool) {
	if i := slices.IndexFunc(a.Tools, func(tool Tool) bool { return tool.Name == name }); i >= 0 {
		return a.Tools[i], true
	}
	return Tool{}, false
}

// Server returns one of the agent's MCP servers.
func (a Agent) Server(name string) (MCPServer, bool) {
	if i := slices.IndexFunc(a.Servers, func(server MCPServer) bool { return server.Name == name }); i >= 0 {
		return a.Servers[i], true
	}
	return MCPServer{}, false
}

// ReadAgent checks a definition that came through the API, by the rules of the file.
func (c *Config) ReadAgent(name string, definition Definition) (Agent, Problems) {
	node, err := yamlOf(definition)
	if err != nil {
		return Agent{}, Problems{{Message: err.Error()}}
	}
	var problems Problems
	whole := field{node: node, problems: &problems}
	agent := c.readAgent(name, whole)
	c.checkAllowedParams(definition, whole)
	c.checkCalledAgents(agent, whole)
	return agent, problems
}

// readAgent reads an agent's keys, and looks up the names in them.
func (c *Config) readAgent(name string, f field) Agent {
	if err := ids.Check("the name", name); err != nil {
		f.fail("%s", err)
	}
	var written Definition
	given := c.readDeclared(f, reflect.ValueOf(&written).Elem())
	agent := Agent{
		Name:            name,
		Provider:        c.Providers[written.Provider],
		Model:           written.Model,
		Instructions:    written.Instructions,
		MaxSteps:        written.MaxSteps,
		TurnTimeout:     written.TurnTimeout.value(),
		ApprovalTimeout: written.ApprovalTimeout.value(),
		ModelSettings:   written.ModelSettings,
		OutputRetries:   written.OutputRetries,
		Budget: usage.Budget{
			Turn: amountOf(written.Budget.Turn), Session: amountOf(written.Budget.Session), Strict: written.Budget.Strict,
		},
		Approval:   event.Verdict(written.Approval),
		Notify:     written.Notify,
		Definition: &written,
	}
	checkModel(agent, f)
	if len(agent.Notify) > event.MaxTargets {
		given["notify"].fail(
			"an agent has at most %d targets; send to one EventBridge bus, and fan out from there",
			event.MaxTargets,
		)
	}
	c.addTools(&agent, given["tools"])
	c.addBypasses(&agent, given)
	checkSettings(agent, f)
	c.addPrice(&agent, f)
	c.checkStrict(agent, f)
	c.addFallbacks(&agent, given["fallback"])
	return agent
}

// value parses a duration that has already been checked.
func (d Duration) value() time.Duration {
	parsed, _ := ParseDuration(string(d))
	return parsed
}

// amountOf parses an amount that has already been checked. It returns nil if there is no amount.
func amountOf(dollars Dollars) *decimal.Decimal {
	if dollars == nil {
		return nil
	}
	return new(decimal.RequireFromString(dollars.(string)))
}

func checkModel(agent Agent, whole field) {
	f, isGiven := whole.key("model")
	switch {
	// An ACP agent has a model of its own.
	case !isGiven && agent.Provider.Kind != ACP && whole.node.Kind == yaml.MappingNode:
		whole.fail("model is missing; add it")
	case !isGiven:
	case agent.Model == "" && f.node.Kind == yaml.ScalarNode:
		f.fail("the model is empty; name one")
	case len(agent.Model) > usage.MaxModelBytes:
		f.fail("this is over the limit of %d bytes; give only the model's name", usage.MaxModelBytes)
	}
}

func (c *Config) addTools(agent *Agent, f field) {
	listed := agent.Definition.Tools
	for i, name := range listed {
		if slices.Index(listed, name) < i {
			f.at(i).fail("tool %q is listed twice; remove one", name)
		}
		if server, isServer := c.MCPServers[name]; isServer {
			agent.Servers = append(agent.Servers, server)
		} else {
			agent.Tools = append(agent.Tools, c.Tools[name])
		}
	}
}
