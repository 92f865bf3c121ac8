// Package worker holds what the workers in its subpackages share.
package worker

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Runtime is the same on AWS and on one machine; only what stands behind its ports differs.
type Runtime struct {
	Config  *config.Config
	Engine  *engine.Engine
	Agents  *agents.Directory
	Secrets *secret.Resolver
}

// NewRuntime wires a runtime.
func NewRuntime(current *config.Config, records *ledger.Ledger, wakes queue.Sender, secrets *secret.Resolver) Runtime {
	timing := engine.Timing{Lease: current.Runtime.Lease, ReconcileEvery: current.Runtime.ReconcileEvery}
	return Runtime{Config: current, Engine: engine.New(records, wakes, timing), Agents: agents.New(records, current), Secrets: secrets}
}

// WindDown returns a context that ends, with a cause, while there is still time before ctx's deadline to commit and leave.
// That is by margin, or by a quarter of the time left if that is less.
func WindDown(ctx context.Context, margin time.Duration, cause error) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline.Add(-min(margin, time.Until(deadline)/4)), cause)
}
