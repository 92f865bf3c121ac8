package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

const actor = "the command line"

var (
	approvalTable = table[client.Approval]{
		"SESSION\tCALL\tNEEDS\tTOOL\tEXPIRES\tARGUMENTS",
		"Nothing waits for a person.",
		func(a client.Approval) []string {
			return []string{a.SessionID, a.ID, a.Kind + conditions(a.Call), a.Name, formatTime(a.ExpiresAt), string(a.Arguments)}
		},
	}
	answerTable = table[client.ApprovalResolved]{heading: "CALL\tDECISION", row: func(a client.ApprovalResolved) []string {
		if a.VotesNeeded > 0 {
			return []string{a.CallID, fmt.Sprintf("waits for %d more, with another key", a.VotesNeeded)}
		}
		return []string{a.CallID, string(a.Decision)}
	}}
	resultTable = table[client.ToolFinished]{
		heading: "CALL\tOUTCOME",
		row:     func(f client.ToolFinished) []string { return []string{f.CallID, f.Outcome} },
	}
)

func approvalsCommand() *cobra.Command {
	var r remote
	var limit *uint
	command := r.command(
		"approvals",
		"List what waits for a person, longest wait first",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return approvalTable.list(r.json, server.Approvals(ctx), int(*limit))
		},
	)
	r.addFlags(command)
	limit = limitFlag(command)

	deciding := func(decision client.Decision, short string) *cobra.Command {
		answer := client.Answer{Decision: decision}
		var arguments string
		decide := r.sessionCommand(
			string(decision)+" SESSION CALL",
			short,
			2,
			func(ctx context.Context, server *client.Client, args []string) error {
				if arguments != "" {
					answer.Arguments = json.RawMessage(arguments)
				}
				if arguments != "" && !json.Valid([]byte(arguments)) {
					return usageError(`--arguments: write a JSON object in single quotes, such as '{"amount":20}'`)
				}
				resolved, err := server.Answer(ctx, args[0], args[1], answer)
				return answerTable.one(r.json, resolved, err)
			},
		)
		decide.Flags().StringVar(&answer.Reason, "reason", "", "why; the model is told the reason for a denial")
		decide.Flags().StringVar(&answer.Actor, "actor", actor, "who decided, for the ledger")
		decide.Flags().BoolVar(
			&answer.Remember,
			"remember",
			false,
			"give the same answer to this tool's other calls in the session",
		)
		if decision == client.Allow {
			const usage = "all of the call's arguments, as JSON; any change is an edit, and after one they are required"
			decide.Flags().StringVar(&arguments, "arguments", "", usage)
		}
		return decide
	}
	var result client.Result
	resolve := r.sessionCommand(
		"resolve SESSION CALL OUTPUT",
		"Say how a call ended, or give a client tool's result",
		3,
		func(ctx context.Context, server *client.Client, args []string) error {
			result.Output = args[2]
			finished, err := server.PostResult(ctx, args[0], args[1], result)
			return resultTable.one(r.json, finished, err)
		},
	)
	resolve.Flags().BoolVar(&result.IsError, "error", false, "the call failed")
	resolve.Flags().StringVar(&result.Actor, "actor", actor, "who says so, for the ledger")
	return withSubcommands(
		command,
		deciding(client.Allow, "Let a call run"),
		deciding(client.Deny, "Keep a call from running"),
		resolve,
	)
}
