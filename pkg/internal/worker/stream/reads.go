package stream

import (
	"fmt"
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
	for ev, err := range h.engine.Ledger.Events(h.ctx, h.head, from, h.head.Seq) {
		if err != nil {
			return err
		}
		data, err := ev.Payload()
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
		case event.AgentToolCall:
			h.hasActed = true
		case event.ModelResponded:
			h.modelCalls++
		case event.AnswerRejected:
			h.rejected = data
			h.rejectedSeq = ev.Seq
			h.answerIsFinal = false
		case event.ToolRequested:
			h.hasActed = true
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
	if _, isCall := data.(event.AgentToolCall); isCall {
		h.hasActed = true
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
		Agent:      new(*h.model),
		Checkpoint: h.head.Binding.Checkpoint,
		Step:       h.modelCalls,
		Rounds:     h.active.Rounds,
		Failures:   h.active.Streak.Failures,
		Silences:   h.active.Streak.Silences,
		Compacted:  h.active.Compacted,
		Child:      h.head.Child,
	}
	// To the provider, each run is a turn of its own.
	if h.active.Reruns > 0 {
		turn.ID = fmt.Sprintf("%s-r%d", turn.ID, h.active.Reruns)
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
	input := event.Entry{Content: accepted.Input, OutputSchema: accepted.OutputSchema}
	if h.rejectedSeq > 0 {
		input.Content = []event.Part{{Type: event.TextPart, Text: h.rejected.Reason}}
	}
	return history.Prompt(input), err
}

func (h *host) Seed() (string, error) {
	if h.chunk != nil || h.active.Unseeded && h.rejectedSeq == 0 {
		return "", nil
	}
	return history.Seed(h.ctx, h.engine.Ledger, h.head, max(h.active.StartedSeq, h.rejectedSeq)-1)
}

func (h *host) History() ([]event.Entry, error) {
	if h.chunk != nil {
		return []event.Entry{{Role: event.UserRole, Content: h.chunk.prompt}}, nil
	}
	whole := history.Current(h.head, h.head.Seq)
	whole.ForModel = h.model.ModelKey()
	entries, _, err := history.Read(h.ctx, h.engine.Ledger, h.head, whole)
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
