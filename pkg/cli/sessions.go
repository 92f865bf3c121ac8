package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var (
	sessionTable = table[client.Session]{
		"ID\tAGENT\tUSER\tSTATUS\tCOST\tUPDATED\tTITLE",
		"There is no session yet; turnbook chat opens one.",
		func(s client.Session) []string {
			return []string{s.ID, s.Agent, s.User, string(s.Status), cost(s.Usage), formatTime(s.UpdatedAt), s.Title}
		},
	}
	deletedTable = table[client.DeletedSession]{
		heading: "ID\tDELETED\tPURGED",
		row: func(s client.DeletedSession) []string {
			return []string{s.ID, formatTime(s.DeletedAt), fmt.Sprint(s.Purged)}
		},
	}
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
	childTable = table[client.ChildSession]{
		"ID\tAGENT\tSTATUS\tCOST\tCALL",
		"This session has called no other agent.",
		func(c client.ChildSession) []string {
			return []string{c.SessionID, c.Agent, string(c.Status), cost(c.Usage), c.CallID}
		},
	}
)

func tableOfTurns(status client.Status) table[client.Turn] {
	if status == client.Scheduled {
		return scheduledTable
	}
	return turnTable
}

func limitFlag(command *cobra.Command) *uint {
	return command.Flags().Uint("limit", 50, "how many to list; 0 is all")
}

// withSubcommands adds subcommands to a command that lists things, and one more, list, that does the same as the
// parent.
func withSubcommands(parent *cobra.Command, others ...*cobra.Command) *cobra.Command {
	list := &cobra.Command{Use: "list", Short: parent.Short, Args: cobra.NoArgs, RunE: parent.RunE}
	list.Flags().AddFlagSet(parent.Flags())
	parent.AddCommand(append(others, list)...)
	return parent
}

func sessionsCommand() *cobra.Command {
	var r remote
	var user string
	var limit *uint
	command := r.command(
		"sessions",
		"List sessions, newest first",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return sessionTable.list(r.json, server.Sessions(ctx, user), int(*limit))
		},
	)
	r.addFlags(command)
	command.Flags().StringVar(&user, "user", "", "only this end user's")
	limit = limitFlag(command)
	return withSubcommands(
		command,
		r.sessionCommand(
			"show SESSION",
			"Show a session",
			1,
			func(ctx context.Context, server *client.Client, args []string) error {
				session, err := server.Session(ctx, args[0])
				return sessionTable.one(r.json, session, err)
			},
		),
		r.sessionCommand(
			"children SESSION",
			"List the sessions of the agents that a session has called",
			1,
			func(ctx context.Context, server *client.Client, args []string) error {
				return childTable.list(r.json, server.Children(ctx, args[0]), 0)
			},
		),
		r.sessionCommand(
			"export SESSION",
			"Print a session's ledger as JSON Lines",
			1,
			func(ctx context.Context, server *client.Client, args []string) error {
				return server.Export(ctx, args[0], os.Stdout)
			},
		),
		r.sessionCommand(
			"delete SESSION",
			"Cancel a session's turns and purge its content",
			1,
			func(ctx context.Context, server *client.Client, args []string) error {
				deleted, err := server.DeleteSession(ctx, args[0])
				return deletedTable.one(r.json, deleted, err)
			},
		),
	)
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
		r.sessionCommand("cancel SESSION TURN", "Cancel a turn", 2, onTurn((*client.Client).Cancel)),
		r.sessionCommand("wake SESSION TURN", "Have a turn that seems stuck tried now", 2, onTurn((*client.Client).Wake)))
}
