// Package worker holds what the workers in its subpackages share.
package worker

import (
	"cmp"
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/bill"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
)

// Parts are what a runtime is wired from.
type Parts struct {
	Config   *config.Config
	Ledger   *ledger.Ledger
	Wakes    queue.Sender
	Secrets  *secret.Resolver
	Compiled gotool.Compiled
	// ToolBuild names the build of the tool function, where that is another program than this one.
	ToolBuild string
}

// Runtime is the same on AWS and on one machine; only what stands behind its ports differs.
type Runtime struct {
	Config     *config.Config
	Engine     *engine.Engine
	Agents     *agents.Directory
	Catalogues *catalogue.Index
	Spending   *bill.Spending
	Secrets    *secret.Resolver
	Compiled   gotool.Compiled
	Redact     redact.Filter
}

// NewRuntime wires a runtime.
func NewRuntime(p Parts) Runtime {
	e := engine.New(p.Ledger, p.Wakes, engine.Timing{Lease: p.Config.Runtime.Lease, ReconcileEvery: p.Config.Runtime.ReconcileEvery})
	ownBuild, _ := session.ContentHash(p.Compiled.Listings())
	return Runtime{
		Config: p.Config, Engine: e, Agents: agents.New(p.Ledger, p.Config), Catalogues: catalogue.New(e, p.Config, cmp.Or(p.ToolBuild, ownBuild)),
		Spending: bill.NewSpending(p.Ledger), Secrets: p.Secrets, Compiled: p.Compiled, Redact: redact.Filter{Redaction: p.Config.Redact, Redactor: p.Compiled.Redactor},
	}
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
