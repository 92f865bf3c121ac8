package recording

import (
	"fmt"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// builder takes one event at a time.
type builder struct {
	Session
	// metadata is the session's, and hasChanged means that no turn or call has been given it yet.
	metadata   event.Metadata
	hasChanged bool
	turns      map[string]*Turn
	calls      map[string]*Call
	// step numbers the model's answers, through the whole session.
	step int
}

func build(events []event.Event) (*builder, error) {
	b := &builder{turns: map[string]*Turn{}, calls: map[string]*Call{}}
	for _, ev := range events {
		payload, err := ev.Payload()
		if err != nil {
			return b, fmt.Errorf("event %d cannot be read: %w", ev.Seq, err)
		}
		b.addToSession(ev, payload)
		if turn := b.turns[ev.TurnID]; turn != nil {
			b.addToTurn(turn, ev, payload)
			b.addToCall(ev.Seq, payload)
		}
	}
	return b, nil
}

func (b *builder) addToSession(ev event.Event, payload event.Payload) {
	switch data := payload.(type) {
	case event.SessionOpened:
		b.SessionOpened = data
		b.metadata = data.Metadata
	case event.SessionUpdated:
		b.metadata = data.Metadata
		b.hasChanged = true
	case event.TurnAccepted:
		if data.Kind == event.MessageTurn {
			b.turns[ev.TurnID] = &Turn{ID: ev.TurnID, TurnAccepted: data}
		}
	}
}

func (b *builder) addToTurn(turn *Turn, ev event.Event, payload event.Payload) {
	switch data := payload.(type) {
	case event.TurnStarted:
		turn.SessionMetadata = b.metadata
		b.hasChanged = false
		turn.StartedSeq = ev.Seq
		turn.StartedAt = ev.Time
		b.Turns = append(b.Turns, turn)
	case event.ModelResponded:
		b.step++
	case event.ToolRequested:
		b.addCall(turn, &Call{ToolRequested: data, At: ev.Time})
	case event.AgentToolCall:
		turn.OwnCalls++
	case event.UsageRecorded:
		turn.addCost(data)
	case event.TurnCompleted:
		turn.Status = Completed
		turn.Answer = data.Output
	case event.TurnFailed:
		turn.Status = Failed
		turn.Failure = &data.Error
	case event.TurnCancelled:
		turn.Status = Cancelled
	}
}

func (b *builder) addCall(turn *Turn, call *Call) {
	if call.Runner == event.ByProvider {
		turn.OwnCalls++
		return
	}
	// A provider that runs the loop has no event for a step, but a step's calls are committed together.
	if last := len(turn.Calls) - 1; last >= 0 && !turn.Calls[last].At.Equal(call.At) {
		b.step++
	}
	call.Step = b.step
	b.calls[call.CallID] = call
	turn.Calls = append(turn.Calls, call)
}

func (t *Turn) addCost(recorded event.UsageRecorded) {
	if recorded.SessionID != "" || recorded.Change.CostUSD == nil {
		return
	}
	change, _ := decimal.NewFromString(*recorded.Change.CostUSD)
	if t.Cost != nil {
		change = change.Add(*t.Cost)
	}
	t.Cost = &change
}

// call returns one that nobody keeps for an id that is not known, such as a child session's.
func (b *builder) call(id string) *Call {
	if call := b.calls[id]; call != nil {
		return call
	}
	return &Call{}
}

func (b *builder) addToCall(seq int64, payload event.Payload) {
	switch data := payload.(type) {
	case event.ApprovalRequested:
		call := b.call(data.CallID)
		call.wasAsked = true
		call.GateSeq = seq
		call.Approvers = data.Approvers
		call.OverLimit = data.OverLimit
	case event.ApprovalEdited:
		b.call(data.CallID).Edited = data.Arguments
	case event.ApprovalResolved:
		b.call(data.CallID).wasAsked = true
		b.call(data.CallID).Resolved = &data
	case event.ToolStarted:
		b.call(data.CallID).start(seq)
	case event.ResultRequested:
		b.call(data.CallID).start(seq)
	case event.ToolFinished:
		b.finish(b.call(data.CallID), seq, data)
	}
}

func (c *Call) start(seq int64) {
	if !c.HasRun {
		c.GateSeq = seq
	}
	c.HasRun = true
}

func (b *builder) finish(call *Call, seq int64, finished event.ToolFinished) {
	call.Finished = finished
	if call.GateSeq == 0 {
		call.GateSeq = seq
	}
	if b.hasChanged && call.HasRun {
		call.Metadata = b.metadata.OrEmpty()
		b.hasChanged = false
	}
}
