// Package toolrun is the worker that runs one tool call, or lists one source's tools.
package toolrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/catalogue"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
	"github.com/turnbook/turnbook/pkg/internal/tool/httptool"
	"github.com/turnbook/turnbook/pkg/internal/tool/lambdatool"
	"github.com/turnbook/turnbook/pkg/internal/tool/mcptool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// recordMargin is the time kept back from a function's deadline for recording the result.
const recordMargin = 30 * time.Second

// stragglerTimeout is how long a worker waits for the result of a Go tool that ignored its timeout.
const stragglerTimeout = time.Minute

// smallResultBytes is how much of a result is read without a wait for memory. That wait is on the tool's clock.
const smallResultBytes = 256 << 10

var errOutOfTime = errors.New("the worker ran out of time")

// Worker runs tool calls.
type Worker struct {
	worker.Runtime
	servers *mcptool.Pool
	http    httptool.Runner
	runners map[config.ToolKind]tool.Runner
}

// New returns a worker that can run every kind of tool.
func New(runtime worker.Runtime) Worker {
	transport := admit.Transport{Next: runtime.Network.Tools}
	servers := mcptool.NewPool(runtime.Secrets, transport)
	http := httptool.Runner{Secrets: runtime.Secrets, Transport: transport}
	return Worker{runtime, servers, http, map[config.ToolKind]tool.Runner{
		config.HTTPTool:   http,
		config.LambdaTool: lambdatool.Runner{Account: runtime.Network.Account, Transport: transport},
		config.GoTool:     runtime.Compiled,
		config.MCPTool:    servers,
	}}
}

// Close ends the connections to MCP servers.
func (w Worker) Close() { w.servers.Close() }

// Handle runs the call that a wake-up names, if it is ready and no other worker has started it.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	if wake.Checkup != "" {
		return checkup.Answer(ctx, w.Runtime, wake)
	}
	if wake.Catalogue != "" {
		return w.Discover(ctx, wake.Catalogue)
	}
	writer := w.Engine.Writer(wake.Ref)
	head, err := writer.Load(ctx)
	open := head.Call(wake.Item)
	if err != nil || !open.Startable(time.Now()) && !open.Checkable(time.Now()) {
		return err
	}
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: head.Active.ID})
	if open.State == session.AwaitingCheck {
		return w.check(ctx, writer, head, *open)
	}
	if isAbandoned, err := w.Turns.CancelIfAbandoned(ctx, head); isAbandoned || err != nil {
		return err
	}
	// An earlier worker may have failed or died before it could commit anything. The pick-up is recorded only after a
	// redelivery, so that the usual path needs no extra commit.
	if head.Redelivery.Count > 0 && !open.PickedUp {
		if _, err := writer.Apply(ctx, session.PickUpCall{CallID: open.ID}); err != nil {
			return err
		}
	}
	j := preparedCall{writer: writer, start: session.StartCall{CallID: open.ID, Owner: session.NewOwner()}}
	if err := w.prepare(ctx, head, *open, &j); err != nil {
		return err
	}
	head, err = writer.Apply(ctx, j.start)
	open = head.Call(open.ID)
	if err != nil || open == nil || open.Lease.Owner != j.start.Owner {
		return err
	}
	return w.run(ctx, head, *open, j)
}

// preparedCall is a call that is ready to send, with the input that starts it.
type preparedCall struct {
	writer *engine.Writer
	start  session.StartCall
	call   tool.Call
	// checkAt, if set, is when the tool's check may be asked. Nothing may be sent after that.
	checkAt time.Time
	tool.Prepared
}

// prepare takes the arguments from the ledger and the target from the pinned agent, so only what was approved can run.
func (w Worker) prepare(ctx context.Context, head session.Head, open session.Call, j *preparedCall) error {
	request, err := w.Engine.Ledger.Request(ctx, head, open)
	if err != nil {
		return err
	}
	current, err := w.Agents.Of(ctx, head)
	if _, gone := errors.AsType[*apierr.Error](err); err != nil && !gone {
		return err
	}
	setting, err := w.Turns.Setting(ctx, head, request)
	if err != nil {
		return err
	}
	j.start.Arguments = request.Arguments
	j.start.Repeats = open.Repeats
	j.start.Terms, j.start.Instead = gate.Recheck(current, request, setting)
	if j.start.Instead != nil || open.Runner == event.ByClient {
		return nil
	}
	j.call, err = w.callOf(ctx, head, open)
	if err != nil {
		return err
	}
	j.call.Arguments = request.Arguments
	if j.call.Tool.IsBuiltin() {
		return w.prepareBuiltin(ctx, head, j)
	}
	if j.call.Tool.Check.URL != "" {
		j.start.CheckAfter = j.call.Tool.Timeout
	}
	if open.Async {
		j.call.CallbackToken, j.start.TokenHash = tool.NewCallbackToken(head.Ref.Tenant)
	}
	j.Prepared, err = w.runners[j.call.Tool.Kind].Prepare(ctx, j.call)
	if isUnusable(err) {
		j.start.Instead = new(event.NotRun(err.Error()))
		err = nil
	}
	return err
}

