// Package worker holds what the workers in its subpackages share.
package worker

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/backfill"
	"github.com/turnbook/turnbook/pkg/internal/batch"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/erasure"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/pace"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Parts are what differs between AWS, the embedded server and the tests.
type Parts struct {
	Config   *config.Config
	DB       *db.DB
	Wakes    queue.Sender
	Secrets  *secret.Resolver
	Compiled gotool.Compiled
	Network  Network
	// ToolBuild names the build of the tool function, where that is another program than this one.
	ToolBuild string
	// NoChildWorker means that wake-ups for the child worker go to the stream worker, which ends their turns.
	NoChildWorker bool
	// Draining, if set, is closed when the process is to stop.
	Draining <-chan struct{}
	Memory   admit.Memory
	// MaxHistoryBytes, if set, is how much conversation a function's memory holds. Its stream worker leaves the sessions
	// that do not fit to other invocations, and compacts a conversation that is too large by itself.
	MaxHistoryBytes int64
	// IsOnlyProcess means that no other process writes to the store.
	IsOnlyProcess bool
}

// Network carries the workers' requests to the outside.
type Network struct {
	Providers, Tools, Targets http.RoundTripper
	Account                   awsaccount.Account
}

// Runtime is what every worker, and the API, is built from.
type Runtime struct {
	Parts
	Engine     *engine.Engine
	Agents     *agents.Directory
	Catalogues *catalogue.Index
	Turns      *turns.Service
	Batches    batch.Service
	Erasures   erasure.Service
	Backfill   *backfill.Backfill
	Pacer      *pace.Pacer
	Redact     redact.Filter
}

// NewRuntime builds what is the same everywhere.
func NewRuntime(p Parts) Runtime {
	for _, transport := range []*http.RoundTripper{&p.Network.Providers, &p.Network.Tools, &p.Network.Targets} {
		*transport = telemetry.Tap(p.Config.Telemetry.Wire, *transport)
	}
	timing := engine.Timing{Lease: p.Config.Runtime.Lease, ReconcileEvery: p.Config.Runtime.ReconcileEvery}
	// On DynamoDB each batch of text is paid for, and a reader looks for it only this often.
	timing.DeltaInterval = stackspec.PollEvery
	if p.IsOnlyProcess {
		timing.DeltaInterval = 100 * time.Millisecond
		timing.BeatGrid = 50 * time.Millisecond
	}
	if p.MaxHistoryBytes > 0 {
		p.Memory.Turns = admit.NewInvocationPool(admit.Copies * p.MaxHistoryBytes)
	}
	ownBuild, _ := ids.HashJSON(p.Compiled.Listings())
	r := Runtime{
		Parts:  p,
		Engine: engine.New(p.DB, p.Wakes, timing),
		Agents: agents.New(p.DB, p.Config),
		Redact: redact.Filter{Redaction: p.Config.Redact, Redactor: p.Compiled.Redactor},
	}
	if p.MaxHistoryBytes > 0 {
		r.Engine.Ledger.LimitCache(int(p.MaxHistoryBytes / 4))
	}
	r.Engine.Budgets = p.Config.MonthBudgets
	r.Engine.Ledger.ReadsAhead = !p.IsOnlyProcess
	r.Engine.Spending.SeesEveryCommit = p.IsOnlyProcess
	r.Catalogues = catalogue.New(r.Engine, p.Config, cmp.Or(p.ToolBuild, ownBuild))
	r.Turns = &turns.Service{Config: p.Config, Engine: r.Engine, Agents: r.Agents, Redact: r.Redact}
	r.Pacer = &pace.Pacer{DB: p.DB, Config: p.Config}
	r.Batches = batch.Service{Service: r.Turns, Pacer: r.Pacer}
	r.Erasures = erasure.Service{Engine: r.Engine, Batches: r.Batches, IsOnlyProcess: p.IsOnlyProcess}
	r.Backfill = &backfill.Backfill{Engine: r.Engine, IsOnlyProcess: p.IsOnlyProcess}
	return r
}

// IsDraining reports whether the process has been told to stop.
func (p Parts) IsDraining() bool {
	select {
	case <-p.Draining:
		return true
	default:
		return false
	}
}

// WindDown returns a context that ends before ctx's deadline, with a cause, so that there is still time to commit. It
// ends early by margin, or by a quarter of the time left if that is less.
func WindDown(ctx context.Context, margin time.Duration, cause error) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline.Add(-min(margin, time.Until(deadline)/4)), cause)
}
