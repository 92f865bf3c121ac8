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

// starters are in order of preference. Their variables are the ones that the vendors' own SDKs read.
var starters = []struct{ name, kind, model, prefix string }{
	{"openai", config.OpenAIResponses, "gpt-6-astra", "OPENAI"},
	{"anthropic", config.AnthropicMessages, "claude-sonnet-5-5", "ANTHROPIC"},
}

const starterConfig = `# yaml-language-server: $schema=` + schemaFile + `
providers:
  %[1]s:
    kind: %[2]s
    api_key: env:%[4]s_API_KEY%[5]s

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
# prices:
#   %[3]s: {input: 1, output: 1}
`

func initCommand() *cobra.Command {
	var configFile string
	command := &cobra.Command{
		Use: "init", Short: "Write a starter config for the provider key in the environment", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return writeStarter(configFile) },
	}
	command.Flags().StringVar(&configFile, "config", defaultConfig, "the file to write")
	return command
}

func writeStarter(configFile string) error {
	for _, starter := range starters {
		variable := func(suffix string) string { return strings.TrimSpace(os.Getenv(starter.prefix + suffix)) }
		if variable("_API_KEY") == "" {
			continue
		}
		baseURL := ""
		if address := variable("_BASE_URL"); address != "" {
			baseURL = fmt.Sprintf("\n    base_url: %q", address)
		}
		text := fmt.Appendf(nil, starterConfig, starter.name, starter.kind, starter.model, starter.prefix, baseURL)
		if _, err := config.Parse(starter.prefix+"_BASE_URL", text); err != nil {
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
			starter.model,
			flag,
		)
		return os.WriteFile(filepath.Join(filepath.Dir(configFile), schemaFile), config.JSONSchema(), 0o644)
	}
	return errors.New(
		"neither OPENAI_API_KEY nor ANTHROPIC_API_KEY is set; export one, or try turnbook demo, which needs no key",
	)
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
