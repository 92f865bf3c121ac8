// Package openaiconfig converts between our agents and the body that creates a session in OpenAI's Agents API.
package openaiconfig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

// Imported is what carries over from a session config. It holds no credential.
type Imported struct {
	Model, Instructions string
	ReasoningEffort     string
	Tools               []config.ToolSpec
	MCPServers          []config.DirectServer
	Warnings            []string
}

type tool struct {
	config.ToolSpec
	Type         string   `json:"type"`
	ServerLabel  string   `json:"server_label"`
	AllowedTools []string `json:"allowed_tools"`
	CredentialID string   `json:"credential_id"`
	Transport    struct {
		Type, Authorization string
		ServerURL           string `json:"server_url"`
		Headers             map[string]string
	} `json:"transport"`
}

const (
	bypassing     = "bypass the gate, so it is left out"
	noCounterpart = "setting %q has no counterpart, so it is left out"
)

// Import reads a session config.
func Import(document json.RawMessage) (Imported, error) {
	var body struct {
		Agent struct {
			Model, Instructions string
			Tools               []tool
			MultiAgent          struct{ Enabled bool } `json:"multi_agent"`
		}
		Environment struct{ Type string }
		VaultIDs    []string `json:"vault_ids"`
	}
	var fields struct{ Agent map[string]json.RawMessage }
	bodyErr := json.Unmarshal(document, &body)
	fieldsErr := json.Unmarshal(document, &fields)
	if err := cmp.Or(bodyErr, fieldsErr); err != nil {
		return Imported{}, apierr.Invalid("config", "this is not the JSON body that creates an Agents API session: %s", err)
	}
	agent := body.Agent
	for _, required := range [][2]string{{"model", agent.Model}, {"instructions", agent.Instructions}} {
		if strings.TrimSpace(required[1]) == "" {
			return Imported{}, apierr.Invalid(
				"agent."+required[0],
				"it is missing; add it, since a saved agent's settings cannot be read from here",
			)
		}
	}
	out := Imported{Model: agent.Model, Instructions: agent.Instructions}
	for _, listed := range agent.Tools {
		switch listed.Type {
		case "function":
			out.Tools = append(out.Tools, listed.ToolSpec)
		case "mcp":
			out.addServer(listed)
		default:
			out.warn("built-in tool %q would %s", listed.Type, bypassing)
		}
	}
	if agent.MultiAgent.Enabled {
		out.warn("running subagents would %s", bypassing)
	}
	if kind := body.Environment.Type; kind != "" && kind != "none" {
		out.warn("environment %q would %s", kind, bypassing)
	}
	if len(body.VaultIDs) > 0 {
		out.warn("the vaults' credentials are dropped")
	}
	for _, name := range slices.Sorted(maps.Keys(fields.Agent)) {
		if !slices.Contains([]string{"model", "instructions", "tools", "multi_agent", "reasoning"}, name) {
			out.warn(noCounterpart, name)
		}
	}
	if reasoning, isSet := fields.Agent["reasoning"]; isSet {
		out.addReasoning(reasoning)
	}
	return out, nil
}

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

func (out *Imported) addReasoning(reasoning json.RawMessage) {
	var settings map[string]any
	if json.Unmarshal(reasoning, &settings) != nil {
		out.warn(noCounterpart, "reasoning")
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		switch text, _ := settings[name].(string); {
		case settings[name] == nil:
		case name == "effort" && slices.Contains(efforts, text):
			out.ReasoningEffort = text
		default:
			out.warn(noCounterpart, "reasoning."+name)
		}
	}
}

func (out *Imported) warn(format string, args ...any) {
	out.Warnings = append(out.Warnings, fmt.Sprintf(format, args...))
}

func (out *Imported) addServer(listed tool) {
	name := listed.ServerLabel
	transport := listed.Transport
	address, err := url.Parse(transport.ServerURL)
	if transport.Type != "http" || err != nil {
		out.warn("MCP server %q is not reached over HTTP, so it is left out", name)
		return
	}
	// A query is a common place for a key.
	hasCredentials := listed.CredentialID != "" || transport.Authorization != "" || address.User != nil
	if hasCredentials || len(transport.Headers) > 0 || address.RawQuery != "" {
		out.warn("the credentials, headers and query of MCP server %q are dropped", name)
	}
	address.User = nil
	address.RawQuery = ""
	if len(listed.AllowedTools) > 0 {
		out.warn("the allowlist of MCP server %q is kept as its allow; check that it lists all that the agent may call", name)
	}
	out.MCPServers = append(
		out.MCPServers,
		config.DirectServer{Name: name, URL: address.String(), Allow: listed.AllowedTools},
	)
}

// Export writes an agent as a session config. It leaves out targets, approvals and credentials.
func Export(agent config.Agent) map[string]any {
	type object = map[string]any
	tools := []object{}
	for _, offered := range agent.Tools {
		tools = append(tools, object{
			"type":        "function",
			"name":        offered.Name,
			"description": offered.Description,
			"parameters":  offered.Parameters,
		})
	}
	if slices.Contains(agent.Bypass.BuiltinTools, "web_search") {
		tools = append(tools, object{"type": "web_search"})
	}
	for _, server := range agent.Bypass.DirectMCP {
		tools = append(tools, object{
			"type":          "mcp",
			"server_label":  server.Name,
			"allowed_tools": server.Allow,
			"transport":     object{"type": "http", "server_url": server.URL},
		})
	}
	settings := object{"model": agent.Model, "tools": tools}
	environment := object{"type": "none"}
	if agent.Instructions != "" {
		settings["instructions"] = agent.Instructions
	}
	if agent.ReasoningEffort != "" {
		settings["reasoning"] = object{"effort": agent.ReasoningEffort}
	}
	if agent.Bypass.Subagents {
		settings["multi_agent"] = object{"enabled": true}
	}
	if agent.Bypass.Environment == "openai_hosted" {
		environment["type"] = agent.Bypass.Environment
	}
	return object{"agent": settings, "environment": environment}
}
