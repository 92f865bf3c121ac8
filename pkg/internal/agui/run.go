package agui

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/preview"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type fields = map[string]any

// run streams a turn from its start. It leaves out whatever the front end's messages show that it already has.
type run struct {
	turns  *turns.Service
	out    *follow.Frames
	who    auth.Caller
	input  Input
	turnID string

	// What the front end already has: texts by message id, and calls and results by call id.
	texts           map[string]string
	called, results map[string]bool
	// requests holds the calls that have not been sent to the front end yet.
	requests map[string]event.ToolRequested

	text preview.Text
	// open is the message that has started and not ended, and parent the one that calls belong to.
	open, parent string
	ended        bool
}

func (r *run) send(eventType string, event fields) {
	event["type"] = eventType
	if !r.ended {
		_ = r.out.Data("", event)
	}
}

// messageID is unique in the thread, which a provider's need not be.
func (r *run) messageID(id string) string { return "msg_" + ids.Digest(r.turnID, id) }

func (r *run) sendText(id, text string) {
	if text == "" {
		return
	}
	if r.open != id {
		r.closeMessage()
		r.send("TEXT_MESSAGE_START", fields{"messageId": id, "role": event.AssistantRole})
	}
	r.open = id
	r.send("TEXT_MESSAGE_CONTENT", fields{"messageId": id, "delta": text})
}

func (r *run) closeMessage() {
	if r.open != "" {
		r.send("TEXT_MESSAGE_END", fields{"messageId": r.open})
	}
	r.open = ""
}

func (r *run) Delta(turnID string, delta ledger.Delta) error {
	id := r.messageID(delta.MessageID)
	if _, has := r.texts[id]; turnID == r.turnID && !has && r.text.Delta(id, delta.Attempt, delta.Offset, delta.Text) {
		r.sendText(id, delta.Text)
	}
	return r.out.Err()
}

// sendMessage sends the rest of a finished message. If the text sent so far was from a failed attempt, the message is
// sent again under a new id, because AG-UI cannot take text back.
func (r *run) sendMessage(message event.Message) {
	id := r.messageID(message.MessageID)
	rest, anew := r.text.Whole(id, message.Text)
	if had, has := r.texts[id]; has {
		var continues bool
		rest, continues = strings.CutPrefix(message.Text, had)
		anew = !continues
	}
	if anew {
		id += "_anew"
		rest = strings.TrimPrefix(message.Text, r.texts[id])
	}
	r.sendText(id, rest)
	r.closeMessage()
	if message.Text != "" {
		r.parent = id
	}
}

func (r *run) sendCall(callID string) {
	request := r.requests[callID]
	r.parent = cmp.Or(r.parent, r.messageID(callID))
	if !r.called[callID] {
		r.called[callID] = true
		r.send("TOOL_CALL_START", fields{"toolCallId": callID, "toolCallName": request.Name, "parentMessageId": r.parent})
		r.send("TOOL_CALL_ARGS", fields{"toolCallId": callID, "delta": string(request.Arguments)})
		r.send("TOOL_CALL_END", fields{"toolCallId": callID})
	}
	delete(r.requests, callID)
}

// sendResult skips a call that was never sent to the front end. Sending it now might make the front end run it.
func (r *run) sendResult(finished event.ToolFinished) {
	if id := finished.CallID; r.called[id] && !r.results[id] {
		r.results[id] = true
		r.send(
			"TOOL_CALL_RESULT",
			fields{"messageId": "result_" + id, "toolCallId": id, "role": "tool", "content": finished.Output},
		)
	}
}

// closeEarlierCalls sends the results of calls from an earlier turn. That is needed when one run both answers a call
// and brings a new message, which interrupts the call's turn.
func (r *run) closeEarlierCalls(ctx context.Context, head session.Head) {
	for _, resume := range r.input.Resume {
		if id := resume.callID(); r.called[id] && head.Call(id) == nil {
			if history, err := r.turns.Engine.Ledger.CallHistory(ctx, head, id); err == nil && history.TurnID != r.turnID {
				r.sendResult(history.Finished)
			}
		}
	}
}

func (r *run) Event(ev event.Event) error {
	if ev.TurnID != r.turnID {
		return nil
	}
	data, err := ev.Payload()
	switch data := data.(type) {
	case event.Message:
		r.sendMessage(data)
	case event.ToolRequested:
		// A front end runs any call that it receives, so calls to its own tools are sent only once they pass the gate.
		r.requests[data.CallID] = data
		if data.Runner != event.ByClient {
			r.sendCall(data.CallID)
		}
	case event.ApprovalEdited:
		if request, isUnsent := r.requests[data.CallID]; isUnsent {
			request.Arguments = data.Arguments
			r.requests[data.CallID] = request
		}
	case event.ResultRequested:
		if data.SessionID != "" && data.Runner != event.ByClient {
			break
		}
		if data.SessionID != "" {
			r.requests[data.CallID] = event.ToolRequested{ToolName: data.ToolName, Arguments: data.Arguments}
		}
		r.sendCall(data.CallID)
	case event.ToolFinished:
		r.sendResult(data)
		r.parent = ""
	case event.TurnCompleted:
		r.finish(fields{"type": "success"}, data.Usage.Tokens)
	case event.TurnCancelled:
		r.finish(fields{"type": "cancelled"}, data.Usage.Tokens)
	case event.TurnFailed:
		r.fail(data.Error)
	}
	if r.ended {
		return follow.ErrComplete
	}
	return cmp.Or(err, r.out.Err())
}

