package config

import (
	"go.yaml.in/yaml/v3"
)

// Definition is an agent as it is written: under agents in the file, or through the API.
type Definition struct {
	Provider        string   `json:"provider" yaml:"provider"`
	Model           string   `json:"model,omitempty" yaml:"model,omitempty" doc:"Optional only for an ACP agent."`
	Instructions    string   `json:"instructions,omitempty" yaml:"instructions,omitempty" maxLength:"100000"`
	Tools           []string `json:"tools,omitempty" yaml:"tools,omitempty,flow" maxItems:"256" doc:"Names of tools and MCP servers in the config."`
	Approval        string   `json:"approval,omitempty" yaml:"approval,omitempty" doc:"allow, ask or deny, for the tools that set no approval of their own."`
	Notify          []string `json:"notify,omitempty" yaml:"notify,omitempty,flow" maxItems:"20" doc:"Names of notification targets in the config."`
	MaxSteps        int      `json:"max_steps,omitempty" yaml:"max_steps,omitempty"`
	MaxOutputTokens int      `json:"max_output_tokens,omitempty" yaml:"max_output_tokens,omitempty"`
	TurnTimeout     string   `json:"turn_timeout,omitempty" yaml:"turn_timeout,omitempty"`
	ApprovalTimeout string   `json:"approval_timeout,omitempty" yaml:"approval_timeout,omitempty"`
	Budget          Budget   `json:"budget,omitzero" yaml:"budget,omitempty,flow" required:"false"`
	BuiltinTools    []string `json:"builtin_tools,omitempty" yaml:"builtin_tools,omitempty,flow" maxItems:"256"`
	Subagents       bool     `json:"subagents,omitempty" yaml:"subagents,omitempty"`
	Environment     string   `json:"environment,omitempty" yaml:"environment,omitempty"`
	DirectMCP       []string `json:"direct_mcp,omitempty" yaml:"direct_mcp,omitempty,flow" maxItems:"20" doc:"Names of MCP servers in the config."`
}

// Budget is an agent's budget as it is written.
type Budget struct {
	Turn    any `json:"turn_usd,omitempty" yaml:"turn_usd,omitempty" doc:"A number, or a decimal string."`
	Session any `json:"session_usd,omitempty" yaml:"session_usd,omitempty" doc:"A number, or a decimal string."`
}

// ReadAgent checks a definition that came through the API, by the rules of the file.
func (c *Config) ReadAgent(name string, definition Definition) (Agent, Problems) {
	var node yaml.Node
	// Instructions are any text, so they go round YAML.
	instructions := definition.Instructions
	definition.Instructions = ""
	if err := node.Encode(definition); err != nil {
		return Agent{}, Problems{{Message: err.Error()}}
	}
	var problems Problems
	agent := c.readAgent(name, field{node: &node, problems: &problems})
	agent.Instructions = instructions
	return agent, problems
}

// Definition writes an agent out, with its defaults.
func (a Agent) Definition() Definition {
	definition := Definition{
		Provider: a.Provider.Name, Model: a.Model, Instructions: a.Instructions, MaxSteps: a.MaxSteps, MaxOutputTokens: a.MaxOutputTokens,
		TurnTimeout: a.TurnTimeout.String(), ApprovalTimeout: a.ApprovalTimeout.String(),
		Approval: string(a.Approval), Notify: a.Notify,
		BuiltinTools: a.Bypass.BuiltinTools, Subagents: a.Bypass.Subagents, Environment: a.Bypass.Environment,
	}
	if limit := a.Budget.Turn; limit != nil {
		definition.Budget.Turn = limit.String()
	}
	if limit := a.Budget.Session; limit != nil {
		definition.Budget.Session = limit.String()
	}
	for _, tool := range a.Tools {
		definition.Tools = append(definition.Tools, tool.Name)
	}
	for _, server := range a.Servers {
		definition.Tools = append(definition.Tools, server.Name)
	}
	for _, server := range a.Bypass.DirectMCP {
		definition.DirectMCP = append(definition.DirectMCP, server.Name)
	}
	return definition
}
