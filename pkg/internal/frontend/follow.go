package frontend

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/preview"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const heldUpNotice = "An earlier request is still waiting for a person's approval. " +
	"Your message is saved, and will be answered after that."

// Stream shows a turn from its start, as it is written. It reports whether the view is complete.
func (s Service) Stream(ctx context.Context, out *follow.Frames, turn Turn, view View) (isComplete bool) {
	reader := newReader(s.Turns, turn.ID, view)
	s.Follower.Stream(ctx, out, reader, turn.Head, turn.AcceptedSeq, s.MaxStream)
	return reader.isComplete
}

// Wait is Stream without previews, for at most some time. With none, it shows what has happened so far.
func (s Service) Wait(ctx context.Context, turn Turn, view View, limit time.Duration) (isComplete bool, _ error) {
	reader := newReader(s.Turns, turn.ID, view)
	err := s.Follower.Wait(ctx, reader, turn.Head, turn.AcceptedSeq, limit)
	return reader.isComplete, err
}

// reader turns one turn's events and deltas into updates.
type reader struct {
	turns  *turns.Service
	turnID string
	view   View

	text       preview.Text
	calls      map[string]Call
	isComplete bool
	// reasonings counts the turn's. hasReasoned means that one has come since the last message or result.
	reasonings  int
	hasReasoned bool
}

func newReader(service *turns.Service, turnID string, view View) *reader {
	return &reader{turns: service, turnID: turnID, view: view, calls: map[string]Call{}}
}

func (r *reader) show(update any) error {
	r.isComplete = r.isComplete || update != nil && r.view.Show(update)
	if r.isComplete {
		return follow.ErrComplete
	}
	return nil
}

func (r *reader) messageID(id string) string { return "msg_" + ids.Digest(r.turnID, id) }

func (r *reader) nextReasoningID() string {
	return "reasoning_" + ids.Digest(r.turnID, strconv.Itoa(r.reasonings))
}

func (r *reader) Delta(turnID string, delta ledger.Delta) error {
	id := r.messageID(delta.MessageID)
	if turnID != r.turnID || !r.text.Delta(id, delta.Attempt, delta.Offset, delta.Text) {
		return nil
	}
	update := Preview{MessageID: id, Text: delta.Text}
	// In a replay, the reasoning has come ahead of the deltas.
	if delta.Reasoned && delta.Offset == 0 && !r.hasReasoned {
		update.ReasoningID = r.nextReasoningID()
	}
	return r.show(update)
}

func (r *reader) Event(ev event.Event) error {
	if ev.TurnID != r.turnID {
		return nil
	}
	data, err := ev.Payload()
	if err != nil {
		return err
	}
	return r.show(r.updateOf(data))
}

func (r *reader) updateOf(data event.Payload) any {
	switch data := data.(type) {
	case event.Message:
		message := Message{ID: r.messageID(data.MessageID), Text: data.Text}
		message.Rest, message.Anew = r.text.Whole(message.ID, data.Text)
		r.hasReasoned = false
		return message
	case event.Reasoning:
		reasoning := Reasoning{r.nextReasoningID(), data.Text}
		r.reasonings++
		r.hasReasoned = true
		return reasoning
	case event.UsageRecorded:
		return Spent{data.Change.Tokens}
	case event.TurnCompleted:
		return Ended{Status: session.Completed, StopReason: data.StopReason, OutputJSON: data.OutputJSON, Usage: data.Usage}
	case event.TurnFailed:
		return Ended{Status: session.Failed, Failure: data.Error, Usage: data.Usage}
	case event.TurnCancelled:
		return Ended{Status: session.Cancelled, Usage: data.Usage}
	default:
		return r.callUpdateOf(data)
	}
}

func (r *reader) callUpdateOf(data event.Payload) any {
	switch data := data.(type) {
	case event.ToolRequested:
		r.calls[data.CallID] = Call{data.CallID, data.Name, data.Arguments, data.Runner == event.ByClient, false}
		return Requested{r.calls[data.CallID]}
	case event.ToolStarted:
		return Started{r.calls[data.CallID]}
	case event.ApprovalRequested:
		call := Call{data.CallID, data.Name, data.Arguments, r.calls[data.CallID].IsClients, data.SessionID != ""}
		r.calls[call.ID] = call
		return Asked{call, approvalID(call.ID, data.Revision)}
	case event.ApprovalVoted:
		return Answered{Call: r.calls[data.CallID]}
	case event.ApprovalEdited:
		call := r.calls[data.CallID]
		call.Arguments = data.Arguments
		r.calls[data.CallID] = call
		return Answered{Call: call}
	case event.ApprovalResolved:
		return Answered{r.calls[data.CallID], &data}
	case event.ResultRequested:
		if data.Runner != event.ByClient {
			return nil
		}
		if data.SessionID != "" {
			r.calls[data.CallID] = Call{data.CallID, data.Name, data.Arguments, true, true}
		}
		return Released{r.calls[data.CallID]}
	case event.ToolFinished:
		r.hasReasoned = false
		call := r.calls[data.CallID]
		delete(r.calls, data.CallID)
		return Finished{call, data.Result}
	default:
		return nil
	}
}

func (r *reader) CaughtUp(ctx context.Context, head session.Head) (bool, error) {
	isQueued := slices.Contains(head.Queue, r.turnID)
	if head.Status() != session.Waiting || !isQueued && !head.IsActive(r.turnID) {
		return false, nil
	}
	pending, err := r.turns.AllPending(ctx, head)
	switch {
	case err != nil:
	case !isQueued:
		r.isComplete = r.view.Show(Waiting{pending})
	case slices.ContainsFunc(pending, waitsForPerson):
		notice := Message{ID: r.messageID("held up"), Text: heldUpNotice, Rest: heldUpNotice}
		r.isComplete = r.view.Show(HeldUp{notice})
	}
	return r.isComplete, err
}
