package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/tool"
)

// remote has the flags of a command that calls a deployment.
type remote struct {
	tenant string
	json   bool
}

func (r *remote) addFlags(command *cobra.Command) {
	command.PersistentFlags().StringVar(&r.tenant, "tenant", "", "with the operator key: the tenant to act for")
	command.PersistentFlags().BoolVar(&r.json, "json", false, "print JSON")
}

func (r *remote) connect() (*client.Client, error) {
	server, err := client.FromEnv()
	if err != nil {
		return nil, exitError{err, exitUsage}
	}
	server.Tenant = r.tenant
	return server, nil
}

// action is a command's work, given its arguments.
type action func(ctx context.Context, server *client.Client, args []string) error

func (r *remote) command(use, short string, args cobra.PositionalArgs, act action) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: args, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, args []string) error {
			server, err := r.connect()
			if err != nil {
				return err
			}
			return act(command.Context(), server, args)
		},
	}
}

// sessionCommand is a command whose first argument is a session.
func (r *remote) sessionCommand(use, short string, count int, act action) *cobra.Command {
	command := r.command(use, short, cobra.ExactArgs(count), act)
	command.ValidArgsFunction = completeFirstArg(
		r,
		func(ctx context.Context, server *client.Client) iter.Seq2[client.Session, error] {
			return server.Sessions(ctx, "")
		},
		func(session client.Session) string { return session.ID },
	)
	return command
}

// completeFirstArg completes a command's first argument with names from the deployment. It waits a second at most.
func completeFirstArg[T any](
	r *remote,
	list func(context.Context, *client.Client) iter.Seq2[T, error],
	name func(T) string,
) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), time.Second)
		defer cancel()
		if server, err := r.connect(); err == nil && len(args) == 0 {
			items, _, _ := collect(list(ctx, server), 100)
			for _, item := range items {
				names = append(names, name(item))
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// serverFlags has the flags of a command that either calls a deployment or, with --local, starts its own server.
type serverFlags struct {
	remote
	local               bool
	configFile, dataDir string
	extensions          []tool.Extension
	// config is set while a local server runs.
	config *config.Config
}

func (a *serverFlags) addFlags(command *cobra.Command, dataDir, dataHelp string) {
	set := command.Flags()
	set.StringVar(&a.tenant, "tenant", "", "with the operator key: the tenant to act for")
	set.BoolVar(&a.local, "local", false, "run in this process, with no server")
	set.StringVar(&a.configFile, "config", "", "with --local: "+configHelp)
	set.StringVar(&a.dataDir, "data", dataDir, "with --local: the directory that holds the sessions"+dataHelp)
	command.ValidArgsFunction = completeFirstArg(
		&a.remote,
		func(ctx context.Context, server *client.Client) iter.Seq2[client.Agent, error] {
			return server.Agents(ctx)
		},
		func(agent client.Agent) string { return agent.Name },
	)
}

func (a *serverFlags) withServer(command *cobra.Command, use func(*client.Client) error) error {
	if !a.local {
		if command.Flags().Changed("config") || command.Flags().Changed("data") {
			return usageError("a server has its own config and data; add --local to use --config or --data")
		}
		server, err := a.connect()
		if err != nil {
			return usageError("%w, or add --local to run without a server", err)
		}
		return use(server)
	}
	options, stop, err := loadOptions(command.Context(), a.configFile, a.extensions)
	if err != nil {
		return err
	}
	defer stop()
	return withLocalServer(command.Context(), options, a.dataDir, func(server *client.Client) error {
		server.Tenant = a.tenant
		a.config = options.Config
		return use(server)
	})
}

// soleAgent returns the deployment's only agent, for a command that names none. It fails unless there is exactly one.
func soleAgent(ctx context.Context, server *client.Client) (string, error) {
	agents, _, err := collect(server.Agents(ctx), 20)
	var names []string
	for _, agent := range agents {
		names = append(names, agent.Name)
	}
	if err != nil || len(names) != 1 {
		return "", cmp.Or(err, usageError("name an agent, one of: %s", strings.Join(names, ", ")))
	}
	return names[0], nil
}

func usageError(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), exitUsage}
}

func hasCode(err error, code string) bool {
	refused, fromServer := errors.AsType[*client.Error](err)
	return fromServer && refused.Code == code
}
