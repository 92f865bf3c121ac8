package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/preview"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

type fields = map[string]any

// aguiRun tells a turn from its start, and leaves out what the front end's messages show that it has.
type aguiRun struct {
	server *Server
	out    *frames
	who    caller
	input  AGUIInput
	turnID string

	// The front end has these texts by message, and these calls and their results.
	texts           map[string]string
	called, results map[string]bool
	// requests holds the calls that it has not been told of yet.
	requests map[string]session.ToolRequested

	text preview.Text
	// open is the message that has started and not ended, and parent the one that calls belong to.
	open, parent   string
	started, ended bool
}

func startAGUIRun(s *Server, out *frames, who caller, input AGUIInput, turnID string) *aguiRun {
	r := &aguiRun{
		server: s, out: out, who: who, input: input, turnID: turnID,
		texts: map[string]string{}, called: map[string]bool{}, results: map[string]bool{}, requests: map[string]session.ToolRequested{},
	}
	for _, message := range input.Messages {
		r.texts[message.ID], r.results[message.ToolCallID] = message.text(), true
		for _, call := range message.ToolCalls {
			r.called[call.ID] = true
		}
	}
	r.send("RUN_STARTED", fields{"threadId": input.ThreadID, "runId": input.RunID})
	return r
}

func (r *aguiRun) send(eventType string, event fields) {
	if event["type"] = eventType; !r.ended {
		_ = r.out.data("", event)
	}
}

// messageID is unique in the thread, which a provider's need not be.
func (r *aguiRun) messageID(id string) string { return "msg_" + session.Digest(r.turnID, id) }

func (r *aguiRun) say(id, text string) {
	if text == "" {
		return
	}
	if r.open != id {
		r.closeMessage()
		r.send("TEXT_MESSAGE_START", fields{"messageId": id, "role": session.AssistantRole})
	}
	r.open = id
	r.send("TEXT_MESSAGE_CONTENT", fields{"messageId": id, "delta": text})
}

func (r *aguiRun) closeMessage() {
	if r.open != "" {
		r.send("TEXT_MESSAGE_END", fields{"messageId": r.open})
	}
	r.open = ""
}

func (r *aguiRun) delta(delta ledger.Delta) error {
	id := r.messageID(delta.MessageID)
	if _, has := r.texts[id]; r.started && !has && r.text.Delta(id, delta.Attempt, delta.Offset, delta.Text) {
		r.say(id, delta.Text)
	}
	return r.out.gone
}

// message gives a text whose preview was lost a new id, since AG-UI cannot take text back.
func (r *aguiRun) message(message session.Message) {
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
	r.say(id, rest)
	if r.closeMessage(); message.Text != "" {
		r.parent = id
	}
}

func (r *aguiRun) call(callID string) {
	request := r.requests[callID]
	if r.parent = cmp.Or(r.parent, r.messageID(callID)); !r.called[callID] {
		r.called[callID] = true
		r.send("TOOL_CALL_START", fields{"toolCallId": callID, "toolCallName": request.Name, "parentMessageId": r.parent})
		r.send("TOOL_CALL_ARGS", fields{"toolCallId": callID, "delta": string(request.Arguments)})
		r.send("TOOL_CALL_END", fields{"toolCallId": callID})
	}
	delete(r.requests, callID)
}

// result says nothing of a call that the front end was never told of, which it might run.
func (r *aguiRun) result(finished session.ToolFinished) {
	if id := finished.CallID; r.called[id] && !r.results[id] {
		r.results[id] = true
		r.send("TOOL_CALL_RESULT", fields{"messageId": "result_" + id, "toolCallId": id, "role": "tool", "content": finished.Output})
	}
}

// closeEarlierCalls says how calls ended that were answered together with a new message, which interrupted their turn.
func (r *aguiRun) closeEarlierCalls(ctx context.Context, head session.Head) {
	for _, resume := range r.input.Resume {
		if id := strings.TrimSuffix(resume.InterruptID, outcomeSuffix); r.called[id] && head.Call(id) == nil {
			if story, err := r.server.Engine.Ledger.Story(ctx, head, id); err == nil && story.TurnID != r.turnID {
				r.result(story.Finished)
			}
		}
	}
}