func (r *run) finish(outcome fields, tokens usage.Tokens) {
	event := fields{"threadId": r.input.ThreadID, "runId": r.input.RunID, "outcome": outcome}
	if tokens.Input != nil && tokens.Output != nil {
		event["usage"] = []fields{
			{
				"inputTokens":  tokens.AllInput(),
				"outputTokens": *tokens.Output,
				"totalTokens":  tokens.AllInput() + *tokens.Output,
			},
		}
	}
	r.closeMessage()
	r.send("RUN_FINISHED", event)
	r.ended = true
}

func (r *run) fail(failure event.Failure) {
	r.closeMessage()
	r.send("RUN_ERROR", fields{"code": failure.Code, "message": failure.Message})
	r.ended = true
}

// failIfUnfinished sends an error unless the run has ended. A client would take a stream that just stops for a success.
func (r *run) failIfUnfinished() {
	r.fail(event.Failure{
		Code:    "unfinished",
		Message: "the stream ended before the turn did; run again with the same messages to go on",
	})
}

// CaughtUp ends the run if the turn waits for the front end. The run stays open while the turn waits for an async tool,
// or for an approval that this caller may not give, or has given already.
func (r *run) CaughtUp(ctx context.Context, head session.Head) (bool, error) {
	if !head.IsWaiting(r.turnID) {
		return false, nil
	}
	pending, err := r.turns.AllPending(ctx, head)
	var interrupts []fields
	var toRun []string
	for _, call := range pending {
		hasVoted := slices.ContainsFunc(call.Votes, func(vote event.Author) bool { return vote.KeyID == r.who.ID })
		if call.Kind != "result" && r.who.Has(auth.ScopeApprove) && !hasVoted {
			interrupts = append(interrupts, r.interrupt(call))
		} else if call.Kind == "result" && call.Runner == event.ByClient {
			toRun = append(toRun, call.CallID)
		}
	}
	switch {
	case err != nil:
	case interrupts != nil:
		r.finish(fields{"type": "interrupt", "interrupts": interrupts}, usage.Tokens{})
	case toRun != nil:
		r.finish(fields{"type": "success", "pendingToolCallIds": toRun}, usage.Tokens{})
	}
	return r.ended, err
}

func (r *run) interrupt(call turns.Pending) fields {
	interrupt := fields{
		"id":             interruptID(call.CallID, call.Kind == "resolution", call.Revision),
		"reason":         "tool_call",
		"message":        fmt.Sprintf("Allow %s?", call.Name),
		"responseSchema": approvalSchema,
		"metadata":       fields{"name": call.Name, "arguments": string(call.Arguments)},
	}
	if call.OverLimit != "" {
		interrupt["message"] = fmt.Sprintf("Allow %s, although %s?", call.Name, call.OverLimit)
	}
	if call.Kind == "resolution" {
		interrupt["reason"] = "input_required"
		interrupt["message"] = fmt.Sprintf("How did %s end?", call.Name)
		interrupt["responseSchema"] = resolutionSchema
	}
	if r.called[call.CallID] {
		interrupt["toolCallId"] = call.CallID
	}
	return interrupt
}

func newRun(service *turns.Service, out *follow.Frames, who auth.Caller, input Input, turnID string) *run {
	r := &run{
		turns:    service,
		out:      out,
		who:      who,
		input:    input,
		turnID:   turnID,
		texts:    map[string]string{},
		called:   map[string]bool{},
		results:  map[string]bool{},
		requests: map[string]event.ToolRequested{},
	}
	for _, message := range input.Messages {
		r.texts[message.ID] = message.text()
		r.results[message.ToolCallID] = true
		for _, call := range message.ToolCalls {
			r.called[call.ID] = true
		}
	}
	r.send("RUN_STARTED", fields{"threadId": input.ThreadID, "runId": input.RunID})
	return r
}

var (
	approvalSchema = json.RawMessage(
		`{"type":"object","required":["approved"],"properties":` +
			`{"approved":{"type":"boolean"},"reason":{"type":"string"},"remember":{"type":"boolean"}}}`,
	)
	resolutionSchema = json.RawMessage(
		`{"type":"object","required":["output"],"properties":{"output":{"type":"string"},"is_error":{"type":"boolean"}}}`,
	)
)
