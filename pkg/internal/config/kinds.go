package config

import "slices"

// The kinds of provider.
const (
	OpenAIAgents      = "openai-agents"
	AnthropicSessions = "anthropic-sessions"
	OpenAIResponses   = "openai-responses"
	OpenAIChat        = "openai-chat"
	AnthropicMessages = "anthropic-messages"
	BedrockConverse   = "bedrock-converse"
	Copilot           = "copilot"
	ACP               = "acp"
	Script            = "script"
)

// Capabilities is what a kind of provider can do. Every kind also supports text, images, tools, deltas and
// output_schema.
type Capabilities struct {
	HostedLoop   bool     `json:"hosted_loop" doc:"The provider runs the loop, on its own machines."`
	Child        bool     `json:"child_process" doc:"A child process runs the loop. With neither, Turnbook does."`
	Documents    bool     `json:"documents" doc:"Input may hold documents."`
	LateUsage    bool     `json:"late_usage" doc:"Usage arrives after a turn has ended."`
	BuiltinTools []string `json:"builtin_tools,omitempty"`
	Subagents    bool     `json:"subagents"`
	Environments []string `json:"environments,omitempty"`
	DirectMCP    bool     `json:"direct_mcp"`
}

// kind is all that the config knows of a kind of provider.
type kind struct {
	Capabilities
	// settings are the ModelSettings that a hosted or a child kind takes. Our own loop takes them all.
	settings []string
	// efforts and maxTemperature, if set, narrow what reasoning_effort and temperature may be.
	efforts        []string
	maxTemperature float64
}

func (k kind) takes(setting string) bool {
	// Every kind is allowed max_output_tokens, though a hosted one or an ACP agent has no use for it.
	return !k.HostedLoop && !k.Child || setting == "max_output_tokens" || slices.Contains(k.settings, setting)
}

var anthropicEfforts = []string{"low", "medium", "high", "xhigh", "max"}

var kinds = map[string]kind{
	OpenAIAgents: {
		Capabilities: Capabilities{
			HostedLoop: true, LateUsage: true,
			BuiltinTools: []string{"web_search"}, Subagents: true, Environments: []string{"openai_hosted"}, DirectMCP: true,
		},
		settings: []string{"reasoning_effort"},
	},
	AnthropicSessions: {
		Capabilities: Capabilities{
			HostedLoop: true, Documents: true,
			BuiltinTools: []string{"bash", "edit", "glob", "grep", "read", "web_fetch", "web_search", "write"},
			Environments: []string{"cloud", "self_hosted"}, DirectMCP: true,
		},
		settings: []string{"reasoning_effort"},
		efforts:  anthropicEfforts,
	},
	OpenAIResponses:   {Capabilities: Capabilities{Documents: true}},
	OpenAIChat:        {Capabilities: Capabilities{Documents: true}},
	AnthropicMessages: {Capabilities: Capabilities{Documents: true}, efforts: anthropicEfforts, maxTemperature: 1},
	BedrockConverse:   {Capabilities: Capabilities{Documents: true}, maxTemperature: 1},
	Script:            {Capabilities: Capabilities{Documents: true}},
	Copilot: {
		Capabilities: Capabilities{
			Child:        true,
			Subagents:    true,
			BuiltinTools: []string{"bash", "create", "edit", "glob", "grep", "view", "web_fetch"},
		},
		settings: []string{"reasoning_effort"},
	},
	ACP: {Capabilities: Capabilities{Child: true, Documents: true}, settings: []string{"reasoning_effort"}},
}

// Capabilities returns what the provider's kind can do.
func (p Provider) Capabilities() Capabilities { return kinds[p.Kind].Capabilities }

func (p Provider) runsItsOwnLoop() bool { return p.Capabilities().HostedLoop || p.Capabilities().Child }
