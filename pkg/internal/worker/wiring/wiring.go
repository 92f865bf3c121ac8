// Package wiring builds every worker in one process, for the embedded server and the scenario suite.
// Each Lambda function calls one of the same constructors. It does not import this package, which links every SDK.
package wiring

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/provider/children"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/internal/worker/deliver"
	"github.com/turnbook/turnbook/pkg/internal/worker/jobs"
	"github.com/turnbook/turnbook/pkg/internal/worker/stream"
	"github.com/turnbook/turnbook/pkg/internal/worker/toolrun"
)

// Workers is one of each worker.
type Workers struct {
	Handlers map[session.Worker]queue.Handler
	tools    toolrun.Worker
	children *children.Children
}

// New builds the workers. owner tells this deployment's scratch directories from those of others on the machine.
func New(runtime worker.Runtime, owner string) Workers {
	connect := drivers.Connector(runtime.Secrets, runtime.Network.Providers, runtime.Network.Account)
	w := Workers{
		tools:    toolrun.New(runtime),
		children: children.New(children.Options{Secrets: runtime.Secrets, Owner: owner, KeepIdle: true}),
	}
	w.Handlers = map[session.Worker]queue.Handler{
		session.StreamWorker: stream.New(runtime, connect).Handle,
		session.ChildWorker:  stream.NewForChildren(runtime, w.children).Handle,
		session.ToolWorker:   w.tools.Handle,
		session.NotifyWorker: deliver.New(runtime).Handle,
		session.JobWorker:    jobs.New(runtime, connect).Handle,
	}
	return w
}

// ListTools does the part of the tool worker's job that runs no tool.
func (w Workers) ListTools(ctx context.Context, source string) error {
	return w.tools.Discover(ctx, source)
}

// Close ends the child processes and the connections to MCP servers. No handler may be running.
func (w Workers) Close() {
	w.tools.Close()
	w.children.Close()
}
