package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

const tokenHeading = "INPUT\tCACHED\tOUTPUT\tCOST"

func tokenCells(usage client.Usage) []string {
	return []string{
		formatOptional(usage.InputTokens),
		formatOptional(usage.CacheReadTokens),
		formatOptional(usage.OutputTokens),
		cost(usage),
	}
}

var recordTable = table[client.UsageRecord]{
	"TIME\tSESSION\tAGENT\tMODEL\t" + tokenHeading,
	"Nothing was recorded in this period.",
	func(r client.UsageRecord) []string {
		return append(
			[]string{formatTime(r.Time), r.SessionID, r.Agent, r.Model},
			tokenCells(client.Usage{Status: "final", Figures: r.Figures})...)
	},
}

func usageCommand() *cobra.Command {
	var r remote
	var query client.UsageQuery
	var records, csv bool
	command := r.command(
		"usage",
		"Show the bill, by default for this month",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			switch {
			case csv && r.json:
				return usageError("use either --csv or --json")
			case records && csv:
				return server.UsageRecordsCSV(ctx, query, os.Stdout)
			case records:
				return recordTable.list(r.json, server.UsageRecords(ctx, query), 0)
			case csv:
				return server.UsageCSV(ctx, query, os.Stdout)
			}
			report, err := server.Usage(ctx, query)
			if err != nil {
				return err
			}
			if r.json {
				return printJSON(report)
			}
			return printReport(report, query.GroupBy)
		},
	)
	r.addFlags(command)
	set := command.Flags()
	set.TimeVar(&query.From, "from", time.Time{}, timeLayouts, "the first UTC date or time")
	set.TimeVar(&query.To, "to", time.Time{}, timeLayouts, "the UTC date or time to stop before")
	set.StringSliceVar(&query.GroupBy, "group-by", []string{"day"}, "any of day, agent, model, user and tenant")
	set.BoolVar(&records, "records", false, "list the records, in place of totals")
	set.BoolVar(&csv, "csv", false, "print CSV")
	return command
}

func printReport(report client.UsageReport, by []string) error {
	groups := report.Groups
	if len(groups) > 1 {
		groups = append(
			groups,
			client.UsageGroup{
				Day:        "total",
				Tenant:     "total",
				Agent:      "total",
				Model:      "total",
				User:       "total",
				UsageTotal: report.Total,
			},
		)
	}
	heading := strings.ToUpper(strings.Join(append(by, "turns", tokenHeading), "\t"))
	row := func(g client.UsageGroup) (cells []string) {
		labels := map[string]string{"day": g.Day, "tenant": g.Tenant, "agent": g.Agent, "model": g.Model, "user": g.User}
		for _, name := range by {
			cells = append(cells, labels[strings.TrimSpace(name)])
		}
		cells = append(cells, fmt.Sprint(g.Turns))
		return append(cells, tokenCells(g.Usage)...)
	}
	return table[client.UsageGroup]{heading, recordTable.none, row}.print(groups...)
}
