package copilot

import (
	"cmp"
	"context"
	"strings"
	"time"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/child"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	pingEvery = time.Second
	// quietPeriod is how long calls that are neither pending nor finished are waited for. The runtime may hold them back
	// until the pending ones are answered.
	quietPeriod = 2 * time.Second
)

// run is one worker's part of a turn.
type run struct {
	Driver
	*runtime
	turn provider.Turn
	host provider.ChildHost
	at   checkpoint

	id      string
	dir     child.Dir
	session *sdk.Session
	events  chan sdk.SessionEvent
	closed  chan struct{}

	// calls is keyed by the runtime's call id, and round lists the calls of the last message.
	calls        map[string]*call
	round        []*call
	pending      []request
	usedBuiltins bool

	meter      meter
	modelCalls int
	// streamed is the current model call's text. cut is the text of the earlier calls that hit the token limit, which
	// the current call continues.
	streamed strings.Builder
	cut      string
	// size counts what the models have written in this run.
	size provider.AnswerSize
	// refusal is the vendor's code for the last model call that failed.
	refusal    string
	stopReason string
	failure    error
	idle       bool
	// compacting keeps the worker from leaving until the runtime has finished compacting. That happens in the
	// background, and nothing runs between two workers.
	compacting bool
}

func newRun(d Driver, rt *runtime, turn provider.Turn, host provider.ChildHost, at checkpoint) *run {
	return &run{
		Driver: d, runtime: rt, turn: turn, host: host, at: at, meter: meter{host: host},
		events: make(chan sdk.SessionEvent, 256), closed: make(chan struct{}), calls: map[string]*call{},
	}
}

func (r *run) drive(ctx context.Context, files []byte) (*provider.End, error) {
	defer r.close()
	if err := r.open(ctx, files); err != nil {
		return nil, err
	}
	if err := r.begin(ctx, r.at.Session == ""); err != nil {
		return nil, err
	}
	if err := r.follow(ctx); err != nil {
		return nil, err
	}
	r.keepCut()
	if r.cut != "" {
		r.onMessage(&sdk.AssistantMessageData{})
	}
	if r.failure != nil {
		refused := provider.Details(r.failure).Status != 0
		meterErr := r.meter.finish(refused)
		return nil, cmp.Or(meterErr, r.failure)
	}
	if err := r.meter.finish(true); err != nil {
		return nil, err
	}
	// What was paid for is kept even if the worker has been told to stop.
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	switch kept, err := r.save(saving); {
	case err != nil:
		return nil, err
	case r.idle:
		r.host.Checkpoint(checkpoint{Session: r.id})
		return &provider.End{StopReason: r.stopReason}, nil
	case !kept:
		return nil, provider.Final(child.ErrTooLarge.Error() + ", so the turn cannot wait for its tools")
	}
	// The calls are committed together with the files from which they can be answered.
	for _, asked := range r.pending {
		r.host.Call(asked.call)
	}
	r.host.Checkpoint(checkpoint{Session: r.id, Open: r.turn.ID, Pending: r.pending, MessageCount: r.at.MessageCount})
	return nil, nil
}

// begin sends the input, or what the saved session waits for.
func (r *run) begin(ctx context.Context, isNew bool) (err error) {
	var message sdk.MessageOptions
	if r.at.Pending == nil {
		message, err = r.prompt(isNew)
		if err != nil {
			return err
		}
	}
	r.at.Working = builtins(r.turn.Agent.Bypass) != nil
	r.host.Checkpoint(r.at)
	ctxErr := ctx.Err()
	intentErr := r.meter.commitIntent()
	if err := cmp.Or(ctxErr, intentErr); err != nil {
		return err
	}
	if r.at.Pending == nil {
		_, err = r.session.Send(ctx, message)
		return r.requestError(ctx, err)
	}
	for _, asked := range r.at.Pending {
		if err := r.answer(ctx, asked); err != nil {
			return err
		}
	}
	return nil
}

// follow returns once the session is idle, or waits for us.
func (r *run) follow(ctx context.Context) error {
	ticks := time.NewTicker(pingEvery)
	defer ticks.Stop()
	for lastEvent := time.Now(); r.compacting || !r.idle && !r.waiting(time.Since(lastEvent) >= quietPeriod); {
		var err error
		select {
		case event := <-r.events:
			lastEvent = time.Now()
			err = r.take(ctx, event)
		case <-ticks.C:
			err = r.ping(ctx)
		case <-r.host.Changed():
			err = r.host.Refresh()
		case <-ctx.Done():
		}
		if err := cmp.Or(ctx.Err(), err, r.size.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) take(ctx context.Context, ev sdk.SessionEvent) error {
	r.size.AddEvent()
	isRoot := ev.AgentID == nil
	switch data := ev.Data.(type) {
	case *sdk.AssistantTurnStartData:
		if isRoot {
			r.keepCut()
		}
		r.modelCalls++
		if r.modelCalls > r.turn.Agent.MaxSteps+1 {
			return &provider.Error{Failure: event.TooManySteps(r.turn.Agent.MaxSteps)}
		}
		return r.meter.commitIntent()
	case *sdk.AssistantUsageData:
		r.refusal = ""
		if isRoot && data.FinishReason != nil {
			r.stopReason = provider.FinishReasons[*data.FinishReason]
		}
		return r.meter.used(data, isRoot)
	case *sdk.SessionCompactionStartData:
		r.compacting = r.compacting || isRoot
	case *sdk.SessionCompactionCompleteData:
		r.compacting = r.compacting && !isRoot
		return r.meter.compacted(data)
	case *sdk.AssistantReasoningDeltaData:
		r.host.Reasoned()
		r.size.Add(len(data.DeltaContent))
	case *sdk.AssistantMessageDeltaData:
		r.size.Add(len(data.DeltaContent))
		if isRoot && data.ParentToolCallID == nil {
			r.streamed.WriteString(data.DeltaContent)
			r.host.Delta(r.messageID(), r.Scrub(data.DeltaContent))
		}
	case *sdk.AssistantToolCallDeltaData:
		r.size.Add(len(data.InputDelta))
		r.call(data.ToolCallID).streamed.WriteString(data.InputDelta)
	case *sdk.AssistantMessageData:
		if isRoot && data.ParentToolCallID == nil {
			// A server may send a message without deltas.
			r.size.AddItem(max(0, len(data.Content)-r.streamed.Len()))
			r.onMessage(data)
		}
	case *sdk.ToolExecutionStartData:
		r.onToolStarted(data)
	case *sdk.ExternalToolRequestedData:
		return r.onToolRequested(ctx, data, isRoot)
	case *sdk.PermissionRequestedData:
		return r.onPermissionRequested(ctx, data, isRoot)
	case *sdk.ToolExecutionCompleteData:
		r.onToolCompleted(data)
	case *sdk.ModelCallFailureData:
		if isRoot {
			r.onModelCallFailed(data)
		}
	case *sdk.SessionErrorData:
		if isRoot {
			r.failure = r.explain(data)
		}
	case *sdk.SessionIdleData:
		r.idle = isRoot && r.pending == nil
	}
	return nil
}
