// Package cli is the turnbook command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/tool"
)

// Exit codes, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitWaiting     = 3
	exitRefused     = 4
	exitUnavailable = 5
	exitInterrupted = 130
)

// exitError is an error with an exit code of its own.
type exitError struct {
	error
	code int
}

// Main runs the command that the process's arguments name, and returns its exit code. The extensions are a program's
// own tools and redactor, for the servers that the command starts.
func Main(extensions ...tool.Extension) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	parsed := false
	root := &cobra.Command{
		Use: "turnbook", Short: "Run AI-agent turns durably", Version: version(), SilenceUsage: true, SilenceErrors: true,
		PersistentPreRun: func(*cobra.Command, []string) { parsed = true },
	}
	addGroup(root, "Start here:", demoCommand(), initCommand(), serveCommand(extensions))
	addGroup(root, "Talk with an agent:", runCommand(extensions), chatCommand(extensions), batchCommand(extensions),
		acpCommand(extensions))
	addGroup(root, "Look after the deployment at TURNBOOK_URL, with the key in "+keyVariable+":",
		sessionsCommand(), turnsCommand(), eventsCommand(), approvalsCommand(), usageCommand(), limitsCommand(),
		batchesCommand(), schedulesCommand(), keysCommand(), usersCommand(), backupCommand(), doctorCommand())
	addGroup(root, "Work on a config:", validateCommand(), schemaCommand(), agentsCommand(), toolsCommand(),
		testCommand(extensions), replayCommand(extensions))
	root.InitDefaultCompletionCmd()
	for _, group := range root.Commands() {
		// Cobra answers a mistyped subcommand with help, and success.
		if !group.Runnable() {
			group.Args = cobra.NoArgs
			group.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, printable(err.Error()))
	}
	exit, hasExitCode := errors.AsType[exitError](err)
	refused, fromServer := errors.AsType[*client.Error](err)
	switch {
	case hasExitCode:
		return exit.code
	case !parsed:
		fmt.Fprintf(os.Stderr, "Usage: %s\nSee %s --help.\n", command.UseLine(), command.CommandPath())
		return exitUsage
	case ctx.Err() != nil:
		return exitInterrupted
	case fromServer && (refused.Status == http.StatusUnauthorized || refused.Status == http.StatusForbidden):
		return exitRefused
	case fromServer && refused.Status >= http.StatusInternalServerError, errors.Is(err, client.ErrUnreachable):
		return exitUnavailable
	default:
		return exitFailed
	}
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

// release is set by make, to the tag or the commit. Without it, the version is the one that Go has recorded.
var release string

func version() string {
	if info, built := debug.ReadBuildInfo(); built && release == "" {
		return info.Main.Version
	}
	return release
}
