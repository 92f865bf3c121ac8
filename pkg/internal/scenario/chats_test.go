package scenario

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	chatPath = "/v1/agents/support/ai-sdk"
	aguiPath = "/v1/agents/support/ag-ui"
)

// said is a user's message that both protocols take.
func said(id, text string) object {
	return object{"id": id, "role": "user", "content": text, "parts": []object{{"type": "text", "text": text}}}
}

// chatOf is a request that both protocols take.
func chatOf(messages ...object) object {
	return object{"id": sessionID, "threadId": sessionID, "runId": "r", "messages": append([]object{}, messages...)}
}

func (w *world) streamOf(path string, request object, headers ...string) string {
	w.Helper()
	stream := w.do("POST", path, request, headers...)
	require.Equal(w, http.StatusOK, stream.StatusCode, "%s", stream.body)
	return strings.Join(dataFrames(stream), "")
}

func (w *world) chat(request object, headers ...string) string {
	w.Helper()
	return w.streamOf(chatPath, request, headers...)
}

func approved(callID, questionID string) object {
	return object{"id": "a1", "role": "assistant", "parts": []object{{
		"type": "tool-refund", "toolCallId": callID, "state": "approval-responded", "providerExecuted": true,
		"approval": object{"id": questionID, "approved": true},
	}}}
}

func (w *world) onlyApproval() api.Approval {
	w.Helper()
	return only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
}

func TestAskingForNewsLeavesARefundWaitingForStaff(t *testing.T) {
	for _, path := range []string{aguiPath, chatPath} {
		t.Run(path, func(t *testing.T) {
			runOnOne(t, obeying, func(w *world) {
				refund := w.await(w.send(refundLine), session.Waiting)
				customer := w.token(nil)
				news := chatOf(said("m2", "any news?"))
				assert.Contains(w, w.streamOf(path, news, customer...), "still waiting for a person's approval")
				assert.Contains(w, string(w.do("GET", chatPath+"/s1/stream", nil, customer...).body), "still waiting")
				assert.Contains(w, string(w.do("GET", chatPath+"/s1/stream", nil).body), "tool-approval-request")
				require.NoError(w, w.allow(sessionID, refund.Pending[0].CallID))
				w.finish(refund)
				assert.Contains(w, w.streamOf(path, news, customer...), "Done.")
				assert.Len(w, w.shopEffects(), 1)

				// A turn that runs, or that waits for the sender's own approval, gives way.
				slow := w.send("slow")
				w.streamOf(path, chatOf(said("m3", "never mind")), customer...)
				assert.Equal(w, session.Cancelled, w.read(slow).Status)
				own := w.await(w.send(refundLine), session.Waiting)
				w.streamOf(path, chatOf(said("m4", "never mind")))
				assert.Equal(w, session.Cancelled, w.read(own).Status)
			})
		})
	}
}

func TestAnAGUIRunWithNoMessagesGetsTheThreadAndWhatItAsks(t *testing.T) {
	model := agentsim.Script(
		agentsim.Step{Reasoning: "Hm.", Say: []string{"Let me see."}, Calls: []agentsim.Call{refundCall}}, sayDone,
	)
	runOn(t, config.OpenAIResponses, model, agentsim.Quirks{}, func(w *world) {
		assert.Regexp(w, `"messages":\[\].*RUN_FINISHED`, w.streamOf(aguiPath, chatOf()))
		assert.Empty(w, get[api.List[api.Session]](w, "/v1/sessions").Data)

		first := with(chatOf(said("m1", "my money")), "context", []object{{"description": "Page", "value": "orders"}})
		assert.Regexp(w, `"delta":"Hm.",[^}]*REASONING_MESSAGE_CONTENT`, w.streamOf(aguiPath, first, "Turnbook-User", "u1"))
		call := w.onlyApproval()
		assert.Equal(w, "u1", *get[api.Session](w, sessionPath(sessionID)).User)
		w.refused(409, "session_conflict", w.do("POST", aguiPath, chatOf(said("m2", "hi")), "Turnbook-User", "u2"))

		reloaded := w.streamOf(aguiPath, chatOf())
		assert.Regexp(
			w,
			`"my money".*"reasoning".*"Let me see.".*"toolCalls".*MESSAGES_SNAPSHOT"\}\{"outcome":\{"interr`,
			reloaded,
		)
		assert.NotContains(w, reloaded, "orders")
		assert.Regexp(
			w,
			`MESSAGES_SNAPSHOT"\}\{"outcome":\{"type":"success"`,
			w.streamOf(aguiPath, chatOf(), w.token(nil)...),
		)

		resume := []object{{"interruptId": call.CallID, "status": "resolved", "payload": true}}
		assert.Contains(w, w.streamOf(aguiPath, with(chatOf(said(call.TurnID, "my money")), "resume", resume)), "it worked")
		assert.Len(w, payloads[event.TurnAccepted](w), 1, "a message from the snapshot is known as its turn")
	})
}

