// Package stream is the worker that drives a session's turn at its provider.
package stream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

const (
	// handOffMargin is how long before its deadline a worker stops, to let a send finish and to commit.
	handOffMargin = 45 * time.Second
	// haltPatience is how long one try waits for the provider to stop.
	haltPatience = 10 * time.Second
)

var errHandOff = errors.New("the worker's time is nearly up")

// Worker takes one job for each wake-up: it runs a turn until that ends or must wait, or it halts the provider.
type Worker struct {
	worker.Runtime
	Connect provider.Connect
}

// Handle acts on a wake-up. When ctx ends or nears its deadline, the turn is handed to a successor.
// After an error the lease is left to expire, which counts as a fruitless attempt.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	snapshot, err := w.Engine.Ledger.Load(ctx, wake.Ref)
	if err != nil || !snapshot.Exists() {
		return err
	}
	claim := session.Claim{Owner: session.NewOwner()}
	if claim.Start, err = w.Agents.Start(ctx, snapshot.Agent); err != nil {
		return err
	}
	head, err := w.Engine.Apply(ctx, wake.Ref, claim)
	if err != nil || head.Stream.Lease.Owner != claim.Owner {
		return err
	}

	ctx, cancel := worker.WindDown(ctx, handOffMargin, errHandOff)
	defer cancel()
	if head.Active == nil {
		err = w.halt(ctx, head)
	} else {
		err = w.run(ctx, head)
	}
	if errors.Is(err, session.ErrFenced) {
		slog.InfoContext(ctx, "a stream worker lost its lease", "session", wake.Ref)
		return nil
	}
	return err
}

func (w Worker) run(ctx context.Context, head session.Head) error {
	ctx, stopHeartbeat := w.Engine.KeepAlive(ctx, head.Ref, session.KeepStream{Owner: head.Stream.Lease.Owner}, func(now session.Head) error {
		if now.Active == nil {
			return session.ErrTurnOver
		}
		return nil
	})
	defer stopHeartbeat()

	h, err := newHost(context.WithoutCancel(ctx), w.Runtime, head)
	if err != nil {
		return err
	}
	defer h.deltas.stop()
	end, err := w.drive(ctx, h)
	switch {
	case h.broken != nil:
		return h.broken
	case end != nil:
		reading := session.Reading{Tokens: end.Tokens, Model: cmp.Or(h.origin.Model, h.agent.Model)}
		reading.Price = w.Config.Price(reading.Model, h.agent.Model)
		return h.leave(session.End{Failure: end.Failure, Output: h.answer, Reading: reading})
	case err == nil || ctx.Err() != nil || errors.Is(err, session.ErrTurnOver):
		return h.leave(session.Yield{})
	}
	exit, ok := exitFor(err)
	if !ok {
		return err
	}
	slog.WarnContext(ctx, "the provider failed", "session", head.Ref, "turn", head.Active.ID, "error", err)
	return h.leave(exit)
}

func (w Worker) drive(ctx context.Context, h *host) (*provider.End, error) {
	details, err := w.Engine.Ledger.Details(ctx, h.head)
	if err != nil {
		return nil, err
	}
	driver, err := w.Connect(ctx, h.agent.Provider)
	if err != nil {
		return nil, err
	}
	turn := provider.Turn{Session: h.head.Ref, ID: h.active.ID, Agent: h.agent.Agent, Checkpoint: h.head.Binding.Checkpoint}
	turn.Agent.Instructions = strings.TrimSpace(turn.Agent.Instructions + "\n\n" + details.Instructions)
	return driver.Run(ctx, turn, h)
}

func exitFor(err error) (session.Exit, bool) {
	if lost, ok := errors.AsType[*provider.Lost](err); ok {
		if !lost.Begun {
			return session.Abandon{}, true
		}
		return session.Abandon{Failure: &session.Failure{
			Code: session.CodeProvider, Message: lost.Reason + "; the next turn starts a new one from the ledger",
		}}, true
	}
	refusal, ok := errors.AsType[*provider.Error](err)
	switch {
	case !ok:
		return nil, false
	case refusal.Passing:
		return session.Retry{Failure: refusal.Failure, After: refusal.After, Jitter: rand.Float64()}, true
	default:
		return session.Fail{Failure: refusal.Failure}, true
	}
}

// halt stops a provider turn that has ended here. A cancel names no turn, so it must land within this lease or never.
func (w Worker) halt(ctx context.Context, head session.Head) error {
	ctx, cancel := context.WithTimeout(ctx, min(haltPatience, time.Until(head.Stream.Lease.Until)*3/4))
	defer cancel()
	report := session.Report{Owner: head.Stream.Lease.Owner, Step: 1, Exit: session.Halted{}}
	agent, err := w.Agents.Get(ctx, head.Binding.Pin)
	if err != nil {
		return err
	}
	driver, err := w.Connect(ctx, agent.Provider)
	if err == nil {
		report.Checkpoint, err = driver.Halt(ctx, head.Binding.Checkpoint)
	}
	if err != nil {
		slog.WarnContext(ctx, "the provider was not halted", "session", head.Ref, "turn", head.Binding.Turn, "error", err)
		exit, _ := exitFor(err)
		if retry, passing := exit.(session.Retry); passing {
			report.Exit = session.StillRunning(retry)
		} else {
			report.Exit = session.Abandon{}
		}
	}
	_, err = w.Engine.Apply(context.WithoutCancel(ctx), head.Ref, report)
	return err
}
