package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var checkTable = table[client.Check]{
	heading: "STATUS\tCHECK\tDETAIL",
	row:     func(c client.Check) []string { return []string{c.Status, c.Name, c.Detail} },
}

func doctorCommand() *cobra.Command {
	var r remote
	diagnose := func(ctx context.Context, server *client.Client, _ []string) (err error) {
		checks := server.Checkup(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case r.json:
			err = printJSON(checks)
		default:
			err = checkTable.print(checks...)
		}
		if err == nil && slices.ContainsFunc(checks, func(c client.Check) bool { return c.Status == "failed" }) {
			return errors.New("a check failed; its detail names the remedy")
		}
		return err
	}
	command := r.command("doctor", "Check the key, streaming, workers, secrets and providers", cobra.NoArgs, diagnose)
	r.addFlags(command)
	return command
}
