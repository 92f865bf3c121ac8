package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var scheduleTable = table[client.Schedule]{
	"NAME\tCRON\tTIMEZONE\tAGENT\tNEXT (LOCAL)\tLAST\tSESSION\tERROR",
	"The config has no schedule for this tenant.",
	func(s client.Schedule) []string {
		row := []string{s.Name, s.Cron, s.Timezone, s.Agent, formatOptionalTime(s.NextRunAt)}
		if s.LastRun == nil {
			return append(row, "", s.SessionID, "")
		}
		return append(row, formatTime(s.LastRun.At), s.LastRun.SessionID, s.LastRun.Error)
	},
}

func schedulesCommand() *cobra.Command {
	var r remote
	command := r.command("schedules", "List schedules, with their last and next runs", cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return scheduleTable.list(r.json, server.Schedules(ctx), 0)
		})
	r.addFlags(command)
	return command
}
