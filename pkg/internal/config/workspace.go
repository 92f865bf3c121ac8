package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// InWorkspace returns an agent with the MCP servers that its session adds. It refuses what the operator does not allow.
func (c *Config) InWorkspace(agent Agent, tenant string, asked event.Workspace) (Agent, error) {
	provider := agent.Provider
	if !asked.Empty() && provider.Kind != ACP {
		return agent, apierr.Invalid(
			"agent",
			"cwd, additional_directories and mcp_servers are for an ACP agent; leave them out",
		)
	}
	for i, directory := range append([]string{asked.Cwd}, asked.AdditionalDirectories...) {
		field := "cwd"
		if i > 0 {
			field = fmt.Sprintf("additional_directories[%d]", i-1)
		}
		if (i > 0 || directory != "") && provider.Child.Root(tenant, directory) == "" {
			return agent, apierr.Invalid(
				field,
				"this is not an absolute path within the provider's directories; choose another, or have the operator add it",
			)
		}
	}
	agent.Servers = slices.Clone(agent.Servers)
	for i, name := range asked.MCPServers {
		if !slices.Contains(provider.SessionServers, name) {
			return agent, apierr.Invalid(fmt.Sprintf("mcp_servers[%d]", i), "the provider lets a session add only: %s",
				cmp.Or(strings.Join(provider.SessionServers, ", "), "none"))
		}
		if _, has := agent.Server(name); !has {
			agent.Servers = append(agent.Servers, c.MCPServers[name])
		}
	}
	return agent, nil
}

// Root returns the allowed directory that a path lies in, or nothing. It does not follow links.
func (c Child) Root(tenant, path string) string {
	for _, root := range c.Directories {
		root = strings.ReplaceAll(root, "{tenant}", tenant)
		if below, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(below) {
			return root
		}
	}
	return ""
}
