package cli

import (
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
	childTable = table[client.ChildSession]{
		"ID\tAGENT\tSTATUS\tCOST\tCALL",
		"This session has called no other agent.",
		func(c client.ChildSession) []string {
			return []string{c.SessionID, c.Agent, string(c.Status), cost(c.Usage), c.CallID}
		},
	}
)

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
	var flags filterFlags
	var limit *uint
	command := r.command(
		"sessions",
		"List sessions, newest first",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			filter, err := flags.filter()
			if err != nil {
				return err
			}
			return sessionTable.list(r.json, server.FindSessions(ctx, filter), int(*limit))
		},
	)
	r.addFlags(command)
	flags.addFlags(command)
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
		updateCommand(&r),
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

func updateCommand(r *remote) *cobra.Command {
	var title string
	var set, unset []string
	var command *cobra.Command
	command = r.sessionCommand("update SESSION", "Change a session's title or metadata", 1,
		func(ctx context.Context, server *client.Client, args []string) error {
			pairs, err := metadataPairs(set)
			if err != nil {
				return err
			}
			patch := client.SessionPatch{Metadata: map[string]any{}}
			for key, value := range pairs {
				patch.Metadata[key] = value
			}
			for _, key := range unset {
				patch.Metadata[key] = nil
			}
			if command.Flags().Changed("title") {
				patch.Title = &title
			}
			session, err := server.UpdateSession(ctx, args[0], patch)
			return sessionTable.one(r.json, session, err)
		})
	command.Flags().StringVar(&title, "title", "", "the new title")
	command.Flags().StringArrayVar(&set, "metadata", nil, "a KEY=VALUE to set, as text; may be repeated")
	command.Flags().StringArrayVar(&unset, "unset", nil, "a key of the metadata to remove; may be repeated")
	command.MarkFlagsOneRequired("title", "metadata", "unset")
	return command
}
