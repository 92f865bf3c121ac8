package aisdk

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

type chunk = map[string]any

// answer shows a turn as one assistant's message. It leaves out the parts that the message already has.
//
// useChat posts again by itself when every call in the message's last step has an answer. So a step holds only calls
// that the page can answer or that will finish, and the last step of a turn holds none.
type answer struct {
	ctx context.Context
	out *follow.Frames

	// had lists the texts and reasonings that the message has, and that have not come by yet.
	had []Part
	// calls has the state of each call in the message.
	calls map[string]Part

	inStep bool
	// stepCalls and stepTexts are what the present step holds.
	stepCalls []string
	stepTexts []Part
	// open is the text that has started and not ended.
	open string
	// reserved is a reasoning that has been started ahead of that text, and has none of its own yet.
	reserved string
}

func answerID(turnID string) string { return turnID + "_answer" }

func newAnswer(ctx context.Context, out *follow.Frames, turnID string, continued Message) *answer {
	a := &answer{ctx: ctx, out: out, calls: map[string]Part{}}
	for _, part := range continued.Parts {
		switch {
		case part.Type == stepPart:
			a.stepCalls = nil
		case part.Type == textPart || part.Type == reasoningPart:
			a.had = append(a.had, Part{Type: part.Type, Text: part.Text})
		case part.ToolCallID != "":
			a.calls[part.ToolCallID] = part
			a.stepCalls = append(a.stepCalls, part.ToolCallID)
		}
	}
	a.inStep = a.stepCalls != nil
	a.send("start", chunk{"messageId": cmp.Or(continued.ID, answerID(turnID)), "messageMetadata": metadataOf(turnID)})
	return a
}

func (a *answer) send(chunkType string, fields chunk) {
	fields["type"] = chunkType
	_ = a.out.Data("", fields)
}

func (a *answer) Show(update any) (isComplete bool) {
	switch update := update.(type) {
	case frontend.Preview:
		// Until the parts that the message has have come by, a preview may be of one of them.
		if len(a.had) == 0 {
			a.reserve(update.ReasoningID)
			a.appendText(update.MessageID, update.Text)
		}
	case frontend.Message:
		a.showMessage(update)
	case frontend.Reasoning:
		a.showWhole(update.ID, Part{Type: reasoningPart, Text: update.Text})
	case frontend.Started:
		a.showCall(update.Call)
	case frontend.Answered:
		if result, isSettled := childsResult(update); isSettled && a.calls[update.ID].State != "" {
			a.showResult(frontend.Finished{Call: update.Call, Result: result})
		}
	case frontend.Finished:
		a.showResult(update)
	case frontend.Waiting:
		return a.ask(update.Pending)
	case frontend.HeldUp:
		a.showMessage(update.Message)
		a.finish("stop", chunk{})
		return true
	case frontend.Ended:
		a.end(update)
		return true
	}
	return false
}

func (a *answer) startStep() {
	a.closeText()
	if a.inStep {
		a.send("finish-step", chunk{})
	}
	a.send("start-step", chunk{})
	a.inStep = true
	a.stepCalls = nil
	a.stepTexts = nil
}

// enterStep starts a step unless the present one is still going on.
func (a *answer) enterStep() {
	if !a.inStep || len(a.stepCalls) > 0 && !slices.ContainsFunc(a.stepCalls, a.isOpen) {
		a.startStep()
	}
}

func (a *answer) isOpen(callID string) bool {
	return !slices.Contains([]string{outputAvailable, outputError, outputDenied}, a.calls[callID].State)
}

func (a *answer) reserve(reasoningID string) {
	if reasoningID != "" {
		a.enterStep()
		a.reserved = reasoningID
		a.send("reasoning-start", chunk{"id": reasoningID})
	}
}

func (a *answer) appendText(id, text string) {
	if a.open == "" {
		a.enterStep()
		a.open = id
		a.send("text-start", chunk{"id": id})
	}
	if text != "" {
		a.send("text-delta", chunk{"id": a.open, "delta": text})
	}
}

func (a *answer) closeText() {
	if a.open != "" {
		a.send("text-end", chunk{"id": a.open})
	}
	if a.reserved != "" {
		a.send("reasoning-end", chunk{"id": a.reserved})
	}
	a.open = ""
	a.reserved = ""
}

func (a *answer) showMessage(message frontend.Message) {
	whole := Part{Type: textPart, Text: message.Text}
	switch {
	case a.open == "":
		a.showWhole(message.ID, whole)
	case message.Anew:
		a.takeBackText()
		a.showWhole(message.ID, whole)
	default:
		a.appendText(message.ID, message.Rest)
		a.closeText()
		a.stepTexts = append(a.stepTexts, whole)
	}
}

// takeBackText removes the text of a failed attempt. Only a whole step can be removed, so the rest of it is sent again.
func (a *answer) takeBackText() {
	a.closeText()
	if len(a.stepCalls) > 0 {
		return
	}
	a.send("reset-step", chunk{})
	for _, part := range a.stepTexts {
		a.sendWhole("again", part)
	}
}

func (a *answer) showWhole(id string, part Part) {
	if i := slices.IndexFunc(
		a.had,
		func(had Part) bool { return had.Type == part.Type && had.Text == part.Text },
	); i >= 0 {
		a.had = slices.Delete(a.had, i, i+1)
		return
	}
	if part.Text == "" {
		return
	}
	a.enterStep()
	a.sendWhole(id, part)
	a.stepTexts = append(a.stepTexts, part)
}

