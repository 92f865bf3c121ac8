// Package toolrun is the worker that runs one tool call.
package toolrun

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
	"github.com/turnbook/turnbook/pkg/internal/tool/httptool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// recordMargin is the time kept back from a function's deadline for recording the result.
const recordMargin = 30 * time.Second

var errOutOfTime = errors.New("the worker ran out of time")

// Worker runs tool calls.
type Worker struct {
	worker.Runtime
	Transport http.RoundTripper
}

// Handle runs the call that a wake-up names, if it is ready and no other worker has started it.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	snapshot, err := w.Engine.Ledger.Load(ctx, wake.Ref)
	call := snapshot.Call(wake.Item)
	if err != nil || call == nil || call.State != session.Ready {
		return err
	}
	current, err := w.Agents.Find(ctx, wake.Tenant, snapshot.Agent)
	if _, gone := errors.AsType[*session.Refusal](err); err != nil && !gone {
		return err
	}
	start := session.StartCall{CallID: call.ID, Owner: session.NewOwner(), Instead: gate.Recheck(current, call.Name)}
	var prepared *httptool.Prepared
	if start.Instead == nil {
		prepared, err = w.prepare(ctx, snapshot.Head, call.ID)
		if errors.Is(err, secret.ErrMissing) {
			start.Instead = &session.Result{Outcome: session.OutcomeError, Output: "The tool is not set up, so it did not run: " + err.Error()}
		} else if err != nil {
			return err
		}
	}
	head, err := w.Engine.Apply(ctx, wake.Ref, start)
	if call = head.Call(start.CallID); err != nil || call == nil || call.Lease.Owner != start.Owner {
		return err
	}
	return w.run(ctx, wake.Ref, *call, prepared)
}

// prepare takes the arguments from the ledger and the target from the pinned agent, so only what was approved can run.
func (w Worker) prepare(ctx context.Context, head session.Head, callID string) (*httptool.Prepared, error) {
	request, err := ledger.PayloadAt[session.ToolRequested](ctx, w.Engine.Ledger, head, session.CallSeq(callID))
	if err != nil {
		return nil, err
	}
	agent, err := w.Agents.Pinned(ctx, head.Active.Pin.Hash)
	if err != nil {
		return nil, err
	}
	tool, _ := agent.Tool(request.Name)
	return httptool.Prepare(ctx, w.Secrets, tool, httptool.Call{Ref: head.Ref, ID: callID, User: head.User, Arguments: request.Arguments})
}

func (w Worker) run(ctx context.Context, ref session.Ref, call session.Call, prepared *httptool.Prepared) error {
	keep := session.KeepCall{CallID: call.ID, Owner: call.Lease.Owner}
	// A worker that was paused past its lease may already have been given up for lost.
	if !time.Now().Before(call.Lease.Until) {
		if _, err := w.Engine.Apply(ctx, ref, keep); err != nil {
			return ignoreFence(err)
		}
	}
	held, stopHeartbeat := w.Engine.KeepAlive(ctx, ref, keep, nil)
	defer stopHeartbeat()
	running, cancel := worker.WindDown(held, recordMargin, errOutOfTime)
	defer cancel()
	result := prepared.Send(running, w.Transport)

	// The result exists nowhere else, so it is worth a lease's time of tries, even at shutdown.
	recording, cancel := context.WithTimeout(context.WithoutCancel(ctx), w.Engine.Timing.Lease+recordMargin)
	defer cancel()
	for {
		_, err := w.Engine.Apply(recording, ref, session.FinishCall{CallID: call.ID, Owner: keep.Owner, Result: result})
		if errors.Is(err, session.ErrFenced) {
			slog.WarnContext(ctx, "a call was already closed when its tool returned", "session", ref, "call", call.ID, "outcome", result.Outcome)
			return nil
		}
		if err == nil || engine.Sleep(recording, time.Second) != nil {
			return err
		}
	}
}

func ignoreFence(err error) error {
	if errors.Is(err, session.ErrFenced) {
		return nil
	}
	return err
}
