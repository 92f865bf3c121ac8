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
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/singleflight"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/queue/memory"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
	"github.com/turnbook/turnbook/pkg/internal/worker/wiring"
	"github.com/turnbook/turnbook/pkg/tool"
)

// jobSlots is how many background jobs run at once.
const jobSlots = 32

// shutdownGrace is how long running tools, model calls and requests get to finish. A tool call that is cut off then has
// an unknown outcome.
const shutdownGrace = 20 * time.Second

// Options is what a server needs besides its data.
type Options struct {
	Config  *config.Config
	Secrets *secret.Resolver
	// Providers carries the requests to providers, and Tools those to tools and webhooks.
	Providers, Tools http.RoundTripper
	Account          awsaccount.Account
	Extensions       []tool.Extension
	// Metrics, if set, is served at /metrics.
	Metrics api.Metrics
}

// Server is an open data directory with its workers.
type Server struct {
	// lastSweep holds a checkup.Sweep. It is not stored, so that an idle server writes nothing.
	lastSweep atomic.Value

	draining chan struct{}
	store    *sqlite.Store
	blobs    *keptBlobs
	queue    *memory.Queue
	metrics  api.Metrics
	runtime  worker.Runtime
	dataDir  string
	lock     *flock.Flock
	// probing lets health checks that come together share one write.
	probing singleflight.Group
}

// Open opens a data directory, creating it if need be.
func Open(ctx context.Context, dataDir string, options Options) (*Server, error) {
	compiled, err := gotool.Collect(options.Config, options.Extensions...)
	if err := cmp.Or(err, compiled.Covers(options.Config)); err != nil {
		return nil, err
	}
	dataDir, err = filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	// The system drops the lock with its process, so a crash leaves none behind.
	lock := flock.New(filepath.Join(dataDir, "lock"))
	held, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !held {
		return nil, fmt.Errorf(
			"the data directory %s is in use by another Turnbook; stop that one, or choose another with --data",
			dataDir,
		)
	}
	blobs := &keptBlobs{Dir: files.Dir(filepath.Join(dataDir, blobsDir))}
	if err := blobs.DropPartial(); err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	items, err := sqlite.Open(ctx, filepath.Join(dataDir, databaseFile))
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	draining := make(chan struct{})
	wakes := memory.New()
	runtime := worker.NewRuntime(worker.Parts{
		Config:        options.Config,
		DB:            db.New(items, blobs).WithCache(),
		Wakes:         wakes,
		Secrets:       options.Secrets,
		Compiled:      compiled,
		Draining:      draining,
		Memory:        admit.NewMemory(int64(options.Config.Runtime.MemoryMB)<<20, sharesOf(options.Config.Runtime)),
		IsOnlyProcess: true,
		Network: worker.Network{
			Providers: options.Providers,
			Tools:     options.Tools,
			Targets:   options.Tools,
			Account:   options.Account,
		},
	})
	return &Server{
		store: items, blobs: blobs, queue: wakes, metrics: options.Metrics, runtime: runtime, draining: draining,
		dataDir: dataDir, lock: lock,
	}, nil
}

// Close closes the data directory.
func (s *Server) Close() error { return errors.Join(s.store.Close(), s.lock.Unlock()) }

// Serve works until ctx ends. It then lets running tools and model calls finish, and leaves the rest for the next
// start.
func (s *Server) Serve(ctx context.Context, listener net.Listener, operatorKey auth.KeyHash) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	grace, endGrace := context.WithCancel(context.WithoutCancel(ctx))
	defer endGrace()

	var workers sync.WaitGroup
	workers.Go(func() { s.runWorkers(ctx, grace) })
	workers.Go(func() { s.reconcile(ctx) })
	front := &api.Server{
		Runtime: s.runtime, Poll: time.Minute, MaxRun: time.Hour, LastSweep: s.loadLastSweep,
		CheckStorage: s.checkStorage, StartBackup: s.startBackup, Metrics: s.metrics,
		OperatorKey: func(context.Context) (auth.KeyHash, error) { return operatorKey, nil },
	}
	server := &http.Server{
		Handler: front.Handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return grace },
	}
	workers.Go(func() {
		<-ctx.Done()
		close(s.draining)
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

// runWorkers takes wake-ups until ctx ends. Work that has begun may go on until grace ends.
func (s *Server) runWorkers(ctx, grace context.Context) {
	workers := wiring.New(s.runtime, s.dataDir)
	defer workers.Close()
	settings := s.runtime.Config.Runtime
	slots := map[session.Worker]int{
		session.StreamWorker: settings.Slots.Turns,
		session.ChildWorker:  settings.Slots.Children,
		session.ToolWorker:   settings.Slots.Tools,
		session.NotifyWorker: settings.Slots.Notifications,
		session.JobWorker:    jobSlots,
	}
	var lanes sync.WaitGroup
	defer lanes.Wait()
	for kind, handle := range workers.Handlers {
		workCtx := grace
		if kind == session.JobWorker {
			// A job can be repeated at no cost, so it does not hold up a shutdown.
			workCtx = ctx
		}
		interactive := admit.NewPool(int64(slots[kind]), sharesOf(settings))
		// Tenants take turns at the batch slots, but one alone may use them all.
		batchSlots := min(slots[kind]/2, settings.BatchConcurrency)
		batch := admit.NewPool(int64(batchSlots), admit.Shares{Tenant: 1, Destination: 1})
		lanes.Go(func() { s.queue.Consume(ctx, workCtx, session.Lane{Worker: kind}, interactive, handle) })
		lanes.Go(func() { s.queue.Consume(ctx, workCtx, session.Lane{Worker: kind, Batch: true}, batch, handle) })
	}
}

func sharesOf(settings config.Runtime) admit.Shares {
	return admit.Shares{Tenant: settings.TenantShare, Destination: settings.DestinationShare}
}

func (s *Server) loadLastSweep(context.Context) (checkup.Sweep, error) {
	sweep, _ := s.lastSweep.Load().(checkup.Sweep)
	return sweep, nil
}

func (s *Server) reconcile(ctx context.Context) {
	logFailure := func(err error) {
		if err != nil && ctx.Err() == nil {
			slog.ErrorContext(ctx, "a sweep failed; the next will make up for it", "error", err)
		}
	}
	logFailure(reconcile.Restore(ctx, s.runtime.Engine))
	for ctx.Err() == nil {
		summary, err := reconcile.Run(ctx, s.runtime)
		s.lastSweep.Store(checkup.Sweep{At: time.Now(), Failed: err != nil || summary.Failed > 0})
		dropErr := s.store.DropExpired(ctx, time.Now())
		logFailure(errors.Join(err, dropErr))
		_ = engine.Sleep(ctx, s.runtime.Config.Runtime.ReconcileEvery)
	}
}