func (a *answer) sendWhole(id string, part Part) {
	if id == a.reserved {
		a.reserved = ""
	} else {
		a.send(part.Type+"-start", chunk{"id": id})
	}
	a.send(part.Type+"-delta", chunk{"id": id, "delta": part.Text})
	a.send(part.Type+"-end", chunk{"id": id})
}

// showCall shows a call that the page is not to run.
func (a *answer) showCall(call frontend.Call) {
	if a.calls[call.ID].State == "" {
		a.sendInput(call, false)
	}
}

func (a *answer) sendInput(call frontend.Call, isToRun bool) {
	if !slices.Contains(a.stepCalls, call.ID) {
		a.enterStep()
		a.stepCalls = append(a.stepCalls, call.ID)
	}
	a.calls[call.ID] = Part{State: inputAvailable}
	a.send("tool-input-available",
		chunk{"toolCallId": call.ID, "toolName": call.Name, "input": call.Arguments, "providerExecuted": !isToRun})
}

func (a *answer) showResult(finished frontend.Finished) {
	if !a.isOpen(finished.ID) {
		return
	}
	a.showCall(finished.Call)
	part := resultPart(finished)
	fields := chunk{"toolCallId": finished.ID}
	switch {
	case part.State == outputAvailable:
		fields["output"] = part.Output
	case finished.Outcome == event.OutcomeDenied && a.calls[finished.ID].Approval != nil:
		part.State = outputDenied
	default:
		fields["errorText"] = part.ErrorText
	}
	a.calls[finished.ID] = Part{State: part.State}
	a.send("tool-"+part.State, fields)
}

// resultPart is a finished call. An output that is a JSON object or list is given as that, and any other as a string.
func resultPart(finished frontend.Finished) Part {
	part := Part{Type: "tool-" + finished.Name, ToolCallID: finished.ID, Input: finished.Arguments, ProviderExecuted: true}
	if finished.Outcome != event.OutcomeOK {
		part.State = outputError
		part.ErrorText = cmp.Or(finished.Output, string(finished.Outcome))
		return part
	}
	part.State = outputAvailable
	part.Output = json.RawMessage(finished.Output)
	if !json.Valid(part.Output) || part.Output[0] != '{' && part.Output[0] != '[' {
		part.Output, _ = plainjson.Marshal(finished.Output)
	}
	return part
}

// childsResult stands in for the result of another agent's call, which this turn's ledger does not get.
func childsResult(answered frontend.Answered) (_ event.Result, isSettled bool) {
	switch {
	case !answered.InChild || answered.Resolved == nil:
		return event.Result{}, false
	case answered.Resolved.Decision == event.Allow:
		return event.Result{Outcome: event.OutcomeOK, Output: "Allowed. The agent that asked gets the result."}, true
	default:
		return event.Result{Outcome: event.OutcomeDenied}, true
	}
}

// ask ends the stream if the turn waits for the page. It asks for approvals first, and for client tools after those,
// since a tool's output alone would make the page post again.
func (a *answer) ask(pending []turns.Pending) (isComplete bool) {
	var approvals, toRun []turns.Pending
	for _, call := range pending {
		if asks.MayAnswer(a.ctx, call) {
			approvals = append(approvals, call)
		} else if frontend.WaitsForClient(call) {
			toRun = append(toRun, call)
		}
	}
	asked := approvals
	if asked == nil {
		asked = toRun
	}
	if asked == nil {
		a.showWaiting(pending)
		return false
	}
	isShown := func(call turns.Pending) bool { return slices.Contains(a.stepCalls, call.CallID) }
	if !slices.ContainsFunc(asked, isShown) && slices.ContainsFunc(a.stepCalls, a.isOpen) {
		a.startStep()
	}
	for _, call := range asked {
		a.sendInput(frontend.CallOf(call), approvals == nil)
		if approvals != nil {
			a.sendQuestion(call)
		}
	}
	a.finish("tool-calls", chunk{})
	return true
}

// showWaiting shows the calls that wait for someone else.
func (a *answer) showWaiting(pending []turns.Pending) {
	for _, call := range pending {
		if call.SessionID == "" {
			a.showCall(frontend.CallOf(call))
		}
	}
}

func (a *answer) sendQuestion(call turns.Pending) {
	question := chunk{"approvalId": frontend.QuestionID(call), "toolCallId": call.CallID}
	if call.OverLimit != "" {
		question["reason"] = call.OverLimit
	}
	a.send("tool-approval-request", question)
}

var finishReasons = map[string]string{"max_tokens": "length", event.RefusalStop: "content-filter"}

func (a *answer) end(ended frontend.Ended) {
	if len(a.stepCalls) > 0 {
		a.startStep()
	}
	switch ended.Status {
	case session.Failed:
		a.fail(ended.Failure)
	case session.Cancelled:
		a.closeText()
		a.send("abort", chunk{"reason": "the turn was cancelled"})
	default:
		a.finish(cmp.Or(finishReasons[ended.StopReason], "stop"), chunk{"messageMetadata": chunk{"usage": ended.Usage}})
	}
}

func (a *answer) finish(reason string, fields chunk) {
	a.closeText()
	if a.inStep {
		a.send("finish-step", chunk{})
	}
	fields["finishReason"] = reason
	a.send("finish", fields)
}

func (a *answer) fail(failure event.Failure) {
	a.closeText()
	a.send("error", chunk{"errorText": failure.Code + ": " + failure.Message})
}
