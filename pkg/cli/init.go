package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

const schemaFile = "turnbook.schema.json"

const starterConfig = `# yaml-language-server: $schema=` + schemaFile + `
providers:
  %[1]s:
    kind: %[2]s
    %[4]s

# tools:
#   refund:
#     description: Refund an order
#     parameters: {type: object, properties: {order_id: {type: string}}, required: [order_id]}
#     http: {url: "http://127.0.0.1:9001/refund"}
#     approval: ask

agents:
  assistant:
    provider: %[1]s
    model: %[3]s
    instructions: You are a helpful assistant.
    # tools: [refund]

# Usage has a cost, and budgets work, once the model has its price in USD per million tokens.
# Take the figures from the vendor's price list.
# prices:
#   %[3]s: {input: FILL_IN, cache_read: FILL_IN, output: FILL_IN}
`

func initCommand() *cobra.Command {
	var configFile, provider string
	command := &cobra.Command{
		Use: "init", Short: "Write a starter config for the provider key in the environment", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			chosen, err := chooseStarter(provider)
			if err != nil {
				return err
			}
			return writeStarter(configFile, chosen)
		},
	}
	command.Flags().StringVar(&configFile, "config", defaultConfig, "the file to write")
	command.Flags().StringVar(&provider, "provider", "", starterNames()+" (default the first with credentials set)")
	return command
}

func starterNames() string {
	var names []string
	for _, starter := range starters {
		names = append(names, starter.name)
	}
	return "one of " + strings.Join(names, ", ")
}

func chooseStarter(name string) (starter, error) {
	for _, candidate := range starters {
		if candidate.name == name || name == "" && candidate.isInEnvironment() {
			return candidate, nil
		}
	}
	if name != "" {
		return starter{}, fmt.Errorf("there is no starter for %q; give --provider %s", name, starterNames())
	}
	return starter{}, errors.New(
		"neither OPENAI_API_KEY nor ANTHROPIC_API_KEY is set, nor AWS_BEARER_TOKEN_BEDROCK or AWS_PROFILE for Bedrock; " +
			"export one, choose with --provider, or try turnbook demo, which needs no key",
	)
}

func writeStarter(configFile string, chosen starter) error {
	model, lines := chosen.fill()
	text := fmt.Appendf(nil, starterConfig, chosen.name, chosen.kind, model, strings.Join(lines, "\n    "))
	// Only what the environment gave can be wrong.
	source := "the environment"
	if isSet(chosen.addressVariable) {
		source = chosen.addressVariable
	}
	if _, err := config.Parse(source, text); err != nil {
		return err
	}
	if err := writeNew(configFile, text); err != nil {
		return err
	}
	flag := ""
	if configFile != defaultConfig {
		flag = " --config '" + strings.ReplaceAll(configFile, "'", `'\''`) + "'"
	}
	fmt.Printf(
		"Wrote %s, with the agent assistant on %s. Try:\n\n  turnbook run --local%s assistant \"Hello\"\n",
		configFile,
		model,
		flag,
	)
	return os.WriteFile(filepath.Join(filepath.Dir(configFile), schemaFile), config.JSONSchema(), 0o644)
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and is left as it is; move it away, or name another file with --config", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the config's JSON Schema, for editors", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := os.Stdout.Write(config.JSONSchema())
			return err
		},
	}
}
