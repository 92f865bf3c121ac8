package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var limitTable = table[client.ToolLimit]{
	"TOOL\tOF\tPER\tPERIOD\tTHEN\tMAX\tUSED\tLEFT\tRESETS",
	"The config has no tool limit and no monthly budget.",
	func(l client.ToolLimit) []string {
		return []string{
			l.Tool, cmp.Or(l.Sum, "calls"), l.Per, l.Period, l.Then,
			l.Max, formatOptional(l.Used), formatOptional(l.Left), formatOptionalTime(l.ResetsAt),
		}
	},
}

func limitsCommand() *cobra.Command {
	var r remote
	var query client.LimitsQuery
	var arguments string
	command := r.command(
		"limits",
		"Show what is left of tool limits and monthly budgets",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			query.Arguments = json.RawMessage(arguments)
			limits, err := server.Limits(ctx, query)
			if err != nil {
				return err
			}
			if r.json {
				return printJSON(limits)
			}
			return printLimits(limits)
		},
	)
	r.addFlags(command)
	command.Flags().StringVar(&query.User, "user", "", "for the limits per user (default: the session's)")
	command.Flags().StringVar(&query.SessionID, "session", "", "for the limits per session")
	command.Flags().StringVar(&arguments, "arguments", "", `for the limits per argument, as in '{"order_id":"1042"}'`)
	return command
}

func printLimits(limits client.Limits) error {
	rows := limits.Tools
	for _, budget := range limits.Budgets {
		row := client.ToolLimit{Tool: "(budget)", Sum: "USD", Per: budget.Per, Period: "month", Allowance: budget.Allowance}
		if budget.Strict {
			row.Tool = "(strict budget)"
		}
		rows = append(rows, row)
	}
	if slices.ContainsFunc(rows, func(row client.ToolLimit) bool { return row.Used == nil }) {
		defer fmt.Fprintln(os.Stderr, "To see the rest, say for whom with --user, --session or --arguments.")
	}
	return limitTable.print(rows...)
}
