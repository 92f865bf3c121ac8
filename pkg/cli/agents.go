package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/agents/openaiconfig"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

func agentsCommand() *cobra.Command {
	agents := &cobra.Command{Use: "agents", Short: "Convert agents from and to OpenAI Agents API session configs"}
	agents.AddCommand(&cobra.Command{
		Use:   "import NAME FILE",
		Short: "Print a Turnbook config for the session config in a JSON file",
		Args:  cobra.ExactArgs(2),
		RunE:  func(_ *cobra.Command, args []string) error { return importAgent(args[0], args[1]) },
	})
	var configFile string
	export := &cobra.Command{
		Use: "export NAME", Short: "Print an agent of the config as a session config", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return exportAgent(args[0], configFile) },
	}
	export.Flags().StringVar(&configFile, "config", defaultConfig, "the config file")
	agents.AddCommand(export)
	return agents
}

func importAgent(name, file string) error {
	document, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	imported, err := openaiconfig.Import(bytes.TrimPrefix(document, []byte("\uFEFF")))
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	written, err := configFor(name, imported)
	if err != nil {
		return err
	}
	if _, err := config.Parse("the imported config", written); err != nil {
		return err
	}
	for _, warning := range imported.Warnings {
		fmt.Fprintln(os.Stderr, "Warning:", printable(warning))
	}
	_, err = os.Stdout.Write(written)
	return err
}

// configFor writes a config for an imported agent. Each function becomes a client tool, because in the Agents API the
// client runs them.
func configFor(name string, imported openaiconfig.Imported) ([]byte, error) {
	type object = map[string]any
	agent := config.Definition{Provider: "openai", Model: imported.Model, Instructions: imported.Instructions}
	agent.ReasoningEffort = imported.ReasoningEffort
	file := struct {
		Providers  object
		Tools      object `yaml:",omitempty"`
		MCPServers object `yaml:"mcp_servers,omitempty"`
		Agents     object
	}{
		Providers:  object{agent.Provider: object{"kind": config.OpenAIAgents, "api_key": "env:OPENAI_API_KEY"}},
		Tools:      object{},
		MCPServers: object{},
		Agents:     object{name: &agent},
	}
	for _, tool := range imported.Tools {
		declared := object{"description": tool.Description, "client": true}
		var parameters object
		if json.Unmarshal(tool.Parameters, &parameters) == nil && len(parameters) > 0 {
			declared["parameters"] = config.JSONAsYAML(tool.Parameters)
		}
		file.Tools[tool.Name] = declared
		agent.Tools = append(agent.Tools, tool.Name)
	}
	for _, server := range imported.MCPServers {
		// Nothing says what these tools do, so each call asks until the operator has decided.
		declared := object{"url": server.URL, "approval": event.Ask}
		if server.Allow != nil {
			declared["allow"] = server.Allow
		}
		file.MCPServers[server.Name] = declared
		agent.Tools = append(agent.Tools, server.Name)
	}
	var written bytes.Buffer
	encoder := yaml.NewEncoder(&written)
	encoder.SetIndent(2)
	err := encoder.Encode(file)
	return written.Bytes(), err
}

func exportAgent(name, configFile string) error {
	current, err := config.Load(configFile)
	if err != nil {
		return err
	}
	agent, declared := current.Agents[name]
	if !declared {
		return fmt.Errorf("%s has no agent %q; use one of: %s", configFile, name, strings.Join(current.AgentNames(), ", "))
	}
	described := slices.DeleteFunc(
		slices.Clone(agent.Tools),
		func(tool config.Tool) bool { return tool.Kind == config.GoTool },
	)
	if len(described) < len(agent.Tools)+len(agent.Servers) {
		fmt.Fprintf(
			os.Stderr,
			"Warning: Go and MCP tools are left out; a running server has them at GET /v1/agents/%s/export\n",
			name,
		)
	}
	agent.Tools = described
	return printJSON(openaiconfig.Export(agent))
}
