// Package children links the drivers whose providers are child processes.
package children

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/acp"
	"github.com/turnbook/turnbook/pkg/internal/provider/copilot"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Options configures the child processes.
type Options struct {
	Secrets *secret.Resolver
	// Owner tells this deployment's scratch directories from those of others on the machine.
	Owner string
	// KeepIdle lets an ACP agent live between turns, where a session's next turn comes to the same process.
	KeepIdle bool
}

// Children holds the child processes that this process has started.
type Children struct {
	options  Options
	runtimes *copilot.Runtimes
	*acp.Pool
}

// New clears old scratch directories. It starts no child until a turn needs one.
func New(options Options) *Children {
	scratch := child.NewScratch(options.Owner)
	return &Children{options, copilot.NewRuntimes(scratch), acp.NewPool(scratch, options.KeepIdle)}
}

// Connect picks drivers by the provider's kind.
func (c *Children) Connect(ctx context.Context, declared config.Provider) (provider.Driver, error) {
	program, err := provider.FindProgram(ctx, c.options.Secrets, declared)
	switch {
	case err != nil:
		return nil, err
	case declared.Kind == config.Copilot:
		return copilot.New(ctx, c.options.Secrets, c.runtimes, program)
	default:
		return acp.Driver{Program: program, Pool: c.Pool}, nil
	}
}

// Close ends every child, once no worker is running.
func (c *Children) Close() {
	c.Pool.Close()
	c.runtimes.Close()
}
