package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

func eventsCommand() *cobra.Command {
	var r remote
	var follow bool
	var after uint64
	command := r.sessionCommand(
		"events SESSION",
		"Print a session's events, one on each line",
		1,
		func(ctx context.Context, server *client.Client, args []string) error {
			if !follow {
				for event, err := range server.Events(ctx, args[0], int64(after)) {
					if err != nil {
						return err
					}
					if err := r.printEvent(event); err != nil {
						return err
					}
				}
				return nil
			}
			for update, err := range server.Follow(ctx, args[0], int64(after)) {
				if err != nil {
					return err
				}
				if err := r.printEvent(update.Event); err != nil {
					return err
				}
			}
			return nil
		},
	)
	r.addFlags(command)
	command.Flags().BoolVarP(&follow, "follow", "f", false, "stay for new events, and resume after a drop")
	command.Flags().Uint64Var(&after, "after", 0, "only the events after this sequence number")
	return command
}

func (r *remote) printEvent(event client.Event) (err error) {
	switch {
	case event.Seq == 0:
	case r.json:
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(event)
	default:
		summary := shortened(string(event.Data))
		if _, detail := describe(event); detail != "" {
			summary = detail
		}
		_, err = fmt.Printf(
			"%4d  %s  %-20s %s\n",
			event.Seq,
			event.Time.Local().Format(time.TimeOnly),
			oneLine(event.Type),
			oneLine(summary),
		)
	}
	return err
}
