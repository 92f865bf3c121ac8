package config

// This file is the one declaration of an agent's keys. The file's parser, the API's schema, the JSON Schema for editors
// and the fingerprint all follow from these fields. declared.go says what the tags mean.

// Definition is an agent as it is written: under agents in the file, or through the API.
type Definition struct {
	Provider     string   `json:"provider" refers:"provider"`
	Model        string   `json:"model,omitempty" doc:"Optional only for an ACP agent."`
	Instructions string   `json:"instructions,omitempty" maxLength:"100000"`
	Tools        []string `json:"tools,omitempty" refers:"tool" maxItems:"256" doc:"Names of tools and MCP servers in the config."`
	Approval     string   `json:"approval,omitempty" choices:"allow,ask,deny" doc:"allow, ask or deny, for the tools that set no approval of their own."`
	Notify       []string `json:"notify,omitempty" refers:"target" maxItems:"20" doc:"Names of notification targets in the config."`
	MaxSteps     int      `json:"max_steps,omitempty" range:"1,10000" unset:"200" hint:"Rounds of tool calls in one turn."`
	ModelSettings
	Fallback        []Fallback `json:"fallback,omitempty" maxItems:"5" doc:"The models to go on with, in order, when the one before fails. Only for Turnbook's own loop."`
	OutputRetries   *int       `json:"output_retries,omitempty" range:"0,10" doc:"How often an answer that does not match output_schema goes back to the model. The default is 2."`
	TurnTimeout     Duration   `json:"turn_timeout,omitempty" range:"1s,30d" unset:"1h" hint:"Time spent waiting does not count."`
	ApprovalTimeout Duration   `json:"approval_timeout,omitempty" range:"1s,365d" unset:"24h" hint:"Expiry denies."`
	Budget          Budget     `json:"budget,omitzero" required:"false"`
	BuiltinTools    []string   `json:"builtin_tools,omitempty" maxItems:"256" hint:"Bypasses the gate."`
	Subagents       bool       `json:"subagents,omitempty" hint:"Bypasses the gate."`
	Environment     string     `json:"environment,omitempty" hint:"Bypasses the gate."`
	DirectMCP       []string   `json:"direct_mcp,omitempty" refers:"mcp server" maxItems:"20" doc:"Names of MCP servers in the config."`
}

// ModelSettings are the keys that go to the drivers as they are written. To add one, add a field here, list it for the
// kinds that take it in kinds.go, and read it from Turn.Agent in their drivers. Give it omitempty, so that an agent
// which does not set it keeps its hashes.
type ModelSettings struct {
	MaxOutputTokens int      `json:"max_output_tokens,omitempty" range:"1,10000000" fingerprint:"no" hint:"For each model call."`
	Temperature     *float64 `json:"temperature,omitempty" range:"0,2" fingerprint:"no" doc:"From 0 to 2. Anthropic and Bedrock take at most 1."`
	ReasoningEffort string   `json:"reasoning_effort,omitempty" choices:"none,minimal,low,medium,high,xhigh,max" doc:"none, minimal, low, medium, high, xhigh or max. Each model takes only some of them."`
	ToolChoice      string   `json:"tool_choice,omitempty" fingerprint:"no" doc:"auto, none, required, or a tool's name. The last two hold only until the turn's first call."`
	Params          Params   `json:"params,omitempty" fingerprint:"no" doc:"Merged into the model request last. Null removes a field. Through the API, only the provider's allow_params may be used."`
	ContextTokens   int      `json:"context_tokens,omitempty" range:"1,100000000" fingerprint:"no" doc:"The conversation is compacted before a request would be larger than this."`
}

// Fallback is a model that an agent falls back to, as it is written. It inherits the agent's settings, except params.
type Fallback struct {
	Provider string `json:"provider" refers:"provider"`
	Model    string `json:"model"`
	ModelSettings
}

// Budget is an agent's budget as it is written.
type Budget struct {
	Turn    Dollars `json:"turn_usd,omitempty" doc:"A number, or a decimal string."`
	Session Dollars `json:"session_usd,omitempty" doc:"A number, or a decimal string."`
	Strict  bool    `json:"strict,omitempty" doc:"Each model call reserves its worst case first. Only for Turnbook's own loop."`
}

// Dollars is an amount in USD. It is a number or a string as written, and a string once it has been checked.
type Dollars any

// Duration is a duration as it is written, such as 15m or 90d.
type Duration string
