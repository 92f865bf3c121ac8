// Package config reads turnbook.yaml. docs/config.md describes the file.
package config

import (
	"cmp"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Config is a checked config file.
type Config struct {
	Providers  map[string]Provider
	Tools      map[string]Tool
	MCPServers map[string]MCPServer
	Agents     map[string]Agent
	Prices     map[string]session.Price
	Notify     map[string]Target
	Redact     Redaction
	Runtime    Runtime
	// Retention is how long an idle session is kept. 0 is for ever.
	Retention time.Duration
	// Origins are the web pages that may call the API.
	Origins   []string
	Telemetry Telemetry
	tenancy
	// Secrets lists every reference to a secret.
	Secrets []SecretUse
}

// MaxLease bounds Runtime.Lease.
const MaxLease = 5 * time.Minute

// Runtime sets how soon trouble is noticed.
type Runtime struct {
	Place
	Lease          time.Duration
	ReconcileEvery time.Duration
	// BatchConcurrency caps the workers of each kind that batch turns have at once.
	BatchConcurrency int
}

// Agent is a whole agent definition, with its provider and tools written out. Its JSON is what a turn pins.
type Agent struct {
	Name            string         `json:"name"`
	Provider        Provider       `json:"provider"`
	Model           string         `json:"model"`
	Instructions    string         `json:"instructions"`
	Tools           []Tool         `json:"tools"`
	MaxSteps        int            `json:"max_steps"`
	TurnTimeout     time.Duration  `json:"turn_timeout"`
	ApprovalTimeout time.Duration  `json:"approval_timeout"`
	MaxOutputTokens int            `json:"max_output_tokens,omitzero"`
	Bypass          Bypass         `json:"bypass,omitzero"`
	Budget          session.Budget `json:"budget,omitzero"`
	// Price keeps a turn on the bill, and under its budget, if a deploy drops its model's.
	Price *session.Price `json:"price,omitzero"`
	// Servers add their tools to Tools, and Go tools get their schemas, when a turn starts.
	Servers []MCPServer `json:"servers,omitempty"`
	// Approval is the verdict for the tools that name none.
	Approval session.Verdict `json:"approval,omitzero"`
	// Notify is not part of what a turn pins: the turn keeps it from when it was accepted.
	Notify []string `json:"-"`
}

// Bypass is what an agent has the provider do by itself, where the gate cannot stop it.
type Bypass struct {
	BuiltinTools []string       `json:"builtin_tools,omitempty"`
	Subagents    bool           `json:"subagents,omitzero"`
	Environment  string         `json:"environment,omitzero"`
	DirectMCP    []DirectServer `json:"direct_mcp,omitempty"`
}

// DirectServer is an MCP server as a provider is told of it.
type DirectServer struct {
	Name  string   `json:"name"`
	URL   string   `json:"url"`
	Allow []string `json:"allow"`
}

// Fingerprint covers what the provider is told about the agent.
func (a *Agent) Fingerprint() (string, error) {
	told := []any{a.Provider, a.Model, a.Instructions, a.Bypass}
	for _, tool := range a.Tools {
		told = append(told, tool.Offer)
	}
	return session.ContentHash(told)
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

// Reader is the function that may read a secret.
type Reader string

// The readers.
const (
	ForProvider Reader = "providers"
	ForChild    Reader = "children"
	ForTool     Reader = "tools"
	ForNotify   Reader = "notify"
	ForTraces   Reader = "traces"
)

// SecretUse is one reference to a secret.
type SecretUse struct {
	Place
	Value  secret.Value
	Reader Reader
}

// AgentNames lists the agents in order.
func (c *Config) AgentNames() []string { return names(c.Agents) }

// Price returns the price of the model that served, else of the one requested, else the one that the agent was pinned with.
func (c *Config) Price(served string, agent Agent) *session.Price {
	for _, model := range []string{served, agent.Model} {
		if price, ok := c.Prices[model]; ok {
			return &price
		}
	}
	return agent.Price
}

// Priced gives a reading the model that is billed, which is the one that served if that is known, and its price.
func (c *Config) Priced(reading session.Reading, served string, agent Agent) session.Reading {
	reading.Model = cmp.Or(served, agent.Model)
	reading.Price = c.Price(reading.Model, agent)
	return reading
}
