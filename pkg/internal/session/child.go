package session

import (
	"encoding/json"
	"maps"
)

// This file is about the agents that run as child processes.

// Workspace is what a session asks of an ACP agent, within what the operator allows.
type Workspace struct {
	Cwd                   string   `json:"cwd,omitempty" maxLength:"4096" doc:"For an ACP agent: where it works. The default is a scratch directory."`
	AdditionalDirectories []string `json:"additional_directories,omitempty" maxItems:"20" doc:"For an ACP agent that takes them."`
	MCPServers            []string `json:"mcp_servers,omitempty" maxItems:"20" doc:"For an ACP agent: servers of the config, whose tools are added to its own."`
}

// Empty reports whether a session asks for nothing.
func (w Workspace) Empty() bool {
	return w.Cwd == "" && len(w.AdditionalDirectories)+len(w.MCPServers) == 0
}

// ChildState leads to what the session's child last said of itself, and holds what callers have asked of it.
type ChildState struct {
	// StartedSeq and OptionsSeq are the latest agent.started and agent.config_options events.
	StartedSeq int64 `json:"started_seq,omitzero"`
	OptionsSeq int64 `json:"options_seq,omitzero"`
	// Settings are the values chosen for its config options, as of the event SettingsSeq. The map is replaced, never edited.
	Settings    map[string]json.RawMessage `json:"settings,omitempty"`
	SettingsSeq int64                      `json:"settings_seq,omitzero"`
	// UnloadedSeq is the latest agent.unloaded event. A child that was started before it is not used again.
	UnloadedSeq int64 `json:"unloaded_seq,omitzero"`
}

// Revision changes whenever the config options may have.
func (s ChildState) Revision() int64 { return max(s.OptionsSeq, s.SettingsSeq) }

func (s *ChildState) note(said Payload, seq int64) {
	switch said.(type) {
	case AgentStarted:
		s.StartedSeq = seq
	case AgentConfigOptions:
		s.OptionsSeq = seq
	}
}

// Configure chooses values for config options, from the next turn on.
type Configure struct {
	Key      string
	Revision int64
	Values   map[string]json.RawMessage
}

func (in Configure) apply(c *change) error {
	if c.LastEdit == in.Key {
		return nil
	}
	if present := c.Child.Revision(); in.Revision != present {
		return Refuse(Conflict, "revision_conflict", "the options have changed, and are at revision %d; read them again", present)
	}
	settings := map[string]json.RawMessage{}
	maps.Copy(settings, c.Child.Settings)
	maps.Copy(settings, in.Values)
	c.LastEdit, c.Child.Settings, c.Child.SettingsSeq = in.Key, settings, c.emit("", AgentConfigured{Values: in.Values})
	return nil
}

// UnloadItem marks the wake-up that ends a session's idle child.
const UnloadItem = "unload"

// Unload ends the session's child between turns.
type Unload struct{}

func (Unload) apply(c *change) error {
	if err := c.checkIdle(); err != nil {
		return err
	}
	if c.Child.UnloadedSeq < c.Child.StartedSeq {
		c.Child.UnloadedSeq = c.emit("", AgentUnloaded{})
		c.wakes = append(c.wakes, Wake{Worker: ChildWorker, Ref: c.Ref, Item: UnloadItem})
	}
	return nil
}

// loseChild ends a turn whose worker was lost with the prompt sent. Nothing of its child is left to resume.
func (c *change) loseChild() error {
	c.emit(c.Active.ID, AgentExited{Reason: "its worker was lost"})
	return c.fail(Failure{CodeAgentExited, "the worker that held the agent was lost; the prompt is not sent again, since it may have had effects"}, "")
}

// AgentStarted says that a child process has started and has a session.
type AgentStarted struct {
	AgentIdentity
	Restored string `json:"restored" enum:"new,loaded,seeded" doc:"loaded is by the agent's own session/load, and seeded from the ledger."`
}

// AgentIdentity is what an ACP agent says of itself, in ACP's own form.
type AgentIdentity struct {
	Info         json.RawMessage `json:"info"`
	Capabilities json.RawMessage `json:"capabilities"`
}

// Health is what a provider that works says of itself.
type Health struct {
	Models []string `json:"models,omitempty"`
	AgentIdentity
	// Options are an ACP agent's config options, as a new session has them.
	Options json.RawMessage `json:"options,omitempty"`
}

// AgentExited says that a child process ended unasked.
type AgentExited struct {
	Code   *int   `json:"code" doc:"Its exit code. Null if a signal ended it, or nobody saw."`
	Reason string `json:"reason"`
}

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

// AgentPlan replaces an agent's plan.
type AgentPlan struct {
	Entries json.RawMessage `json:"entries"`
}

// AgentCommands replaces the list of an agent's slash commands.
type AgentCommands struct {
	Commands json.RawMessage `json:"commands"`
}

// AgentMode says that an agent has changed its mode.
type AgentMode struct {
	ModeID string `json:"mode_id"`
}

// AgentConfigOptions replaces an agent's config options.
type AgentConfigOptions struct {
	Options json.RawMessage `json:"options"`
}

// AgentSessionInfo is what an agent calls its session.
type AgentSessionInfo struct {
	Title     string `json:"title,omitempty"`
	UpdatedAt string `json:"updated_at,omitempty"`
}

// AgentUsage says how full an agent's context is. It is not part of the bill.
type AgentUsage struct {
	Used int64           `json:"used"`
	Size int64           `json:"size"`
	Cost json.RawMessage `json:"cost,omitempty"`
}

// AgentUpdate is any other ACP update, whole.
type AgentUpdate struct {
	Kind   string          `json:"kind"`
	Update json.RawMessage `json:"update"`
}

// AgentConfigured holds the values that a caller chose for config options.
type AgentConfigured struct {
	Values map[string]json.RawMessage `json:"values"`
}

// AgentUnloaded says that a caller had the child ended.
type AgentUnloaded struct{}

func (AgentStarted) EventType() string       { return "agent.started" }
func (AgentExited) EventType() string        { return "agent.exited" }
func (AgentToolCall) EventType() string      { return "agent.tool_call" }
func (AgentPlan) EventType() string          { return "agent.plan" }
func (AgentCommands) EventType() string      { return "agent.commands" }
func (AgentMode) EventType() string          { return "agent.mode" }
func (AgentConfigOptions) EventType() string { return "agent.config_options" }
func (AgentSessionInfo) EventType() string   { return "agent.session_info" }
func (AgentUsage) EventType() string         { return "agent.usage" }
func (AgentUpdate) EventType() string        { return "agent.update" }
func (AgentConfigured) EventType() string    { return "agent.configured" }
func (AgentUnloaded) EventType() string      { return "agent.unloaded" }
