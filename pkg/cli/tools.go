package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/tool/openapi"
)

func toolsCommand() *cobra.Command {
	var options openapi.Options
	importing := &cobra.Command{
		Use:   "import FILE",
		Short: "Print a config's tools for the operations of an OpenAPI document",
		Long: "Print a config's tools for the operations of an OpenAPI document, in JSON or YAML.\n" +
			"Every tool that is not a GET asks for approval.",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return importTools(args[0], options) },
	}
	importing.Flags().StringVar(&options.BaseURL, "base-url", "", "the API's URL (default: the document's first server)")
	importing.Flags().StringSliceVar(&options.Only, "only", nil, "tags, or tools' names, in which * stands for anything")
	tools := &cobra.Command{Use: "tools", Short: "Write tools for an API that you already have"}
	tools.AddCommand(importing)
	return tools
}

func importTools(path string, options openapi.Options) error {
	if _, err := config.ParseAddress(options.BaseURL); err != nil && options.BaseURL != "" {
		return usageError("--base-url: %s", err)
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("%w; name a file on this machine", err)
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, openapi.MaxBytes+1))
	if err != nil {
		return err
	}
	imported, err := openapi.Import(content, options)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, warning := range imported.Warnings {
		fmt.Fprintln(os.Stderr, "Warning:", oneLine(warning))
	}
	if imported.Tools.Len() == 0 && options.Only != nil {
		return fmt.Errorf("%s: --only leaves no tool; run without it to see their names", path)
	}
	if imported.Tools.Len() == 0 {
		return fmt.Errorf("%s has no operation that a tool can make", path)
	}
	var written bytes.Buffer
	encoder := yaml.NewEncoder(&written)
	encoder.SetIndent(2)
	if err := encoder.Encode(map[string]any{"tools": config.JSONAsYAML(plainjson.Encode(imported.Tools))}); err != nil {
		return err
	}
	if written.Len() > config.MaxFileBytes {
		fmt.Fprintln(os.Stderr, "Warning: these are more than a config's 1 MiB can hold; choose some with --only")
	}
	_, err = written.WriteTo(os.Stdout)
	return err
}
