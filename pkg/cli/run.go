package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/tool"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/client"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// localUsagePatience is how long a local server stays up for late usage. A deployment settles it by itself.
const localUsagePatience = 15 * time.Second

type runFlags struct {
	disposable                             bool
	local, json, yes                       bool
	configFile, dataDir, sessionID, tenant string
	extensions                             []tool.Extension
}

func runCommand(extensions []tool.Extension) *cobra.Command {
	flags := runFlags{extensions: extensions}
	command := &cobra.Command{
		Use: "run AGENT PROMPT", Short: "Run one turn and stream its answer", Args: cobra.ExactArgs(2),
		Long: "Run one turn on the deployment at TURNBOOK_URL, with the key in " + keyVariable + ", or with --local in this process.\n\n" +
			"The agent's text goes to standard output, and progress to standard error. The exit code is 0 if the turn\n" +
			"completed, 1 if not, and 3 if it waits for an approval that there is no terminal to ask for.",
		RunE: func(command *cobra.Command, args []string) error {
			return flags.run(command.Context(), args[0], args[1])
		},
	}
	set := command.Flags()
	set.BoolVar(&flags.local, "local", false, "run in this process, with no server")
	set.StringVar(&flags.configFile, "config", "", "with --local: "+configHelp)
	set.StringVar(&flags.dataDir, "data", "", "with --local: the directory that holds the sessions (default: keep nothing)")
	set.StringVar(&flags.sessionID, "session", "", "the session to continue or open (default: a new one)")
	set.StringVar(&flags.tenant, "tenant", "", "the tenant to act for")
	set.BoolVar(&flags.json, "json", false, "print the turn as JSON, in place of the agent's text")
	set.BoolVarP(&flags.yes, "yes", "y", false, "allow every call that needs approval")
	return command
}

func (f runFlags) run(ctx context.Context, agent, prompt string) error {
	if f.local {
		options, stop, err := loadOptions(ctx, f.configFile, f.extensions)
		if err != nil {
			return err
		}
		defer stop()
		// An ACP agent's turn ends with its server.
		f.disposable = f.dataDir == "" || options.Config.Agents[agent].Provider.Kind == config.ACP
		return withLocalServer(ctx, options, f.dataDir, func(server *client.Client) error { return f.runOn(ctx, server, agent, prompt) })
	}
	server := &client.Client{
		BaseURL: cmp.Or(strings.TrimSpace(os.Getenv("TURNBOOK_URL")), "http://"+defaultAddress), Key: keyFromEnv(), Transport: http.DefaultTransport,
	}
	switch address, err := url.Parse(server.BaseURL); {
	case f.configFile != "" || f.dataDir != "":
		return exitError{errors.New("a server has its own config and data; add --local to use --config or --data"), exitUsage}
	case err != nil || address.Scheme != "http" && address.Scheme != "https":
		return exitError{errors.New("TURNBOOK_URL is not a URL; write it in full, such as http://" + defaultAddress), exitUsage}
	case server.Key == "":
		return exitError{errors.New(keyVariable + " is not set; export the server's key, or add --local to run without a server"), exitUsage}
	}
	return f.runOn(ctx, server, agent, prompt)
}

func (f runFlags) runOn(ctx context.Context, server *client.Client, agent, prompt string) error {
	server.Tenant = f.tenant
	run := turnRun{
		client: server, sessionID: cmp.Or(f.sessionID, "run-"+strings.ToLower(rand.Text()[:12])),
		view: newView(os.Stdout, os.Stderr), allowAll: f.yes, interactive: atTerminal(),
	}
	if f.local {
		run.usagePatience, run.disposable = localUsagePatience, f.disposable
	}
	if f.json {
		run.view.text = io.Discard
	}
	turn, err := run.run(ctx, agent, prompt)
	if f.json && err == nil {
		err = printJSON(turn)
	}
	return outcome(turn, err)
}

// outcome turns anything but a completed turn into the command's error.
func outcome(turn api.Turn, err error) error {
	switch {
	case err != nil || turn.Status == session.Completed:
		return err
	case turn.Error != nil:
		return fmt.Errorf("the turn failed (%s): %s", turn.Error.Code, turn.Error.Message)
	case turn.Status == session.Cancelled:
		return errors.New("the turn was cancelled")
	case len(turn.Pending) == 0:
		return exitError{errors.New("the turn was answered elsewhere, and goes on"), exitWaiting}
	default:
		call, route := turn.Pending[0], "result"
		if call.Kind == "approval" {
			route = call.Kind
		}
		return exitError{fmt.Errorf("the turn waits for the %s of %s, which cannot be given here; send it with POST %s",
			call.Kind, call.Name, client.SessionPath(turn.SessionID, "calls", call.CallID, route)), exitWaiting}
	}
}
