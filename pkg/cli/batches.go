package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var batchTable = table[client.Batch]{
	"ID\tAGENT\tSTATUS\tENDED\tWAITING\tFAILED\tCOST\tSENT",
	"There is no batch yet; turnbook batch sends one.",
	func(b client.Batch) []string {
		return []string{
			b.ID, b.Agent, string(b.Status), fmt.Sprintf("%d/%d", ended(b.Counts), b.Counts.Total),
			fmt.Sprint(b.Counts.Waiting), fmt.Sprint(b.Counts.Failed), cost(b.Usage), formatTime(b.CreatedAt),
		}
	},
}

func batchesCommand() *cobra.Command {
	var r remote
	var limit *uint
	command := r.command("batches", "List batches, newest first", cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return batchTable.list(r.json, server.Batches(ctx), int(*limit))
		})
	r.addFlags(command)
	limit = limitFlag(command)

	type action func(*client.Client, context.Context, string) (client.Batch, error)
	onBatch := func(use, short string, act action) *cobra.Command {
		return r.command(use+" BATCH", short, cobra.ExactArgs(1),
			func(ctx context.Context, server *client.Client, args []string) error {
				batch, err := act(server, ctx, args[0])
				return batchTable.one(r.json, batch, err)
			})
	}
	var status string
	results := r.command("results BATCH", "Print a batch's results as JSON Lines", cobra.ExactArgs(1),
		func(ctx context.Context, server *client.Client, args []string) error {
			all := server.BatchResults(ctx, args[0], client.Status(status))
			return printLines(os.Stdout, all, func(client.BatchResult) bool { return true })
		})
	results.Flags().StringVar(&status, "status", "", "only the items with this status, such as failed")
	return withSubcommands(command, results,
		onBatch("show", "Show a batch", (*client.Client).Batch),
		onBatch("retry", "Try a batch's failed items again", (*client.Client).RetryBatch),
		onBatch("cancel", "Cancel the items that have not ended", (*client.Client).CancelBatch),
		onBatch("delete", "Delete a batch that has ended; its sessions stay", (*client.Client).DeleteBatch))
}