func TestARegeneratedAnswerStaysInItsSessionAndRefundsNothingTwice(t *testing.T) {
	var last atomic.Pointer[agentsim.Prompt]
	runTimed(t, remembering(&last), agentsim.Quirks{}, func(w *world) {
		w.deploy("approval: ask", "dedupe_by: [order_id]")
		told := func() string { return strings.Join(last.Load().Earlier, " ") }
		w.chat(chatOf(said("m0", "apples")))
		w.chat(chatOf(said("m1", refundLine)))
		w.chat(chatOf(said("m2", "pears")))
		token := w.token(nil)

		again := with(chatOf(said("m1", "forged")), "trigger", "regenerate-message")
		assert.Contains(w, w.chat(again, token...), "repeats an earlier call")
		assert.Len(w, w.shopEffects(), 1)
		assert.Regexp(w, `(?s)apples.*already happened.*refund`, told())
		assert.NotRegexp(w, `pears|Done. it worked`, told())

		w.chat(with(chatOf(said("m0", "plums")), "messageId", "m0"), token...)
		assert.NotContains(w, told(), "apples")
		messages := get[api.ChatMessages](w, chatPath+"/s1/messages", token...).Messages
		require.Len(w, messages, 2)
		assert.Equal(w, "plums", messages[0].Parts[0].Text)
		assert.Len(w, get[api.List[api.Session]](w, "/v1/sessions").Data, 1)
	})
}

func TestAChatsAllowCountsOnlyForTheArgumentsThatItShowed(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.deploy("approval: ask", "approval: {default: ask, approvers: 2, editable: [amount]}")
		approver := w.keyWith("read", "turns", "approve")
		asking := said("m1", refundLine)
		assert.Regexp(w, `"providerExecuted":true.*tool-approval-request.*\[DONE]$`, w.chat(chatOf(asking), approver...))
		id := w.onlyApproval().CallID
		token := w.token(nil)
		w.refused(403, "forbidden", w.do("POST", chatPath, chatOf(asking, approved(id, id)), token...))
		w.refused(409, "session_busy",
			w.do("POST", chatPath, with(chatOf(asking), "trigger", "regenerate-message"), token...))
		w.refused(403, "forbidden", w.do("GET", chatPath+"/other/stream", nil, token...))

		edit := object{"decision": "allow", "arguments": object{"order_id": "A1", "amount": 600}}
		require.Equal(w, http.StatusOK, w.do("POST", sessionPath(sessionID, "calls", id, "approval"), edit,
			w.keyWith("approve")...).StatusCode)
		assert.Regexp(w, `"amount":600.*"approvalId":"`+id+`:2"`, w.chat(chatOf(asking, approved(id, id)), approver...))
		assert.Empty(w, w.shopEffects())
		assert.Contains(w, w.chat(chatOf(asking, approved(id, id+":2")), approver...), "tool-output-available")
		assert.Equal(w, http.StatusNoContent, w.do("GET", chatPath+"/s1/stream", nil, token...).StatusCode)
	})
}

func TestAChatRunsAClientToolOnlyOnceThatHasPassedTheGate(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.deploy(`track: {http: {url: "http://shop.invalid/track"}, timeout: 5m}`, "track: {client: true, approval: ask}")
		asking := said("m1", "track {}")
		assert.NotContains(w, w.chat(chatOf(asking)), `"providerExecuted":false`)
		id := w.onlyApproval().CallID
		assert.Contains(w, w.chat(chatOf(asking, approved(id, id))), `"providerExecuted":false`)
		failed := object{"id": "a1", "role": "assistant", "parts": []object{
			{"type": "tool-track", "toolCallId": id, "state": "output-error", "errorText": "no signal"},
		}}
		assert.Contains(w, w.chat(chatOf(asking, failed)), "no signal")
		assert.Equal(w, []event.Outcome{event.OutcomeError}, w.outcomes())
	})
}

func TestAChatMessageThatIsSentAgainIsNoEditAndIsRegeneratedAsItWas(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.deploy(redacting("input")...)
		messages := []object{said("lost", "card 4111111111111111"), said("m1", "track {}\n4111111111111111")}
		w.chat(chatOf(said("m0", "hi")))
		w.chat(chatOf(messages...))
		w.chat(with(chatOf(messages...), "messageId", "m1"))
		require.Len(w, payloads[event.TurnAccepted](w), 2)
		w.chat(with(chatOf(messages...), "trigger", "regenerate-message"))
		accepted := payloads[event.TurnAccepted](w)
		assert.Equal(w, accepted[1].Input, accepted[2].Input)
	})
}

func TestLiveReasoningKeepsItsPlaceAheadOfItsAnswer(t *testing.T) {
	model := agentsim.Script(agentsim.Step{Reasoning: "Hm.", Say: []string{"A slow answer here."}})
	runOnEach(t, loopKinds, model, agentsim.Quirks{DeltaPause: time.Second}, func(w *world) {
		assert.Regexp(w, `^[^A]*reasoning-start[^A]*text-start.*"delta":"Hm."`, w.chat(chatOf(said("m1", "hi"))))
		run := w.streamOf(aguiPath, chatOf(said("m2", "hi")))
		assert.Less(w, strings.Index(run, "REASONING_MESSAGE_START"), strings.Index(run, "TEXT_MESSAGE_START"))
		assert.Contains(w, run, `"delta":"Hm."`)
	})
}
