package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/engine"
)

func usersCommand() *cobra.Command {
	var r remote
	var wait bool
	erase := r.command("erase USER", "Purge an end user's sessions, and take their id out of the bill", cobra.ExactArgs(1),
		func(ctx context.Context, server *client.Client, args []string) error {
			isPurged, err := server.EraseUser(ctx, args[0])
			for err == nil && wait && !isPurged {
				if err = engine.Sleep(ctx, time.Second); err == nil {
					isPurged, err = server.EraseUser(ctx, args[0])
				}
			}
			switch {
			case err != nil:
				return err
			case r.json:
				return printJSON(map[string]bool{"purged": isPurged})
			case isPurged:
				fmt.Println("The user has been erased.")
			default:
				fmt.Println("The user is being erased. Run this again to see whether that has ended, or add --wait.")
			}
			return nil
		})
	erase.Flags().BoolVar(&wait, "wait", false, "wait until it has ended")
	command := &cobra.Command{Use: "users", Short: "Erase an end user"}
	r.addFlags(command)
	command.AddCommand(erase)
	return command
}
