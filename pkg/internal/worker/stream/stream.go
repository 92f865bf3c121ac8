// Package stream is the worker that drives a session's turn at its provider.
package stream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	// handOffMargin is how long before its deadline a worker stops, to let a send finish and to commit.
	handOffMargin = 45 * time.Second
	// haltTimeout is how long one try waits for the provider to stop.
	haltTimeout = 10 * time.Second
	// usualAnswerBytes is how much a model may write without a wait for memory. It is about 250,000 tokens.
	usualAnswerBytes = 1 << 20
)

var errHandOff = errors.New("the worker's time is nearly up")

// Worker drives turns. For each wake-up it runs a turn until that ends or must wait, or it halts the provider.
type Worker struct {
	worker.Runtime
	connect provider.Connect
	// only, if set, is the one kind of work that this worker may claim.
	only session.Worker
	// unload, if set, ends a session's idle child.
	unload func(session.Ref)
	// awaitingMemory is a set of session.Ref.
	awaitingMemory sync.Map
}

// New returns the worker for the providers that are services.
func New(runtime worker.Runtime, connect provider.Connect) *Worker {
	if runtime.NoChildWorker {
		return &Worker{Runtime: runtime, connect: connect}
	}
	return &Worker{Runtime: runtime, connect: connect, only: session.StreamWorker}
}

// Children starts and ends child processes.
type Children interface {
	Connect(context.Context, config.Provider) (provider.Driver, error)
	Unload(session.Ref)
}

// NewForChildren returns the worker for the providers that are child processes.
func NewForChildren(runtime worker.Runtime, children Children) *Worker {
	return &Worker{Runtime: runtime, connect: children.Connect, only: session.ChildWorker, unload: children.Unload}
}

// Handle acts on a wake-up. When ctx ends or nears its deadline, the turn is handed to a successor.
// After an error the lease is left to expire, which counts as a fruitless attempt. A claim that was still deferred
// leaves no lease, and the reconciler repeats its wake-up.
func (w *Worker) Handle(ctx context.Context, wake session.Wake) error {
	if wake.Checkup != "" {
		return checkup.Answer(ctx, w.Runtime, wake)
	}
	if wake.Catalogue != "" {
		return w.probe(ctx, wake.Catalogue)
	}
	if wake.Item == session.UnloadItem && w.unload != nil {
		w.unload(wake.Ref)
	}
	err := w.hop(ctx, wake, true)
	for errors.Is(err, session.ErrStale) {
		err = w.hop(ctx, wake, false)
	}
	return err
}

// hop claims the session's work, if it has any, and does it.
func (w *Worker) hop(ctx context.Context, wake session.Wake, mayDeferClaim bool) error {
	writer := w.Engine.Writer(wake.Ref)
	claimed, release, err := w.claimWithMemory(ctx, writer, wake.Item, mayDeferClaim)
	defer release()
	if claimed == nil {
		return err
	}

	ctx, cancel := worker.WindDown(ctx, handOffMargin, errHandOff)
	defer cancel()
	if claimed.head.Active == nil {
		err = w.halt(ctx, claimed)
	} else {
		err = w.run(ctx, claimed)
	}
	if errors.Is(err, session.ErrFenced) {
		slog.InfoContext(ctx, "a stream worker lost its lease")
		return nil
	}
	return err
}

func (w *Worker) run(ctx context.Context, claimed *claim) error {
	head := &claimed.head
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: head.Active.ID})
	changed, stopWatching := w.Engine.Watch(head.Ref, nil)
	defer stopWatching()
	heard := new(lastHeard)
	ctx = provider.Listen(ctx, heard.note)
	ctx, stopHeartbeat := claimed.writer.KeepAlive(
		ctx,
		func() session.Heartbeat {
			if claimed.deferred.Load() != nil {
				return nil
			}
			return session.KeepStream{Owner: head.Stream.Lease.Owner, HeardAt: heard.at()}
		},
		func(now session.Head) error {
			// The heartbeat is how a write by another process is noticed.
			engine.Signal(changed)
			if now.Active == nil {
				return session.ErrTurnOver
			}
			// A model call is left to finish at shutdown, because it is paid for either way.
			if w.IsDraining() && (now.Active.Pin.Mode == session.Hosted || len(now.Active.Calls) > 0) {
				return errHandOff
			}
			return nil
		},
	)
	defer stopHeartbeat()

	h, err := newHost(context.WithoutCancel(ctx), w.Runtime, claimed)
	if err != nil {
		return err
	}
	defer h.deltas.stop()
	h.changed = changed
	h.heard = heard
	ctx, closeAccount := admit.Open(ctx, admit.Terms{
		Pool:   w.Memory.Results,
		Key:    admit.Key{Tenant: head.Ref.Tenant, Destination: "a model"},
		Free:   usualAnswerBytes,
		Permit: admit.Copies * provider.MaxAnswerBytes,
	})
	defer closeAccount()
	end, err := h.driveInSpan(ctx, w.connect)
	return h.finish(ctx, end, err)
}

