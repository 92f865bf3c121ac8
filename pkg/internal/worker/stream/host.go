package stream

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/pin"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool/gate"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// maxSendTime bounds one request that changes anything, however long the lease is.
const maxSendTime = 30 * time.Second

// host is the provider.Host for one claim of one turn.
type host struct {
	// ctx is never cancelled: what the driver has learnt is committed even when it is told to stop.
	ctx    context.Context
	engine *engine.Engine
	agent  *pin.Agent
	gate   *gate.Gate
	head   session.Head
	active session.Active
	deltas *deltaWriter

	// What the ledger already has of this turn.
	inputSeq int64
	known    map[observed]bool
	results  map[string]session.Result
	answer   string
	origin   session.Origin

	staged session.Report
	// broken is set once a commit's fate is unknown. Nothing may be reported after it.
	broken error
}

// observed identifies an observation by its event type and the provider's id.
type observed struct{ eventType, id string }

func identify(data session.Payload) observed {
	key := observed{eventType: data.EventType()}
	switch data := data.(type) {
	case session.Message:
		key.id = data.MessageID
	case session.Reasoning:
		key.id = data.ReasoningID
	case session.ToolRequested:
		key.id = data.ProviderCallID
	}
	return key
}

func newHost(ctx context.Context, runtime worker.Runtime, head session.Head) (*host, error) {
	h := &host{
		ctx: ctx, engine: runtime.Engine, head: head, active: *head.Active,
		known: map[observed]bool{}, results: map[string]session.Result{},
		staged: session.Report{Owner: head.Stream.Lease.Owner},
	}
	var err error
	if h.agent, err = runtime.Agents.Get(ctx, h.active.Pin.Hash); err != nil {
		return nil, err
	}
	if h.gate, err = h.agent.Gate(); err != nil {
		return nil, err
	}
	if err := h.recall(); err != nil {
		return nil, err
	}
	h.deltas = startDeltaWriter(ctx, h.engine, head)
	return h, nil
}

// recall reads the turn so far.
func (h *host) recall() error {
	providerCallIDs := map[string]string{}
	for data, err := range ledger.Payloads(h.engine.Ledger.Events(h.ctx, h.head, h.active.StartedSeq, h.head.Seq)) {
		if err != nil {
			return err
		}
		switch data := data.(type) {
		case session.TurnStarted:
			h.inputSeq = data.InputSeq
		case session.Message, session.Reasoning:
			h.learn(data)
		case session.ToolRequested:
			h.learn(data)
			providerCallIDs[data.CallID] = data.ProviderCallID
		case session.ToolFinished:
			h.results[providerCallIDs[data.CallID]] = session.Result{Outcome: data.Outcome, Output: data.Output}
		}
	}
	turn, err := h.engine.Ledger.Turn(h.ctx, h.head, h.active.ID)
	if turn != nil {
		h.origin = turn.Origin
	}
	return err
}

// learn notes an observation and reports whether it is new.
func (h *host) learn(data session.Payload) bool {
	if message, ok := data.(session.Message); ok && strings.TrimSpace(message.Text) != "" {
		h.answer = message.Text
	}
	key := identify(data)
	isNew := !h.known[key]
	h.known[key] = true
	return isNew
}

func (h *host) Input() ([]session.Part, error) {
	accepted, err := ledger.PayloadAt[session.TurnAccepted](h.ctx, h.engine.Ledger, h.head, h.inputSeq)
	return accepted.Input, err
}

func (h *host) Transcript() (provider.Transcript, error) {
	return readTranscript(h.ctx, h.engine.Ledger, h.head, h.active.StartedSeq-1)
}

func (h *host) Result(providerCallID string) (session.Result, bool) {
	result, finished := h.results[providerCallID]
	return result, finished
}

func (h *host) Checkpoint(state any) {
	var err error
	h.staged.Checkpoint, err = plainjson.Marshal(state)
	h.broken = errors.Join(h.broken, err)
}

func (h *host) Identify(origin session.Origin) {
	if !reflect.DeepEqual(origin, h.origin) {
		h.origin, h.staged.Origin = origin, &origin
	}
}

func (h *host) Say(data session.Payload) {
	if h.learn(data) {
		h.staged.Said = append(h.staged.Said, data)
	}
}

func (h *host) Call(providerCallID, name, arguments string) {
	if h.learn(session.ToolRequested{ProviderCallID: providerCallID}) {
		h.staged.Calls = append(h.staged.Calls, h.gate.Judge(providerCallID, name, arguments))
	}
}

func (h *host) Delta(messageID, text string) {
	if !h.known[identify(session.Message{MessageID: messageID})] {
		h.deltas.add(messageID, text)
	}
}

func (h *host) SendBy() (time.Time, error) {
	if time.Until(h.head.Stream.Lease.Until) <= h.engine.Timing.Lease*2/3 {
		head, err := h.engine.Apply(h.ctx, h.head.Ref, session.KeepStream{Owner: h.staged.Owner})
		if err != nil {
			return time.Time{}, err
		}
		h.head = head
	}
	now := engine.Now()
	return now.Add(min(maxSendTime, h.head.Stream.Lease.Until.Sub(now))), nil
}

func (h *host) Commit() error {
	if staged := h.staged; staged.Checkpoint == nil && staged.Origin == nil && len(staged.Said)+len(staged.Calls) == 0 {
		return h.broken
	}
	return h.report(0, nil)
}

func (h *host) Intend() error                 { return h.report(session.Sending, nil) }
func (h *host) Retract() error                { return h.report(session.NotSent, nil) }
func (h *host) leave(exit session.Exit) error { return h.report(0, exit) }

func (h *host) report(intent session.Intent, exit session.Exit) error {
	if h.broken != nil {
		return h.broken
	}
	report := h.staged
	report.Step, report.Intent, report.Exit = report.Step+1, intent, exit
	h.staged = session.Report{Owner: report.Owner, Step: report.Step}

	h.deltas.flush()
	head, err := h.engine.Apply(h.ctx, h.head.Ref, report)
	if err != nil {
		if !errors.Is(err, session.ErrTurnOver) {
			h.broken = err
		}
		return err
	}
	h.head = head
	if exit != nil {
		return nil
	}
	if head.Active == nil {
		return session.ErrTurnOver
	}
	h.deltas.follow(head.Active.DeltaFloor)
	return nil
}
