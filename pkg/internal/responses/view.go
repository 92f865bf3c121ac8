package responses

import (
	"cmp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// view picks one response out of its turn.
//
// A response that asks the caller something ends there, and the turn's next response begins with the first answer. The
// ledger alone decides where that is, so every reading of a response gives the same items.
type view struct {
	id  ID
	out *writer
	// wantsJSON hides the messages, so that the response's text is the checked answer alone.
	wantsJSON bool

	// at is the index of the response that the updates have come to, and asked is what that one has asked.
	at    int
	asked []question
	// putOff has the results that came after a question. A reader may have left by then, so they go in the next response.
	putOff []frontend.Finished
	// approvals has the id of each call's last approval request.
	approvals map[string]string
	tokens    usage.Tokens
	// answers are the items that the response began with, unless it is the turn's first.
	answers []fields
	// answerable is what the response before it asked.
	answerable []question
}

// question is a function call or an approval request.
type question struct {
	frontend.Call
	// approvalID is empty for a function call.
	approvalID string
}

// local is what a caller's answer names the question by.
func (q question) local() string {
	if q.approvalID == "" {
		return q.ID
	}
	return approvalPrefix + q.approvalID
}

// exists reports whether the updates so far have led to the response.
func (v *view) exists() bool { return v.at == v.id.Index || v.at == v.id.Index-1 && len(v.asked) > 0 }

func (v *view) Show(update any) (isComplete bool) {
	if v.endsResponse(update) {
		if v.at == v.id.Index {
			v.out.complete(completed, v.tokens)
			return true
		}
		v.beginNext()
	}
	v.note(update)
	ended, hasEnded := update.(frontend.Ended)
	if v.at != v.id.Index {
		return hasEnded
	}
	switch update := update.(type) {
	case frontend.Preview:
		if !v.wantsJSON {
			v.out.preview(update)
		}
	case frontend.Message:
		if !v.wantsJSON {
			v.out.message(update)
		}
	case frontend.Asked, frontend.Released:
		v.out.question(v.asked[len(v.asked)-1])
	case frontend.Spent:
		v.tokens = v.tokens.Plus(update.Tokens)
	case frontend.Waiting:
		if len(v.asked) > 0 {
			v.out.complete(completed, v.tokens)
			return true
		}
	case frontend.Ended:
		v.end(ended)
	}
	return hasEnded
}

func (v *view) endsResponse(update any) bool {
	if len(v.asked) == 0 {
		return false
	}
	switch update := update.(type) {
	case frontend.Waiting:
		return false
	case frontend.Ended:
		return true
	case frontend.Answered:
		return slices.ContainsFunc(v.asked, about(update.ID)) || v.awaitsChildsFunction()
	case frontend.Finished:
		return slices.ContainsFunc(v.asked, about(update.ID)) || v.awaitsChildsFunction()
	default:
		return v.awaitsChildsFunction()
	}
}

func about(callID string) func(question) bool {
	return func(q question) bool { return q.ID == callID }
}

// awaitsChildsFunction is true after a function call of another agent. Its output never shows in this turn, so any
// update must stand in for that.
func (v *view) awaitsChildsFunction() bool {
	last := v.asked[len(v.asked)-1]
	return last.InChild && last.approvalID == ""
}

func (v *view) beginNext() {
	v.at++
	v.answerable = v.asked
	v.asked = nil
	putOff := v.putOff
	v.putOff = nil
	for _, finished := range putOff {
		v.showResult(finished)
	}
}

// note keeps track of the questions and their answers, in whichever response they are.
func (v *view) note(update any) {
	switch update := update.(type) {
	case frontend.Asked:
		v.asked = append(v.asked, question{update.Call, update.QuestionID})
		v.approvals[update.ID] = v.id.at(v.at).item(approvalPrefix + update.QuestionID)
	case frontend.Released:
		v.asked = append(v.asked, question{Call: update.Call})
	case frontend.Answered:
		if update.Resolved != nil && v.isAnswerable(update.ID) {
			v.answers = append(v.answers, fields{
				"type": approvalResponseItem, "id": "answer_" + v.approvals[update.ID],
				"approval_request_id": v.approvals[update.ID], "approve": update.Resolved.Decision == event.Allow,
				"reason": update.Resolved.Reason,
			})
		}
	case frontend.Finished:
		if update.IsClients && v.isAnswerable(update.ID) {
			callID := v.id.at(v.at - 1).item(update.ID)
			v.answers = append(v.answers, fields{
				"type": functionOutputItem, "id": "answer_" + callID, "call_id": callID, "output": update.Output,
				"status": completed,
			})
		}
		if len(v.asked) > 0 {
			v.putOff = append(v.putOff, update)
		} else {
			v.showResult(update)
		}
	}
}

func (v *view) isAnswerable(callID string) bool {
	return v.at == v.id.Index && slices.ContainsFunc(v.answerable, about(callID))
}

func (v *view) showResult(finished frontend.Finished) {
	if v.at == v.id.Index && !finished.IsClients {
		v.out.serverCall(finished, v.approvals[finished.ID])
	}
}

var incompleteReasons = map[string]string{"max_tokens": "max_output_tokens", event.RefusalStop: "content_filter"}

func (v *view) end(ended frontend.Ended) {
	if ended.OutputJSON != nil {
		answer := string(ended.OutputJSON)
		v.out.message(frontend.Message{ID: "msg_json", Text: answer, Rest: answer})
	}
	status := cmp.Or(string(ended.Status), completed)
	if reason := incompleteReasons[ended.StopReason]; reason != "" {
		status = incomplete
		v.out.response.IncompleteDetails = map[string]string{"reason": reason}
	}
	if ended.Status == session.Failed {
		v.out.response.Error = map[string]string{"code": ended.Failure.Code, "message": ended.Failure.Message}
	}
	v.out.complete(status, v.tokens)
}
