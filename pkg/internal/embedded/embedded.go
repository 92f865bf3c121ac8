// Package embedded runs the API and every worker in one process, on SQLite, files and in-memory wake-ups.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/notify"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider/children"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/queue/memory"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/internal/worker/chore"
	"github.com/turnbook/turnbook/pkg/internal/worker/deliver"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
	"github.com/turnbook/turnbook/pkg/internal/worker/stream"
	"github.com/turnbook/turnbook/pkg/internal/worker/toolrun"
	"github.com/turnbook/turnbook/pkg/tool"
)

// How many of each worker run at once. Further wake-ups wait their turn.
const (
	maxStreams  = 2048
	maxChildren = 32
	maxTools    = 512
	maxChores   = 32
	maxNotices  = 256
)

// shutdownGrace is how long running tools, model calls and requests get to finish. A tool cut off then is unknown.
const shutdownGrace = 20 * time.Second

// Options is what a server needs besides its data.
type Options struct {
	Config  *config.Config
	Secrets *secret.Resolver
	// Providers carries the requests to providers, and Tools those to tools and webhooks.
	Providers, Tools http.RoundTripper
	Account          outbound.Account
	Extensions       []tool.Extension
}

// Server is an open data directory with its workers.
type Server struct {
	options Options
	store   *sqlite.Store
	queue   *memory.Queue
	runtime worker.Runtime
	dataDir string
	lock    *flock.Flock
	// probing lets health checks that come together share one write.
	probing singleflight.Group
}

// Open opens a data directory, creating it if need be.
func Open(ctx context.Context, dataDir string, options Options) (*Server, error) {
	compiled, err := gotool.Collect(options.Config, options.Extensions...)
	if err := cmp.Or(err, compiled.Covers(options.Config)); err != nil {
		return nil, err
	}
	if dataDir, err = filepath.Abs(dataDir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	// The system drops the lock with its process, so a crash leaves none behind.
	lock := flock.New(filepath.Join(dataDir, "lock"))
	if held, err := lock.TryLock(); err != nil || !held {
		return nil, cmp.Or(err, fmt.Errorf("the data directory %s is in use by another Turnbook; stop that one, or choose another with --data", dataDir))
	}
	blobs := files.Dir(filepath.Join(dataDir, "blobs"))
	if err := blobs.DropPartial(); err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	items, err := sqlite.Open(ctx, filepath.Join(dataDir, "turnbook.db"))
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	wire := options.Config.Telemetry.Wire
	options.Providers, options.Tools = telemetry.Tap(wire, options.Providers), telemetry.Tap(wire, options.Tools)
	wakes := memory.New()
	records := ledger.New(items, blobs).Memoized()
	runtime := worker.NewRuntime(worker.Parts{Config: options.Config, Ledger: records, Wakes: wakes, Secrets: options.Secrets, Compiled: compiled})
	return &Server{options: options, store: items, queue: wakes, runtime: runtime, dataDir: dataDir, lock: lock}, nil
}

// Close closes the data directory.
func (s *Server) Close() error { return errors.Join(s.store.Close(), s.lock.Unlock()) }

// Serve works until ctx ends. It then lets running tools and model calls finish, and leaves the rest for the next start.
func (s *Server) Serve(ctx context.Context, listener net.Listener, operatorKey api.KeyHash) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	grace, endGrace := context.WithCancel(context.WithoutCancel(ctx))
	defer endGrace()

	var workers sync.WaitGroup
	s.startWorkers(ctx, grace, &workers)
	front := &api.Server{
		Runtime: s.runtime, Poll: time.Minute, MaxRun: time.Hour, Draining: ctx.Done(), CheckStorage: s.checkStorage,
		OperatorKey: func(context.Context) (api.KeyHash, error) { return operatorKey, nil },
	}
	server := &http.Server{
		Handler: front.Handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return grace },
	}
	workers.Go(func() {
		<-ctx.Done()
		time.AfterFunc(shutdownGrace, endGrace)
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
	})
	err := server.Serve(listener)
	stop()
	workers.Wait()
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (s *Server) startWorkers(ctx, grace context.Context, workers *sync.WaitGroup) {
	connect := drivers.Connector(s.options.Secrets, s.options.Providers)
	tools := toolrun.New(s.runtime, s.options.Tools, s.options.Account)
	notices := deliver.Worker{Runtime: s.runtime, Sender: notify.Sender{Secrets: s.options.Secrets, Transport: s.options.Tools, Account: s.options.Account}}
	running := children.New(children.Options{Secrets: s.options.Secrets, Owner: s.dataDir, KeepIdle: true})
	consume := func(lasts context.Context, worker session.Worker, limit int, handle queue.Handler, closers ...func()) {
		workers.Go(func() {
			var lanes sync.WaitGroup
			for batch, limit := range map[bool]int{false: limit, true: min(limit/2, s.options.Config.Runtime.BatchConcurrency)} {
				lanes.Go(func() { s.queue.Consume(ctx, lasts, session.Lane{Worker: worker, Batch: batch}, limit, handle) })
			}
			lanes.Wait()
			for _, end := range closers {
				end()
			}
		})
	}
	consume(grace, session.StreamWorker, maxStreams, (&stream.Worker{Runtime: s.runtime, Connect: connect, As: session.StreamWorker, Draining: ctx}).Handle)
	consume(grace, session.ChildWorker, maxChildren,
		(&stream.Worker{Runtime: s.runtime, Connect: running.Connect, As: session.ChildWorker, Unload: running.Unload, Draining: ctx}).Handle, running.Close)
	consume(grace, session.ToolWorker, maxTools, tools.Handle, tools.Close)
	consume(grace, session.NotifyWorker, maxNotices, notices.Handle)
	consume(ctx, session.UsageWorker, maxChores, chore.Worker{Runtime: s.runtime, Connect: connect}.Handle)
	workers.Go(func() { s.reconcile(ctx) })
}

func (s *Server) reconcile(ctx context.Context) {
	_, restoreErr := reconcile.Restore(ctx, s.runtime.Engine)
	for ; ctx.Err() == nil; _ = engine.Sleep(ctx, s.options.Config.Runtime.ReconcileEvery) {
		_, err := reconcile.Sweep(ctx, s.runtime.Engine)
		err = errors.Join(restoreErr, err, reconcile.Expire(ctx, s.runtime.Engine, s.options.Config.Retention))
		if err = errors.Join(err, s.runtime.Catalogues.Warm(ctx), s.store.DropExpired(ctx, time.Now())); err != nil && ctx.Err() == nil {
			slog.ErrorContext(ctx, "a sweep failed; the next will make up for it", "error", err)
		}
		restoreErr = nil
	}
}
