package stream

import (
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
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

func (h *host) reader() *ledger.Reader { return h.engine.Ledger.Reader(h.head) }

// conversationReader reads no further than the start of this hop.
func (h *host) conversationReader() *ledger.Reader {
	if h.conversation != nil {
		return h.conversation
	}
	return h.reader()
}

// readTurnSoFar goes through the cache, so a worker that had the last step too reads only what has happened since.
// Any other reads nothing from before the last compaction.
func (h *host) readTurnSoFar() error {
	resume := h.active.Resume
	h.readThrough = max(h.active.StartedSeq, resume.Seq) - 1
	h.modelCalls = resume.ModelCalls
	from := h.readThrough + 1
	isOwnLoop := h.active.Pin.Mode == session.OwnLoop
	if isOwnLoop {
		from = min(from, h.head.HistoryFrom)
	}
	reader, err := h.engine.Ledger.CachedReader(h.ctx, h.head, from)
	if err != nil {
		return err
	}
	if isOwnLoop {
		h.conversation = reader
	}
	if err := h.catchUp(reader); err != nil || h.answerSeq > 0 || resume.AnswerSeq == 0 {
		return err
	}
	message, err := ledger.PayloadAt[event.Message](h.ctx, reader, resume.AnswerSeq)
	h.answer = message.Text
	h.answerSeq = resume.AnswerSeq
	return err
}

// catchUp reads the turn's events that the host has not read yet.
func (h *host) catchUp(reader *ledger.Reader) error {
	defer func() { h.readThrough = h.head.Seq }()
	for ev, err := range reader.Events(h.ctx, h.readThrough+1, h.head.Seq) {
		if err != nil {
			return err
		}
		switch data := ev.Payload.(type) {
		case event.Message, event.Reasoning:
			if !h.known[eventIDOf(data)] {
				h.observe(data)
			}
			if isAnswer(data) {
				h.answerSeq = ev.Seq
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
			// A child session's call is not among them.
			if call := h.byOurID[data.CallID]; call != nil {
				call.approved = data.Decision == event.Allow
				call.optionID = data.OptionID
			}
		case event.ToolFinished:
			result, err := history.Result(h.ctx, reader, data)
			if err != nil {
				return err
			}
			h.byOurID[data.CallID].result = &result
		}
	}
	return nil
}

func isAnswer(data event.Payload) bool {
	message, isMessage := data.(event.Message)
	return isMessage && strings.TrimSpace(message.Text) != ""
}

// observe notes an event that a driver or the ledger has, and reports whether it is new.
func (h *host) observe(data event.Payload) bool {
	if isAnswer(data) {
		h.answer = data.(event.Message).Text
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
	h.setting.Metadata = details.Metadata
	turn.Workspace = details.Workspace
	turn.Agent.AddInstructions(details.Instructions)
	if err != nil || !h.hasInstructions {
		return turn, err
	}
	accepted, err := h.accepted()
	turn.Agent.AddInstructions(accepted.Instructions)
	return turn, err
}

func (h *host) accepted() (event.TurnAccepted, error) {
	return ledger.PayloadAt[event.TurnAccepted](h.ctx, h.conversationReader(), h.inputSeq)
}

func (h *host) Input() ([]event.Part, error) {
	if h.chunk != nil {
		return h.chunk.prompt, nil
	}
	accepted, err := h.accepted()
	input := event.Entry{Content: accepted.Input, Context: accepted.Context, OutputSchema: accepted.OutputSchema}
	if h.rejectedSeq > 0 {
		input.Context = ""
		input.Content = []event.Part{{Type: event.TextPart, Text: h.rejected.Reason}}
	}
	return history.Prompt(input), err
}

func (h *host) Seed() (string, error) {
	if h.chunk != nil || h.active.Unseeded && h.rejectedSeq == 0 {
		return "", nil
	}
	return history.Seed(h.ctx, h.reader(), max(h.active.StartedSeq, h.rejectedSeq)-1)
}

func (h *host) History() ([]event.Entry, error) {
	if h.chunk != nil {
		return []event.Entry{{Role: event.UserRole, Content: h.chunk.prompt}}, nil
	}
	return history.ForModel(h.ctx, h.conversationReader(), history.Current(h.head, h.head.Seq), h.model.ModelKey())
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
