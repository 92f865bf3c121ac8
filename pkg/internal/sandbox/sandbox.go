// Package sandbox plays turns through the real engine and the real gate, in a store of its own, and runs no tool.
//
// No worker here takes a tool call or a notification: those wake-ups are dropped. Session.Play takes the tool worker's
// place, and gets each result and each approval from its caller.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/provider/script"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/queue/memory"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/internal/worker/stream"
	"github.com/turnbook/turnbook/pkg/internal/worker/wiring"
	"github.com/turnbook/turnbook/pkg/tool"
)

const workerSlots = 256

// Options set a sandbox up.
type Options struct {
	Config     *config.Config
	Tenant     string
	Secrets    *secret.Resolver
	Network    worker.Network
	Extensions []tool.Extension
	// IsScripted puts a script in place of every model.
	IsScripted bool
	// MCPTools, if set, has each MCP server's tools. Otherwise the servers are asked for their lists.
	MCPTools map[string][]config.Listing
}

// Sandbox is an engine with a temporary store.
type Sandbox struct {
	options Options
	runtime worker.Runtime
	connect provider.Connect
	// scripts maps a session.Ref to the steps of its present turn.
	scripts sync.Map
	windows dedupeWindows
	close   func() error
}

// Open starts a sandbox.
func Open(ctx context.Context, options Options) (*Sandbox, error) {
	compiled, err := gotool.Collect(options.Config, options.Extensions...)
	if err := cmp.Or(err, compiled.Covers(options.Config)); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "turnbook-sandbox-")
	if err != nil {
		return nil, err
	}
	items, err := sqlite.Open(ctx, filepath.Join(dir, "sandbox.db"))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	visible := options.Config.ForSandbox(options.Tenant)
	if options.IsScripted {
		visible = visible.Scripted()
	}
	wakes := filteredQueue{memory.New()}
	s := &Sandbox{
		options: options,
		connect: drivers.Connector(options.Secrets, options.Network.Providers, options.Network.Account),
	}
	s.runtime = worker.NewRuntime(worker.Parts{
		Config: visible, DB: db.New(items, files.Dir(filepath.Join(dir, "blobs"))).WithCache(), Wakes: wakes,
		Secrets: options.Secrets, Compiled: compiled, Network: options.Network, IsOnlyProcess: true,
	})
	stop := s.startWorkers(ctx, wakes.Queue, dir)
	s.close = func() error {
		stop()
		return errors.Join(items.Close(), os.RemoveAll(dir))
	}
	return s, nil
}

// Close stops the sandbox, and deletes its store.
func (s *Sandbox) Close() error { return s.close() }

// filteredQueue keeps only the wake-ups that drive a turn or list tools.
type filteredQueue struct{ *memory.Queue }

func (q filteredQueue) Send(ctx context.Context, wakes ...session.Wake) error {
	return q.Queue.Send(ctx, slices.DeleteFunc(slices.Clone(wakes), func(wake session.Wake) bool {
		return wake.Worker == session.NotifyWorker || wake.Worker == session.ToolWorker && wake.Catalogue == ""
	})...)
}

func (s *Sandbox) startWorkers(ctx context.Context, wakes *memory.Queue, dir string) (stop func()) {
	workers := wiring.New(s.runtime, dir)
	handlers := map[session.Worker]queue.Handler{
		session.StreamWorker: stream.New(s.runtime, s.driver).Handle,
		session.ChildWorker:  workers.Handlers[session.ChildWorker],
		session.JobWorker:    workers.Handlers[session.JobWorker],
		session.ToolWorker: func(ctx context.Context, wake session.Wake) error {
			if s.options.MCPTools != nil && wake.Catalogue != s.runtime.Catalogues.GoSource {
				return s.listStubs(ctx, wake.Catalogue)
			}
			return workers.ListTools(ctx, wake.Catalogue)
		},
	}
	ctx, cancel := context.WithCancel(ctx)
	var lanes sync.WaitGroup
	for kind, handle := range handlers {
		slots := admit.NewPool(workerSlots, admit.Shares{Tenant: 1, Destination: 1})
		lanes.Go(func() { wakes.Consume(ctx, ctx, session.Lane{Worker: kind}, slots, handle) })
	}
	return func() {
		cancel()
		lanes.Wait()
		workers.Close()
	}
}

func (s *Sandbox) driver(ctx context.Context, declared config.Provider) (provider.Driver, error) {
	if declared.Kind != config.Script {
		return s.connect(ctx, declared)
	}
	return script.Driver{StepsOf: func(turn provider.Turn) []config.ScriptedStep {
		stored, _ := s.scripts.Load(turn.Session)
		steps, _ := stored.([]config.ScriptedStep)
		return steps
	}}, nil
}

func (s *Sandbox) listStubs(ctx context.Context, source string) error {
	return s.runtime.Catalogues.Discover(ctx, source, func(bool) (found catalogue.Found, _ error) {
		for name, server := range s.runtime.Config.MCPServers {
			if server.Source() == source {
				found.Tools = append(found.Tools, s.options.MCPTools[name]...)
			}
		}
		return found, nil
	})
}

// Agent returns an agent with all of its tools. It fails if an MCP server cannot list its own, since every call of
// theirs would then seem to be wrong.
func (s *Sandbox) Agent(ctx context.Context, name string) (config.Agent, error) {
	agent, err := s.runtime.Agents.Find(ctx, s.options.Tenant, name)
	if err != nil {
		return config.Agent{}, err
	}
	complete, err := s.runtime.Catalogues.Complete(ctx, *agent, true)
	for _, omitted := range complete.Omitted {
		if omitted.Tool == "" {
			err = errors.Join(err, errors.New("MCP server "+omitted.Server+" did not list its tools: "+omitted.Reason))
		}
	}
	return complete, err
}
