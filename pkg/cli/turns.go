package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var (
	turnTable = table[client.Turn]{
		"SESSION\tTURN\tSTATUS\tCOST\tSENT\tERROR",
		"There is no such turn.",
		func(t client.Turn) []string {
			return []string{
				t.SessionID,
				t.ID,
				string(t.Status),
				cost(t.Usage),
				formatTime(t.CreatedAt),
				cmp.Or(t.Error, t.LastError, &client.Failure{}).Code,
			}
		},
	}
	scheduledTable = table[client.Turn]{
		"SESSION\tTURN\tSTATUS\tSENT\tRUNS",
		"No turn waits for its time.",
		func(t client.Turn) []string {
			return []string{t.SessionID, t.ID, string(t.Status), formatTime(t.CreatedAt), formatOptionalTime(t.RunAt)}
		},
	}
)

func tableOfTurns(status client.Status) table[client.Turn] {
	if status == client.Scheduled {
		return scheduledTable
	}
	return turnTable
}

func turnsCommand() *cobra.Command {
	var r remote
	var status string
	var limit *uint
	command := r.command(
		"turns",
		"List turns by status, across sessions",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return tableOfTurns(client.Status(status)).list(r.json, server.Turns(ctx, client.Status(status)), int(*limit))
		},
	)
	r.addFlags(command)
	command.Flags().StringVar(
		&status,
		"status",
		"",
		"scheduled, queued, running, waiting, completed, failed or cancelled (default: queued, running or waiting)",
	)
	limit = limitFlag(command)
	onTurn := func(act func(*client.Client, context.Context, string, string) (client.Turn, error)) action {
		return func(ctx context.Context, server *client.Client, args []string) error {
			turn, err := act(server, ctx, args[0], args[1])
			return tableOfTurns(turn.Status).one(r.json, turn, err)
		}
	}
	return withSubcommands(command,
		r.sessionCommand("show SESSION TURN", "Show a turn", 2, onTurn((*client.Client).Turn)),
		r.sessionCommand("requests SESSION TURN", "Print what the model was sent at each step, as JSON", 2, printRequests),
		r.sessionCommand("cancel SESSION TURN", "Cancel a turn", 2, onTurn((*client.Client).Cancel)),
		r.sessionCommand("wake SESSION TURN", "Have a turn that seems stuck tried now", 2, onTurn((*client.Client).Wake)))
}

// printRequests prints the server's own JSON, which has more than the client's types.
func printRequests(ctx context.Context, server *client.Client, args []string) error {
	var all struct {
		Agent    json.RawMessage   `json:"agent"`
		Requests []json.RawMessage `json:"data"`
	}
	all.Requests = []json.RawMessage{}
	path := fmt.Sprintf("/v1/sessions/%s/turns/%s/requests?cursor=", url.PathEscape(args[0]), url.PathEscape(args[1]))
	for cursor := "0"; cursor != ""; {
		var page struct {
			Agent json.RawMessage
			Data  []json.RawMessage
			Next  string `json:"next_cursor"`
		}
		if err := server.Do(ctx, http.MethodGet, path+url.QueryEscape(cursor), nil, &page); err != nil {
			return err
		}
		all.Agent = page.Agent
		all.Requests = append(all.Requests, page.Data...)
		cursor = page.Next
	}
	return printJSON(all)
}
