package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/tool"
)

// localUsageTimeout is how long a local server stays up for late usage. A deployment reads it in the background.
const localUsageTimeout = 15 * time.Second

type runFlags struct {
	serverFlags
	yes       bool
	sessionID string
	user      string
	context   string
	attached  []string
}

func runCommand(extensions []tool.Extension) *cobra.Command {
	flags := runFlags{serverFlags: serverFlags{extensions: extensions}}
	command := &cobra.Command{
		Use:   "run [AGENT] PROMPT",
		Short: "Run one turn and stream its answer",
		Args:  cobra.RangeArgs(1, 2),
		Long: "Run one turn on the deployment at TURNBOOK_URL, with the key in " + keyVariable +
			", or with --local in this process.\n" +
			"AGENT can be left out if there is only one.\n\n" +
			"The agent's text goes to standard output, and progress to standard error. The exit code is 0 if the turn\n" +
			"completed, 1 if not, and 3 if it waits for an approval that there is no terminal to ask for.",
		RunE: func(command *cobra.Command, args []string) error {
			return flags.withServer(
				command,
				func(server *client.Client) error { return flags.run(command.Context(), server, args) },
			)
		},
	}
	flags.addFlags(command, "", " (default: keep nothing)")
	set := command.Flags()
	set.StringVar(&flags.sessionID, "session", "", "the session to continue or open (default: a new one)")
	set.StringVar(&flags.user, "user", "", userUsage)
	set.StringVar(&flags.context, "context", "", "text for the model that is not the user's, such as the date")
	set.StringArrayVar(&flags.attached, "attach", nil, "a text file, an image or a PDF to send; may be repeated")
	set.BoolVar(&flags.json, "json", false, "print the turn as JSON, in place of the agent's text")
	set.BoolVarP(&flags.yes, "yes", "y", false, yesUsage)
	return command
}

func (f *runFlags) run(ctx context.Context, server *client.Client, args []string) (err error) {
	agent := args[0]
	prompt := args[len(args)-1]
	if len(args) == 1 {
		agent, err = soleAgent(ctx, server)
		if err != nil {
			return err
		}
		if agent == prompt {
			return usageError("%q is the agent; add a prompt after it", agent)
		}
	}
	run := turnRun{
		client: server, sessionID: cmp.Or(f.sessionID, "run-"+strings.ToLower(rand.Text()[:12])),
		user: f.user, view: newView(os.Stdout, os.Stderr), allowAll: f.yes, interactive: atTerminal(),
	}
	run.context = f.context
	run.files, err = readAttached(f.attached)
	if err != nil {
		return err
	}
	if f.local {
		// An ACP agent's turn ends with its server.
		run.usageTimeout = localUsageTimeout
		run.disposable = f.dataDir == "" || f.config.Agents[agent].Provider.Kind == config.ACP
	}
	if f.json {
		run.view.text = io.Discard
	}
	turn, err := run.run(ctx, agent, prompt)
	if f.json && err == nil {
		err = printJSON(turn)
	}
	return run.outcome(turn, err)
}

// outcome turns anything but a completed turn into the command's error.
func (r turnRun) outcome(turn client.Turn, err error) error {
	switch {
	case err != nil || turn.Status == client.Completed:
		return err
	case turn.Error != nil:
		return turn.Error
	case turn.Status == client.Cancelled:
		return errors.New("the turn was cancelled")
	case len(turn.Pending) == 0:
		return exitError{errors.New("the turn was answered elsewhere, and goes on"), exitWaiting}
	default:
		call := turn.Pending[0]
		remedy := "resolve %s %s OUTPUT"
		if call.Kind == "approval" {
			remedy = "allow %s %s"
		}
		remedy = fmt.Sprintf(remedy, turn.SessionID, call.ID)
		if r.client.Tenant != "" {
			remedy += " --tenant " + r.client.Tenant
		}
		remedy = "with a server, use turnbook approvals " + remedy
		if call.Approvers > 1 {
			remedy += fmt.Sprintf(", until %d different keys have allowed it", call.Approvers)
		}
		if call.Kind == "approval" && !r.interactive && call.Approvers <= 1 {
			remedy = "resume it with chat at a terminal, or " + remedy
		}
		return exitError{
			fmt.Errorf("the turn waits for the %s of %s, which cannot be given here; %s", call.Kind, call.Name, remedy),
			exitWaiting,
		}
	}
}

func readAttached(paths []string) (files []client.Part, _ error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, usageError("--attach: %v", err)
		}
		file := event.FilePart(filepath.Base(path), http.DetectContentType(data), "")
		files = append(files, client.Part{Type: file.Type, MediaType: file.MediaType, Name: file.Name, Data: data})
	}
	return files, nil
}
