package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Show one whole turn, against a simulated provider", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			options, stop, err := demo.Start()
			if err != nil {
				return err
			}
			defer stop()
			fmt.Printf("%s\n\n> %s\n\n", demo.Notice, demo.Prompt)
			return withLocalServer(command.Context(), options, "", func(server *client.Client) error {
				turn := turnRun{
					client: server, sessionID: "demo", view: newView(os.Stdout, os.Stdout),
					interactive: atTerminal(), usageTimeout: localUsageTimeout,
				}
				turn.allowAll = !turn.interactive
				return turn.outcome(turn.run(command.Context(), demo.Agent, demo.Prompt))
			})
		},
	}
}
