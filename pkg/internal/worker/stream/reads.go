package stream

import (
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file is the side of the host that reads the ledger.

// knownCall is a call that the ledger has.
type knownCall struct {
	id       string
	approved bool
	optionID string
	result   *event.Result
}

// eventID tells a repeated event from a new one: by its type, and the provider's id for it.
type eventID struct{ eventType, id string }

func eventIDOf(data event.Payload) eventID {
	key := eventID{eventType: data.EventType()}
	switch data := data.(type) {
	case event.Message:
		key.id = data.MessageID
	case event.Reasoning:
		key.id = data.ReasoningID
	}
	return key
}

// catchUp reads the turn's events that the host has not read yet.
func (h *host) catchUp() error {
	defer func() { h.readThrough = h.head.Seq }()
	from := max(h.active.StartedSeq, h.readThrough+1)
	for data, err := range ledger.Payloads(h.engine.Ledger.Events(h.ctx, h.head, from, h.head.Seq)) {
		if err != nil {
			return err
		}
		switch data := data.(type) {
		case event.TurnStarted:
			h.inputSeq = data.InputSeq
		case event.Message, event.Reasoning:
			if !h.known[eventIDOf(data)] {
				h.observe(data)
			}
		case event.ModelResponded:
			h.modelCalls++
		case event.ToolRequested:
			h.byOurID[data.CallID] = &knownCall{id: data.CallID}
			h.calls[data.ProviderCallID] = h.byOurID[data.CallID]
			h.answerIsFinal = h.answerIsFinal && data.Runner == event.ByProvider
		case event.ApprovalResolved:
			call := h.byOurID[data.CallID]
			call.approved = data.Decision == event.Allow
			call.optionID = data.OptionID
		case event.ToolFinished:
			result, err := history.Result(h.ctx, h.engine.Ledger, h.head, data)
			if err != nil {
				return err
			}
			h.byOurID[data.CallID].result = &result
		}
	}
	return nil
}

// observe notes an event that a driver or the ledger has, and reports whether it is new.
func (h *host) observe(data event.Payload) bool {
	if message, ok := data.(event.Message); ok && strings.TrimSpace(message.Text) != "" {
		h.answer = message.Text
		h.answerIsFinal = h.answerIsFinal || !h.known[eventIDOf(data)]
	}
	key := eventIDOf(data)
	isNew := !h.known[key] || key.id == ""
	h.known[key] = true
	return isNew
}

func (h *host) turn() (*provider.Turn, error) {
	turn := &provider.Turn{
		Session:    h.head.Ref,
		ID:         h.active.ID,
		Agent:      new(h.agent.Agent),
		Checkpoint: h.head.Binding.Checkpoint,
		Step:       h.modelCalls,
		Child:      h.head.Child,
	}
	if h.active.Compaction.Running() {
		return turn, nil
	}
	details, err := h.engine.Ledger.Details(h.ctx, h.head)
	turn.Workspace = details.Workspace
	turn.Agent.Instructions = strings.TrimSpace(turn.Agent.Instructions + "\n\n" + details.Instructions)
	return turn, err
}

func (h *host) accepted() (event.TurnAccepted, error) {
	return ledger.PayloadAt[event.TurnAccepted](h.ctx, h.engine.Ledger, h.head, h.inputSeq)
}

func (h *host) Input() ([]event.Part, error) {
	if h.chunk != nil {
		return h.chunk.prompt, nil
	}
	accepted, err := h.accepted()
	return history.Prompt(event.Entry{Content: accepted.Input, OutputSchema: accepted.OutputSchema}), err
}

func (h *host) Seed() (string, error) {
	if h.chunk != nil {
		return "", nil
	}
	return history.Seed(h.ctx, h.engine.Ledger, h.head, h.active.StartedSeq-1)
}

func (h *host) History() ([]event.Entry, error) {
	if h.chunk != nil {
		return []event.Entry{{Role: event.UserRole, Content: h.chunk.prompt}}, nil
	}
	entries, _, err := history.Read(h.ctx, h.engine.Ledger, h.head, history.Current(h.head, h.head.Seq))
	history.CloseCalls(entries)
	return entries, err
}

func (h *host) Result(providerCallID string) (event.Result, bool) {
	if call := h.calls[providerCallID]; call != nil && call.result != nil {
		return *call.result, true
	}
	return event.Result{}, false
}

func (h *host) Approved(providerCallID string) bool {
	call := h.calls[providerCallID]
	return call != nil && call.approved
}
