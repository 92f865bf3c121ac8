package config

// The kinds of provider.
const (
	OpenAIAgents      = "openai-agents"
	AnthropicSessions = "anthropic-sessions"
	OpenAIResponses   = "openai-responses"
	OpenAIChat        = "openai-chat"
	AnthropicMessages = "anthropic-messages"
	Copilot           = "copilot"
	ACP               = "acp"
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

var kinds = map[string]Capabilities{
	OpenAIAgents: {
		HostedLoop: true, LateUsage: true,
		BuiltinTools: []string{"web_search"}, Subagents: true, Environments: []string{"openai_hosted"}, DirectMCP: true,
	},
	AnthropicSessions: {
		HostedLoop: true, Documents: true,
		BuiltinTools: []string{"bash", "edit", "glob", "grep", "read", "web_fetch", "web_search", "write"},
		Environments: []string{"cloud", "self_hosted"}, DirectMCP: true,
	},
	OpenAIResponses:   {Documents: true},
	OpenAIChat:        {Documents: true},
	AnthropicMessages: {Documents: true},
	Copilot: {
		Child:        true,
		Subagents:    true,
		BuiltinTools: []string{"bash", "create", "edit", "glob", "grep", "view", "web_fetch"},
	},
	ACP: {Child: true, Documents: true},
}

// Capabilities returns what the provider's kind can do.
func (p Provider) Capabilities() Capabilities { return kinds[p.Kind] }
