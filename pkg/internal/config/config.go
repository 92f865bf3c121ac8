// Package config reads turnbook.yaml. docs/config.md describes the file.
package config

import (
	"encoding/json"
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
	Runtime    Runtime
	// Secrets lists every reference to a secret.
	Secrets []SecretUse
}

// Runtime sets how soon trouble is noticed.
type Runtime struct {
	Place
	Lease          time.Duration
	ReconcileEvery time.Duration
}

// Agent is a whole agent definition, with its provider and tools written out. Its JSON is what a turn pins.
type Agent struct {
	Name            string        `json:"name"`
	Provider        Provider      `json:"provider"`
	Model           string        `json:"model"`
	Instructions    string        `json:"instructions"`
	Tools           []Tool        `json:"tools"`
	MaxSteps        int           `json:"max_steps"`
	TurnTimeout     time.Duration `json:"turn_timeout"`
	ApprovalTimeout time.Duration `json:"approval_timeout"`
	MaxOutputTokens int           `json:"max_output_tokens,omitzero"`
	Bypass          Bypass        `json:"bypass,omitzero"`
}

// Bypass is what an agent has the provider do by itself, where the gate cannot stop it.
type Bypass struct {
	BuiltinTools []string    `json:"builtin_tools,omitempty"`
	Subagents    bool        `json:"subagents,omitzero"`
	Environment  string      `json:"environment,omitzero"`
	DirectMCP    []MCPServer `json:"direct_mcp,omitempty"`
}

// MCPServer is a remote MCP server. It has no credentials, since a provider would be given them.
type MCPServer struct {
	Name  string   `json:"name"`
	URL   string   `json:"url"`
	Allow []string `json:"allow"`
}

// Fingerprint covers what the provider is told about the agent.
func (a Agent) Fingerprint() (string, error) {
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

// Provider is an account with a service that runs agents.
type Provider struct {
	Kind    string       `json:"kind"`
	BaseURL string       `json:"base_url,omitzero"`
	APIKey  secret.Value `json:"api_key"`
	// OmitItemIDs is for Responses hosts that refuse the ids of replayed items.
	OmitItemIDs bool `json:"omit_item_ids,omitzero"`
	// Name and MayBypass are not part of what a turn pins.
	Name      string   `json:"-"`
	MayBypass []string `json:"-"`
}

// Offer is what a model is told about a tool.
type Offer struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// Tool is something that an agent may call.
type Tool struct {
	Offer
	HTTP HTTPTarget `json:"http,omitzero"`
	// Client means that an app posts the result, and there is no target.
	Client   bool            `json:"client,omitzero"`
	Approval session.Verdict `json:"approval"`
	Timeout  time.Duration   `json:"timeout"`
}

// HTTPTarget is where an HTTP tool is posted to.
type HTTPTarget struct {
	URL     string                  `json:"url"`
	Headers map[string]secret.Value `json:"headers,omitempty"`
}

// SecretUse is one reference to a secret.
type SecretUse struct {
	Place
	Value secret.Value
	// ForTool tells a tool's secret from a provider's, since different functions may read them.
	ForTool bool
}

// AgentNames lists the agents in order.
func (c *Config) AgentNames() []string { return names(c.Agents) }

// Price returns the price of the model that served, else of the one requested, else nil.
func (c *Config) Price(served, requested string) *session.Price {
	for _, model := range []string{served, requested} {
		if price, ok := c.Prices[model]; ok {
			return &price
		}
	}
	return nil
}
