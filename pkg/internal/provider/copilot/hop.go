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

// hop is one worker's part of a turn.
type hop struct {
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

	// calls goes by the runtime's id, and round lists those of the last message.
	calls        map[string]*call
	round        []*call
	pending      []request
	usedBuiltins bool

	meter      meter
	modelCalls int
	// streamed is the present model call's text, and cut that of the calls before it which it continues.
	streamed strings.Builder
	cut      string
	// refusal is the vendor's code for the last model call that failed.
	refusal    string
	stopReason string
	failure    error
	idle       bool
	// compacting holds the worker, since the runtime compacts in the background and nothing runs between two workers.
	compacting bool
}

func newHop(d Driver, r *runtime, turn provider.Turn, host provider.ChildHost, at checkpoint) *hop {
	return &hop{
		Driver: d, runtime: r, turn: turn, host: host, at: at, meter: meter{host: host},
		events: make(chan sdk.SessionEvent, 256), closed: make(chan struct{}), calls: map[string]*call{},
	}
}

func (h *hop) run(ctx context.Context, files []byte) (*provider.End, error) {
	defer h.close()
	if err := h.open(ctx, files); err != nil {
		return nil, err
	}
	if err := h.begin(ctx, h.at.Session == ""); err != nil {
		return nil, err
	}
	if err := h.follow(ctx); err != nil {
		return nil, err
	}
	h.keepCut()
	if h.cut != "" {
		h.said(&sdk.AssistantMessageData{})
	}
	if h.failure != nil {
		return nil, cmp.Or(h.meter.settle(provider.Details(h.failure).Status != 0), h.failure)
	}
	if err := h.meter.settle(true); err != nil {
		return nil, err
	}
	// What was paid for is kept even if the worker has been told to stop.
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	switch kept, err := h.save(saving); {
	case err != nil:
		return nil, err
	case h.idle:
		h.host.Checkpoint(checkpoint{Session: h.id})
		return &provider.End{StopReason: h.stopReason}, nil
	case !kept:
		return nil, provider.Final(child.ErrTooLarge.Error() + ", so the turn cannot wait for its tools")
	}
	// The calls are committed together with the files from which they can be answered.
	for _, asked := range h.pending {
		h.host.Call(asked.call)
	}
	h.host.Checkpoint(checkpoint{Session: h.id, Open: h.turn.ID, Pending: h.pending, Said: h.at.Said})
	return nil, nil
}

// begin sends the input, or what the saved session waits for.
func (h *hop) begin(ctx context.Context, isNew bool) (err error) {
	var message sdk.MessageOptions
	if h.at.Pending == nil {
		message, err = h.prompt(isNew)
		if err != nil {
			return err
		}
	}
	h.at.Working = builtins(h.turn.Agent.Bypass) != nil
	h.host.Checkpoint(h.at)
	if err := cmp.Or(ctx.Err(), h.meter.intend()); err != nil {
		return err
	}
	if h.at.Pending == nil {
		_, err = h.session.Send(ctx, message)
		return h.refused(ctx, err)
	}
	for _, asked := range h.at.Pending {
		if err := h.answer(ctx, asked); err != nil {
			return err
		}
	}
	return nil
}

// follow returns once the session is idle, or waits for us.
func (h *hop) follow(ctx context.Context) error {
	ticks := time.NewTicker(pingEvery)
	defer ticks.Stop()
	for heard := time.Now(); h.compacting || !h.idle && !h.waiting(time.Since(heard) >= quietPeriod); {
		var err error
		select {
		case event := <-h.events:
			heard = time.Now()
			err = h.take(ctx, event)
		case <-ticks.C:
			err = h.ping(ctx)
		case <-h.host.Changed():
			err = h.host.Refresh()
		case <-ctx.Done():
		}
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return err
		}
	}
	return nil
}

func (h *hop) take(ctx context.Context, ev sdk.SessionEvent) error {
	isRoot := ev.AgentID == nil
	switch data := ev.Data.(type) {
	case *sdk.AssistantTurnStartData:
		if isRoot {
			h.keepCut()
		}
		h.modelCalls++
		if h.modelCalls > h.turn.Agent.MaxSteps+1 {
			return &provider.Error{Failure: event.TooManySteps(h.turn.Agent.MaxSteps)}
		}
		return h.meter.intend()
	case *sdk.AssistantUsageData:
		h.refusal = ""
		if isRoot && data.FinishReason != nil {
			h.stopReason = provider.FinishReasons[*data.FinishReason]
		}
		return h.meter.used(data, isRoot)
	case *sdk.SessionCompactionStartData:
		h.compacting = h.compacting || isRoot
	case *sdk.SessionCompactionCompleteData:
		h.compacting = h.compacting && !isRoot
		return h.meter.compacted(data)
	case *sdk.AssistantMessageDeltaData:
		if isRoot && data.ParentToolCallID == nil {
			h.streamed.WriteString(data.DeltaContent)
			h.host.Delta(h.messageID(), h.Scrub(data.DeltaContent))
		}
	case *sdk.AssistantToolCallDeltaData:
		h.call(data.ToolCallID).streamed.WriteString(data.InputDelta)
	case *sdk.AssistantMessageData:
		if isRoot && data.ParentToolCallID == nil {
			h.said(data)
		}
	case *sdk.ToolExecutionStartData:
		h.started(data)
	case *sdk.ExternalToolRequestedData:
		return h.requested(ctx, data, isRoot)
	case *sdk.PermissionRequestedData:
		return h.asked(ctx, data, isRoot)
	case *sdk.ToolExecutionCompleteData:
		h.completed(data)
	case *sdk.ModelCallFailureData:
		if isRoot {
			h.callFailed(data)
		}
	case *sdk.SessionErrorData:
		if isRoot {
			h.failure = h.explain(data)
		}
	case *sdk.SessionIdleData:
		h.idle = isRoot && h.pending == nil
	}
	return nil
}