func isUnusable(err error) bool {
	return errors.Is(err, secret.ErrMissing) || errors.Is(err, tool.ErrUnusable)
}

// callOf is a call without its arguments.
func (w Worker) callOf(ctx context.Context, head session.Head, open session.Call) (tool.Call, error) {
	agent, err := w.Agents.Pinned(ctx, head.Active.Pin.Hash)
	if err != nil {
		return tool.Call{}, err
	}
	call := tool.Call{Context: tool.NewContext(head, open.ID), Repeat: open.Attempts > 0}
	call.ApprovedBy = open.Approvals()
	call.Tool, _ = agent.Tool(open.Name)
	call.Server, _ = agent.Server(open.Server)
	// A turn may wait for longer than a rotation takes.
	present := w.Config.Tools[open.Name]
	if present.HTTP.URL == call.Tool.HTTP.URL {
		call.Tool.HTTP.Secrets = present.HTTP.Secrets
	}
	if present.Check.URL == call.Tool.Check.URL {
		call.Tool.Check.Secrets = present.Check.Secrets
	}
	return call, nil
}

func (w Worker) openAccount(ctx context.Context, head session.Head, open session.Call) (context.Context, func()) {
	return admit.Open(ctx, admit.Terms{
		Pool:   w.Memory.Results,
		Key:    admit.Key{Tenant: head.Ref.Tenant, Destination: open.Name},
		Free:   smallResultBytes,
		Permit: admit.Copies * output.MaxBytes,
	})
}

func (w Worker) run(ctx context.Context, head session.Head, open session.Call, j preparedCall) error {
	keep := session.KeepCall{CallID: open.ID, Owner: open.Lease.Owner}
	// A worker that was paused past its lease may have lost the call, which has then finished as unknown.
	if !time.Now().Before(open.Lease.Until) {
		if _, err := j.writer.Apply(ctx, keep); errors.Is(err, session.ErrFenced) {
			return nil
		} else if err != nil {
			return err
		}
	}
	// Losing the lease does not interrupt the tool: its result is the only way to learn what an unknown call did.
	_, stopHeartbeat := j.writer.KeepAlive(ctx, func() session.Heartbeat { return keep }, nil)
	defer stopHeartbeat()
	ctx, closeAccount := w.openAccount(ctx, head, open)
	defer closeAccount()
	ctx, span := telemetry.StartTool(ctx, head, open)
	j.checkAt = open.CheckAt
	attempt := send(ctx, j)
	if attempt.Outcome == event.OutcomeOK {
		span.End("")
	} else {
		span.End(string(attempt.Outcome))
	}
	if err := w.record(ctx, open, j, attempt); err != nil {
		return err
	}
	if j.call.Tool.Kind == config.MCPTool && (attempt.Retryable || attempt.Outcome == event.OutcomeUnknown) {
		return w.Catalogues.Recheck(ctx, j.call.Server.Source())
	}
	if j.Straggler == nil {
		return nil
	}
	waiting, cancel := worker.WindDown(ctx, recordMargin, errOutOfTime)
	defer cancel()
	defer time.AfterFunc(stragglerTimeout, cancel).Stop()
	if attempt, came := j.Straggler(waiting); came {
		return w.record(ctx, open, j, attempt)
	}
	return nil
}

func (w Worker) record(ctx context.Context, open session.Call, j preparedCall, attempt session.Attempt) error {
	if !attempt.ResultLater {
		attempt.Result = w.Redact.Apply(
			ctx,
			j.call.Public(open.Name),
			attempt.Result,
			append(j.Secrets, j.call.CallbackToken)...)
	}
	_, err := j.writer.Record(ctx, session.FinishCall{Call: open, Attempt: attempt, Jitter: engine.Jitter()})
	if _, refused := errors.AsType[*apierr.Error](err); refused {
		return nil
	}
	return err
}

func send(ctx context.Context, j preparedCall) session.Attempt {
	ctx, cancel := worker.WindDown(ctx, recordMargin, errOutOfTime)
	defer cancel()
	deadline := cmp.Or(j.checkAt, time.Now().Add(j.call.Tool.Timeout))
	ctx, cancel = context.WithDeadlineCause(ctx, deadline, fmt.Errorf("no answer within %s", j.call.Tool.Timeout))
	defer cancel()
	return j.Send(ctx)
}

// Discover lists a source's tools. It ignores one that this build and config do not have, as in the middle of a deploy.
// That will be asked for again.
func (w Worker) Discover(ctx context.Context, source string) error {
	if source == w.Catalogues.GoSource {
		return w.Catalogues.Discover(
			ctx,
			source,
			func(bool) (catalogue.Found, error) { return catalogue.Found{Tools: w.Compiled.Listings()}, nil },
		)
	}
	for _, server := range w.Config.MCPServers {
		if !server.Disabled && server.Source() == source {
			return w.Catalogues.Discover(ctx, source, func(reconnect bool) (catalogue.Found, error) {
				offer, err := w.servers.List(ctx, server, reconnect)
				return catalogue.Found{Tools: offer.Tools, Instructions: offer.Instructions}, err
			})
		}
	}
	return nil
}