// driveInSpan runs the driver in a trace span, if the tenant may still use the provider and has budget and quota left.
func (h *host) driveInSpan(ctx context.Context, connect provider.Connect) (*provider.End, error) {
	if err := h.checkAllowed(); err != nil {
		return nil, err
	}
	if err := h.awaitQuota(ctx); err != nil {
		return nil, err
	}
	ctx, span := telemetry.StartHop(ctx, &h.head, h.model)
	sentAt := time.Now()
	end, err := h.drive(ctx, connect)
	h.settleQuota(sentAt, end, err)
	span.Used(h.origin.Model, h.used)
	span.End(failureCode(end, err))
	return end, err
}

func failureCode(end *provider.End, err error) string {
	if end != nil && end.Failure != nil {
		return end.Failure.Code
	}
	return provider.Details(err).Code
}

func (h *host) drive(ctx context.Context, connect provider.Connect) (*provider.End, error) {
	turn, err := h.turn()
	if err != nil {
		return nil, err
	}
	driver, err := connect(ctx, h.model.Provider)
	if err != nil {
		return nil, err
	}
	if h.active.Compaction.Running() {
		return summarize(ctx, driver, *turn, h)
	}
	if h.outgrowsMemory() {
		return &provider.End{Compact: true}, nil
	}
	return h.runDriver(ctx, driver, *turn)
}

// outgrowsMemory reports whether the conversation is too large to encode as a request. A compaction reads it too,
// but encodes only a chunk at a time.
func (h *host) outgrowsMemory() bool {
	isOver := h.maxHistoryBytes > 0 && h.head.HistoryBytes > h.maxHistoryBytes
	return isOver && h.active.Pin.Mode == session.OwnLoop && !h.active.Compacted
}

func (h *host) runDriver(ctx context.Context, driver provider.Driver, turn provider.Turn) (*provider.End, error) {
	switch driver := driver.(type) {
	case provider.LoopDriver:
		return driver.Run(ctx, turn, h)
	case provider.HostedDriver:
		return driver.Run(ctx, turn, h)
	case provider.ChildDriver:
		return driver.Run(ctx, turn, h)
	default:
		return nil, fmt.Errorf("%T is not a driver", driver)
	}
}

// halt stops a provider turn that has ended here. The provider's cancel names no turn, so it must arrive while this
// lease lasts, or it could hit the next one.
func (w *Worker) halt(ctx context.Context, claimed *claim) error {
	head := &claimed.head
	ctx, cancel := context.WithTimeout(ctx, min(haltTimeout, time.Until(head.Stream.Lease.Until)*3/4))
	defer cancel()
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: head.Binding.Turn})
	report := session.Report{Owner: head.Stream.Lease.Owner, Seq: 1, Exit: session.Halted{}}
	agent, err := w.Agents.Pinned(ctx, head.Binding.Pin)
	if err != nil {
		return err
	}
	driver, err := w.connect.Hosted(ctx, agent.Provider)
	if err == nil {
		report.Checkpoint, err = driver.Halt(ctx, head.Binding.Checkpoint)
	}
	if err != nil {
		slog.WarnContext(
			ctx,
			"the provider was not halted",
			"code",
			provider.Details(err).Code,
			telemetry.Content("message", err.Error()),
		)
		exit, _ := exitFor(err, "")
		if retry, retryable := exit.(session.Retry); retryable {
			report.Exit = session.StillRunning(retry)
		} else {
			report.Exit = session.Abandon{}
		}
	}
	_, err = claimed.writer.Apply(context.WithoutCancel(ctx), report)
	return err
}
