package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/editor"
	"github.com/turnbook/turnbook/pkg/tool"
)

func acpCommand(extensions []tool.Extension) *cobra.Command {
	flags := serverFlags{extensions: extensions}
	var options client.SessionOptions
	command := &cobra.Command{
		Use: "acp AGENT", Short: "Serve an agent to an ACP editor, over standard input and output", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return flags.withServer(command, func(server *client.Client) error {
				options.Agent = args[0]
				return editor.Serve(command.Context(), server, options, version(), os.Stdin, os.Stdout)
			})
		},
	}
	flags.addFlags(command, defaultData, "")
	command.Flags().StringVar(&options.User, "user", "", userUsage)
	return command
}
