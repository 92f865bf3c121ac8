// Package cli is the turnbook command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/turnbook/turnbook/pkg/tool"

	"github.com/spf13/cobra"
)

// Exit codes, besides 0.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitWaiting     = 3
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
		Use: "turnbook", Short: "Run AI-agent turns durably", SilenceUsage: true, SilenceErrors: true,
		PersistentPreRun: func(*cobra.Command, []string) { parsed = true },
	}
	root.AddCommand(serveCommand(extensions), demoCommand(), runCommand(extensions), validateCommand(), agentsCommand())
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, printable(err.Error()))
	exit, hasCode := errors.AsType[exitError](err)
	switch {
	case hasCode:
		return exit.code
	case !parsed:
		fmt.Fprintf(os.Stderr, "Usage: %s\nSee %s --help.\n", command.UseLine(), command.CommandPath())
		return exitUsage
	case ctx.Err() != nil:
		return exitInterrupted
	default:
		return exitFailed
	}
}
