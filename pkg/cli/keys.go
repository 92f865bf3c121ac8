package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

var keyTable = table[client.Key]{
	"ID\tTENANT\tNAME\tSCOPES\tSTATUS\tEXPIRES",
	"This tenant has no key; turnbook keys create makes one.",
	func(k client.Key) []string {
		expires := "never"
		if k.ExpiresAt != nil {
			expires = formatTime(*k.ExpiresAt)
		}
		return []string{k.ID, k.Tenant, k.Name, strings.Join(k.Scopes, ","), k.Status, expires}
	},
}

func keysCommand() *cobra.Command {
	var r remote
	command := r.command(
		"keys",
		"List a tenant's keys",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			return keyTable.list(r.json, server.Keys(ctx), 0)
		},
	)
	r.addFlags(command)

	var request client.KeyRequest
	var lifetime string
	create := r.command(
		"create",
		"Make a key, and print its secret",
		cobra.NoArgs,
		func(ctx context.Context, server *client.Client, _ []string) error {
			if len(request.Scopes) == 0 {
				return usageError("say what the key may do, as in --scopes read,turns")
			}
			for i, scope := range request.Scopes {
				request.Scopes[i] = strings.TrimSpace(scope)
			}
			if lifetime != "" {
				duration, err := config.ParseDuration(lifetime)
				if err != nil {
					return usageError("--expires-in: write a number with a unit, such as 12h or 90d")
				}
				request.ExpiresAt = time.Now().Add(duration)
			}
			key, err := server.CreateKey(ctx, request)
			if err != nil || r.json {
				return keyTable.one(r.json, key, err)
			}
			fmt.Fprintf(os.Stderr, "Key %s, for the tenant %s, is shown only this once:\n", key.ID, key.Tenant)
			_, err = fmt.Println(key.Secret)
			return err
		},
	)
	create.Flags().StringSliceVar(
		&request.Scopes,
		"scopes",
		nil,
		"any of read, turns, approve, results, usage, admin and delegate",
	)
	create.Flags().StringVar(&request.Name, "name", "", "what it is for")
	create.Flags().StringVar(
		&lifetime,
		"expires-in",
		"",
		"how long it lasts, such as 90d (default: as long as your own key)",
	)
	return withSubcommands(
		command,
		create,
		r.command(
			"revoke KEY_ID",
			"End a key and its session tokens",
			cobra.ExactArgs(1),
			func(ctx context.Context, server *client.Client, args []string) error {
				key, err := server.RevokeKey(ctx, args[0])
				return keyTable.one(r.json, key, err)
			},
		),
	)
}