func (r *aguiRun) event(event session.Event) error {
	if event.TurnID != r.turnID {
		return nil
	}
	data, err := event.Payload()
	switch data := data.(type) {
	case session.TurnStarted:
		r.started = true
	case session.Message:
		r.message(data)
	case session.ToolRequested:
		// A front end runs what it is told of, so it hears of its own tools only once they have passed the gate.
		if r.requests[data.CallID] = data; data.Runner != session.ByClient {
			r.call(data.CallID)
		}
	case session.ResultRequested:
		r.call(data.CallID)
	case session.ToolFinished:
		r.result(data)
		r.parent = ""
	case session.TurnCompleted:
		r.finish(fields{"type": "success"}, data.Usage.Tokens)
	case session.TurnCancelled:
		r.finish(fields{"type": "cancelled"}, data.Usage.Tokens)
	case session.TurnFailed:
		r.fail(data.Error)
	}
	return cmp.Or(err, r.out.gone)
}

func (r *aguiRun) finish(outcome fields, tokens session.Tokens) {
	event := fields{"threadId": r.input.ThreadID, "runId": r.input.RunID, "outcome": outcome}
	if tokens.Input != nil && tokens.Output != nil {
		event["usage"] = []fields{{"inputTokens": tokens.AllInput(), "outputTokens": *tokens.Output, "totalTokens": tokens.AllInput() + *tokens.Output}}
	}
	r.closeMessage()
	r.send("RUN_FINISHED", event)
	r.ended = true
}

func (r *aguiRun) fail(failure session.Failure) {
	r.closeMessage()
	r.send("RUN_ERROR", fields{"code": failure.Code, "message": failure.Message})
	r.ended = true
}

// giveUp ends a run that is not complete, since a client takes a stream that merely stops for a success.
func (r *aguiRun) giveUp() {
	r.fail(session.Failure{Code: "unfinished", Message: "the stream ended before the turn did; run again with the same messages to go on"})
}

// caughtUp ends the run if the turn waits for the front end. It stays for an async tool, and for an approval that is another's to give.
func (r *aguiRun) caughtUp(ctx context.Context, head session.Head) (bool, error) {
	if r.ended || !head.IsActive(r.turnID) || head.Status() != session.Waiting {
		return r.ended, nil
	}
	pending, err := r.server.pending(ctx, head, session.PendingStates...)
	var interrupts []fields
	var toRun []string
	for _, call := range pending {
		if call.Kind != "result" && r.who.has(scopeApprove) {
			interrupts = append(interrupts, r.interrupt(call))
		} else if call.Kind == "result" && call.Runner == session.ByClient {
			toRun = append(toRun, call.CallID)
		}
	}
	switch {
	case err != nil:
	case interrupts != nil:
		r.finish(fields{"type": "interrupt", "interrupts": interrupts}, session.Tokens{})
	case toRun != nil:
		r.finish(fields{"type": "success", "pendingToolCallIds": toRun}, session.Tokens{})
	}
	return r.ended, err
}

var (
	approvalSchema   = json.RawMessage(`{"type":"object","required":["approved"],"properties":{"approved":{"type":"boolean"},"reason":{"type":"string"},"remember":{"type":"boolean"}}}`)
	resolutionSchema = json.RawMessage(`{"type":"object","required":["output"],"properties":{"output":{"type":"string"},"is_error":{"type":"boolean"}}}`)
)

func (r *aguiRun) interrupt(call Pending) fields {
	interrupt := fields{
		"id": call.CallID, "reason": "tool_call", "message": fmt.Sprintf("Allow %s?", call.Name), "responseSchema": approvalSchema,
		"metadata": fields{"name": call.Name, "arguments": string(call.Arguments)},
	}
	if call.Kind == "resolution" {
		interrupt["id"] = call.CallID + outcomeSuffix
		interrupt["reason"], interrupt["message"], interrupt["responseSchema"] = "input_required", fmt.Sprintf("How did %s end?", call.Name), resolutionSchema
	}
	if r.called[call.CallID] {
		interrupt["toolCallId"] = call.CallID
	}
	return interrupt
}
