package agui

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type fields = map[string]any

const reasoningRole = "reasoning"

// run shows a turn from its start. It leaves out whatever the front end's messages show that it already has.
type run struct {
	ctx           context.Context
	out           *follow.Frames
	input         Input
	endsAtAnyWait bool

	// What the front end already has: texts by message id, and calls and results by call id.
	texts           map[string]string
	called, results map[string]bool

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

func (r *run) Show(update any) bool {
	switch update := update.(type) {
	case frontend.Preview:
		if _, has := r.texts[update.MessageID]; !has {
			// A front end lists messages as they start, so an empty one keeps the reasoning's place.
			r.sendReasoning(frontend.Reasoning{ID: update.ReasoningID})
			r.sendText(update.MessageID, update.Text)
		}
	case frontend.Message:
		r.sendMessage(update)
	case frontend.Reasoning:
		r.sendReasoning(update)
	case frontend.Requested:
		// A front end runs any call that it receives, so calls to its own tools are sent only once they pass the gate.
		if !update.IsClients {
			r.sendCall(update.Call)
		}
	case frontend.Released:
		r.sendCall(update.Call)
	case frontend.Finished:
		r.sendResult(update.ID, update.Output)
		r.parent = ""
	case frontend.Waiting:
		r.finishIfAsked(update.Pending)
	case frontend.HeldUp:
		r.sendMessage(update.Message)
		r.finish(fields{"type": "success"}, usage.Tokens{})
	case frontend.Ended:
		r.end(update)
	}
	return r.ended
}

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

// sendMessage sends the rest of a finished message. If the text sent so far was from a failed attempt, the message is
// sent again under a new id, because AG-UI cannot take text back.
func (r *run) sendMessage(message frontend.Message) {
	if had, has := r.texts[message.ID]; has {
		var continues bool
		message.Rest, continues = strings.CutPrefix(message.Text, had)
		message.Anew = !continues
	}
	if message.Anew {
		message.ID += "_anew"
		message.Rest = strings.TrimPrefix(message.Text, r.texts[message.ID])
	}
	r.sendText(message.ID, message.Rest)
	r.closeMessage()
	if message.Text != "" {
		r.parent = message.ID
	}
}

func (r *run) sendReasoning(reasoning frontend.Reasoning) {
	if reasoning.ID == "" || r.texts[reasoning.ID] != "" {
		return
	}
	r.send("REASONING_START", fields{"messageId": reasoning.ID})
	r.send("REASONING_MESSAGE_START", fields{"messageId": reasoning.ID, "role": reasoningRole})
	if reasoning.Text != "" {
		r.send("REASONING_MESSAGE_CONTENT", fields{"messageId": reasoning.ID, "delta": reasoning.Text})
	}
	r.send("REASONING_MESSAGE_END", fields{"messageId": reasoning.ID})
	r.send("REASONING_END", fields{"messageId": reasoning.ID})
}

// parentID is for the message of a call that the model made without a word.
func parentID(callID string) string { return "msg_" + callID }

func resultID(callID string) string { return "result_" + callID }

func (r *run) sendCall(call frontend.Call) {
	r.parent = cmp.Or(r.parent, parentID(call.ID))
	if r.called[call.ID] {
		return
	}
	r.called[call.ID] = true
	r.send("TOOL_CALL_START", fields{"toolCallId": call.ID, "toolCallName": call.Name, "parentMessageId": r.parent})
	r.send("TOOL_CALL_ARGS", fields{"toolCallId": call.ID, "delta": string(call.Arguments)})
	r.send("TOOL_CALL_END", fields{"toolCallId": call.ID})
}

// sendResult skips a call that was never sent to the front end. Sending it now might make the front end run it.
func (r *run) sendResult(callID, output string) {
	if !r.called[callID] || r.results[callID] {
		return
	}
	r.results[callID] = true
	r.send(
		"TOOL_CALL_RESULT",
		fields{"messageId": resultID(callID), "toolCallId": callID, "role": "tool", "content": output},
	)
}

func (r *run) end(ended frontend.Ended) {
	switch ended.Status {
	case session.Failed:
		r.fail(ended.Failure)
	case session.Cancelled:
		r.finish(fields{"type": "cancelled"}, ended.Usage.Tokens)
	default:
		r.finish(fields{"type": "success"}, ended.Usage.Tokens)
	}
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

// finishIfAsked ends the run if the turn waits for the front end. The run stays open while the turn waits for an async
// tool, or for an approval that this caller may not give, or has given already.
func (r *run) finishIfAsked(pending []turns.Pending) {
	var interrupts []fields
	var toRun []string
	for _, call := range pending {
		if asks.MayAnswer(r.ctx, call) {
			interrupts = append(interrupts, r.interrupt(call))
		} else if frontend.WaitsForClient(call) {
			toRun = append(toRun, call.CallID)
		}
	}
	switch {
	case interrupts != nil:
		r.finish(fields{"type": "interrupt", "interrupts": interrupts}, usage.Tokens{})
	case toRun != nil:
		r.finish(fields{"type": "success", "pendingToolCallIds": toRun}, usage.Tokens{})
	case r.endsAtAnyWait:
		r.finish(fields{"type": "success"}, usage.Tokens{})
	}
}

func (r *run) interrupt(call turns.Pending) fields {
	interrupt := fields{
		"id":             frontend.QuestionID(call),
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

func newRun(ctx context.Context, out *follow.Frames, input Input) *run {
	r := &run{
		ctx:     ctx,
		out:     out,
		input:   input,
		texts:   map[string]string{},
		called:  map[string]bool{},
		results: map[string]bool{},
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
