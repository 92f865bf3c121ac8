package event

import "encoding/json"

// AgentStarted says that a child process has started and has a session.
type AgentStarted struct {
	AgentIdentity
	Restored string `json:"restored" enum:"new,loaded,seeded" doc:"loaded is by the agent's own session/load, and seeded from the ledger."`
}

func (AgentStarted) EventType() string { return "agent.started" }

// AgentIdentity is what an ACP agent says of itself, in ACP's own form.
type AgentIdentity struct {
	Info         json.RawMessage `json:"info"`
	Capabilities json.RawMessage `json:"capabilities"`
}

// AgentExited says that a child process ended unasked.
type AgentExited struct {
	Code   *int   `json:"code" doc:"Its exit code. Null if a signal ended it, or nobody saw."`
	Reason string `json:"reason"`
}

func (AgentExited) EventType() string { return "agent.exited" }

// AgentToolCall is the start or the progress of a call, as an ACP agent tells it. It has only what changed.
type AgentToolCall struct {
	ProviderCallID string          `json:"provider_call_id"`
	Title          string          `json:"title,omitempty"`
	Kind           string          `json:"kind,omitempty"`
	Status         string          `json:"status,omitempty"`
	Input          json.RawMessage `json:"input,omitempty"`
	Locations      json.RawMessage `json:"locations,omitempty"`
	Output         string          `json:"output,omitempty"`
}

func (AgentToolCall) EventType() string { return "agent.tool_call" }

// AgentPlan replaces an agent's plan.
type AgentPlan struct {
	Entries json.RawMessage `json:"entries"`
}

func (AgentPlan) EventType() string { return "agent.plan" }

// AgentCommands replaces the list of an agent's slash commands.
type AgentCommands struct {
	Commands json.RawMessage `json:"commands"`
}

func (AgentCommands) EventType() string { return "agent.commands" }

// AgentMode says that an agent has changed its mode.
type AgentMode struct {
	ModeID string `json:"mode_id"`
}

func (AgentMode) EventType() string { return "agent.mode" }

// AgentConfigOptions replaces an agent's config options.
type AgentConfigOptions struct {
	Options json.RawMessage `json:"options"`
}

func (AgentConfigOptions) EventType() string { return "agent.config_options" }

// AgentSessionInfo is what an agent calls its session.
type AgentSessionInfo struct {
	Title     string `json:"title,omitempty"`
	UpdatedAt string `json:"updated_at,omitempty"`
}

func (AgentSessionInfo) EventType() string { return "agent.session_info" }

// AgentUsage says how full an agent's context is. It is not part of the bill.
type AgentUsage struct {
	Used int64           `json:"used"`
	Size int64           `json:"size"`
	Cost json.RawMessage `json:"cost,omitempty"`
}

func (AgentUsage) EventType() string { return "agent.usage" }

// AgentUpdate is any other ACP update, whole.
type AgentUpdate struct {
	Kind   string          `json:"kind"`
	Update json.RawMessage `json:"update"`
}

func (AgentUpdate) EventType() string { return "agent.update" }

// AgentConfigured holds the values that a caller chose for config options.
type AgentConfigured struct {
	Values map[string]json.RawMessage `json:"values"`
}

func (AgentConfigured) EventType() string { return "agent.configured" }

// AgentUnloaded says that a caller had the child ended.
type AgentUnloaded struct{}

func (AgentUnloaded) EventType() string { return "agent.unloaded" }
