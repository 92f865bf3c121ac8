package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/tool"
)

// recapEvents is how far back a resumed chat looks for its last exchange, and for a turn that is unfinished.
const recapEvents = 200

func chatCommand(extensions []tool.Extension) *cobra.Command {
	flags := serverFlags{extensions: extensions}
	run := turnRun{interactive: atTerminal(), quiet: true}
	command := &cobra.Command{
		Use: "chat [AGENT]", Short: "Talk with an agent, in a session that is kept", Args: cobra.MaximumNArgs(1),
		Long: "Talk with an agent. Each line is a turn, and approvals are asked for in place.\n" +
			"Ctrl-C cancels a turn. Ctrl-D or /exit leaves, and the next chat resumes the session.",
		RunE: func(command *cobra.Command, args []string) error {
			// In a chat, Ctrl-C cancels only the turn, so it must not stop the command or its local server.
			ctx, stop := signal.NotifyContext(context.WithoutCancel(command.Context()), syscall.SIGTERM)
			defer stop()
			command.SetContext(ctx)
			return flags.withServer(command, func(server *client.Client) error {
				run.client = server
				run.view = newView(os.Stdout, os.Stderr)
				return chat(ctx, run, append(args, "")[0])
			})
		},
	}
	flags.addFlags(command, defaultData, "")
	command.Flags().StringVar(&run.sessionID, "session", "main", "the session to continue or open")
	command.Flags().StringVar(&run.user, "user", "", userUsage)
	command.Flags().BoolVarP(&run.allowAll, "yes", "y", false, yesUsage)
	return command
}

func chat(ctx context.Context, run turnRun, agent string) error {
	session, err := run.client.Session(ctx, run.sessionID)
	switch {
	case hasCode(err, "session_not_found") && agent == "":
		agent, err = soleAgent(ctx, run.client)
	case hasCode(err, "session_not_found"):
		err = run.client.Do(ctx, http.MethodGet, "/v1/agents/"+url.PathEscape(agent), nil, nil)
	case err == nil && cmp.Or(agent, session.Agent) != session.Agent:
		err = usageError("session %s is with the agent %s; choose another with --session", session.ID, session.Agent)
	}
	agent = cmp.Or(agent, session.Agent)
	if err != nil {
		return err
	}
	run.view.status("session", "%s, with %s. Ctrl-D leaves.", run.sessionID, agent)
	err = interruptibly(ctx, run, func(ctx context.Context) (client.Turn, error) { return resume(ctx, run, session) })
	if err != nil {
		return err
	}
	for {
		typing, stop := signal.NotifyContext(ctx, os.Interrupt)
		run.view.ask("> ")
		line, err := readLine(typing)
		run.view.answered()
		stop()
		if errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) || line == "/exit" {
			fmt.Fprintln(os.Stderr)
			return nil
		}
		if run.interactive && len(line) >= maxTerminalLine {
			run.view.status("not sent", "a terminal cuts lines at 4 KiB; use turnbook run for long text")
		} else if err == nil && line != "" {
			err = interruptibly(ctx, run, func(ctx context.Context) (client.Turn, error) { return run.run(ctx, agent, line) })
		}
		if err != nil {
			return err
		}
	}
}

// interruptibly shows a turn, and cancels it on Ctrl-C. It returns an error, which ends the chat, only for a problem
// that would affect the next turn too.
func interruptibly(ctx context.Context, run turnRun, show func(context.Context) (client.Turn, error)) error {
	showing, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	turn, err := show(showing)
	if showing.Err() != nil && ctx.Err() == nil && turn.ID != "" {
		cancelling, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		run.view.status("turn", "cancelling; another Ctrl-C leaves")
		turn, err = run.client.Cancel(cancelling, turn.SessionID, turn.ID)
	}
	if err != nil || turn.ID == "" {
		return err
	}
	turnErr := run.outcome(turn, nil)
	// A script stops at a failed turn, because its next lines assume that this one succeeded.
	if !run.interactive && turn.Status != client.Cancelled {
		return turnErr
	}
	if turnErr != nil {
		run.view.status("turn", "%s", turnErr)
	}
	return nil
}

// resume shows the last exchange again, and follows its turn if that has not ended.
func resume(ctx context.Context, run turnRun, session client.Session) (turn client.Turn, _ error) {
	if session.ID == "" {
		return turn, nil
	}
	turnID := ""
	prompts := map[string]string{}
	for event, err := range run.client.Events(ctx, session.ID, max(0, session.LastSeq-recapEvents)) {
		if err != nil {
			return turn, err
		}
		if accepted, is := event.Payload().(client.TurnAccepted); is && len(accepted.Input) > 0 {
			prompts[event.TurnID] = accepted.Input[len(accepted.Input)-1].Text
		} else if event.Type == "turn.started" || turnID == "" {
			turnID = event.TurnID
		}
	}
	if turnID == "" {
		return turn, nil
	}
	turn, err := run.client.Turn(ctx, session.ID, turnID)
	if err != nil {
		return turn, err
	}
	run.view.status("you said", "%s", shortened(prompts[turnID]))
	if turn.Status.Ended() {
		run.view.status("it said", "%s", shortened(turn.Output))
		return client.Turn{}, nil
	}
	return run.show(ctx, turn)
}
