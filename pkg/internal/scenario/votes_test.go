package scenario

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// ballot is a call that waits for approval.
type ballot struct {
	*world
	turn api.Turn
	path string
}

func (w *world) ballot(arguments string, options ...any) ballot {
	w.Helper()
	turn := w.await(w.send(arguments, options...), session.Waiting)
	return ballot{w, turn, sessionPath(sessionID, "calls", only(w, turn.Pending).CallID, "approval")}
}

// cast sends an allow with some more fields, given as pairs of name and value.
func (b ballot) cast(key []string, fields ...any) response {
	b.Helper()
	answer := object{"decision": "allow"}
	for i := 0; i < len(fields); i += 2 {
		answer[fields[i].(string)] = fields[i+1]
	}
	return b.do("POST", b.path, answer, key...)
}

// vote returns how many more are needed.
func (b ballot) vote(key []string, fields ...any) int {
	b.Helper()
	return decode[event.ApprovalResolved](b.world, http.StatusOK, b.cast(key, fields...)).VotesNeeded
}

func TestTwoApproversAreTwoKeysAndTheToolLearnsWho(t *testing.T) {
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.refundIs("approval: {approvers: 2}")
		w.openWithPolicy("allow_all")
		ann := w.makeKey(object{"scopes": []string{"approve"}})
		b := w.ballot(refunding("A", 900))
		assert.Equal(w, 1, b.vote(bearer(ann.Key), "actor", "Zoë", "remember", true))
		assert.Equal(w, 1, b.vote(bearer(ann.Key), "actor", "somebody else"))
		waiting := only(w, w.read(b.turn).Pending)
		assert.Equal(w, []any{2, []event.Author{{Actor: "Zoë", KeyID: ann.ID}}}, []any{waiting.Approvers, waiting.Votes})

		assert.Zero(w, b.vote(nil))
		w.await(b.turn, session.Completed)
		assert.Equal(
			w,
			`[{"actor":"Zo\u00eb","key_id":"`+ann.ID+`"},{"key_id":"operator"}]`,
			only(w, w.shopEffects()).header.Get("Turnbook-Approved-By"),
		)

		b = w.ballot(refunding("B", 900))
		b.vote(nil)
		b.vote(bearer(ann.Key), "decision", "deny")
		w.refused(http.StatusConflict, "already_resolved", b.cast(w.keyWith("approve")))
		assert.Equal(w, event.OutcomeDenied, w.ending(b.turn).Outcome)
	})
}

func TestAKeyWithItsTokensAndItsOwnKeysIsOneVote(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: {approvers: 4}")
		b := w.ballot(refunding("A", 900))
		approve := object{"scopes": []string{"approve"}}
		admin := w.keyWith("admin", "approve")
		child := bearer(w.makeKey(object{"scopes": []string{"admin", "approve"}}, admin...).Key)
		for _, key := range [][]string{bearer(w.makeKey(approve, child...).Key), w.token(approve, child...), child, admin} {
			assert.Equal(w, 3, b.vote(key))
		}
		assert.Equal(w, 2, b.vote(w.token(approve), "actor", "one"))
		assert.Equal(w, 2, b.vote(nil, "actor", "two"), "the operator key is no delegate")
		assert.Equal(w, 2, b.vote(nil, "actor", "three"))

		bridge := w.keyWith("approve", "delegate")
		assert.Equal(w, 1, b.vote(bridge, "actor", "ann"))
		assert.Equal(w, 1, b.vote(bridge, "actor", " Ann "))
		assert.Equal(w, 1, b.vote(bridge), "it may be Ann again")
		assert.Equal(w, 1, b.vote(w.token(approve, bridge...), "actor", "bob"))
		assert.Zero(w, b.vote(bridge, "actor", "bob"))
		assert.Len(w, payloads[event.ApprovalVoted](w), 3)
		w.refused(
			http.StatusForbidden,
			"forbidden",
			w.do("POST", "/v1/keys", object{"scopes": []string{"delegate"}}, admin...),
		)
	})
}

func TestApproversComeFromThePresentConfig(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		b := w.ballot(refunding("A", 900))
		w.refundIs("approval: {approvers: 2}")
		assert.Equal(w, 1, b.vote(nil))
		w.delayWakeUps(time.Second)
		assert.Zero(w, b.vote(w.keyWith("approve")))

		w.refundIs("approval: {approvers: 3}")
		pass(time.Minute)
		again := only(w, w.read(b.turn).Pending)
		assert.Equal(w, []any{3, 2, 0}, []any{again.Approvers, again.Revision, len(again.Votes)})
		assert.Empty(w, w.shopEffects())
	})
}

func TestAnMCPHintAnswersNoCallThatNeedsSeveralApprovers(t *testing.T) {
	runOnOne(t, calling(agentsim.Call{Name: "docs__search", Arguments: `{"q":"hi"}`}), func(w *world) {
		w.startDocs("http")
		w.withDocs(", trust_hints: true, approval: {default: ask, approvers: 2}")
		assert.Equal(w, 1, w.ballot("go").vote(nil))
	})
}

func TestAnEditRunsInPlaceOfTheCallAndTheModelIsTold(t *testing.T) {
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.refundIs("approval: {editable: [amount]}", "limits: [{sum: amount, max: 100, per: tenant, period: month}]")
		b := w.ballot(refunding("A", "59.90"))
		edit := json.RawMessage(`{"order_id": "A", "amount": 20.50}`)
		for range 2 {
			assert.Zero(w, b.vote(nil, "arguments", edit))
		}
		w.refused(http.StatusConflict, "already_resolved", b.cast(nil))
		w.await(b.turn, session.Completed)

		assert.Equal(w, refunding("A", "20.50"), only(w, w.shopEffects()).body)
		assert.Equal(w, "20.5", w.used(""))
		assert.Equal(w, refunding("A", "59.90"), string(only(w, payloads[event.ToolRequested](w)).Arguments))
		assert.Equal(w, refunding("A", "20.50"), string(only(w, payloads[event.ApprovalEdited](w)).Arguments))
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, "changed this call's arguments to "+refunding("A", "20.50"))
	})
}

func TestAnEditCrossesTheGateAgainAndARefusedOneLosesNothing(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundParameters, withCustomer, "approval: ask", dailyLimit+`
    bind: {customer: user}
    approval:
      default: ask
      editable: [amount]
      rules: [{when: {properties: {amount: {const: 13}}, required: [amount]}, then: deny}]`)
		b := w.ballot(refunding("A", "59.90"), "user", "ann")
		for edit, says := range map[string]string{
			`{"customer":"ann","order_id":"B","amount":59.90}`: `"order_id" cannot be changed`,
			`{"customer":"bob","order_id":"A","amount":5}`:     `"customer" cannot be changed`,
			`{"amount":5}`: `"customer" cannot be changed`,
			`{"customer":"ann","order_id":"A","amount":5,"x":1}`:  `"x" cannot be changed`,
			`{"customer":"ann","order_id":"A","amount":"5"}`:      "do not match its parameters",
			`{"customer":"ann","order_id":"A","amount":13}`:       "does not allow",
			`{"customer":"ann","order_id":"A","amount":-5}`:       "0 or more",
			`{"customer":"ann","order_id":"A"}`:                   "must be given",
			`{"customer":"ann","order_id":"A","amount":100.0001}`: "would pass the limit",
		} {
			refusal := w.refused(http.StatusUnprocessableEntity, "edit_refused", b.cast(nil, "arguments", json.RawMessage(edit)))
			assert.Contains(w, refusal.Detail, says, edit)
		}
		w.refused(http.StatusUnprocessableEntity, "invalid_request", b.cast(nil, "arguments", "amount=5"))

		b.vote(nil, "arguments", object{"customer": "ann", "order_id": "A", "amount": 59.9})
		w.await(b.turn, session.Completed)
		assert.Contains(w, only(w, w.shopEffects()).body, "59.90", "the same number is no edit")
		assert.Empty(w, payloads[event.ApprovalEdited](w))
	})
}

func TestAnEditRestartsTheVotesAndNeverLowersTheApprovers(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		hooks := w.notifying("[app]", "approval: ask", "approval: {default: ask, editable: [amount], rules: "+
			"[{when: {properties: {amount: {minimum: 500}}}, then: ask, approvers: 2}]}")
		ann, bob := w.keyWith("approve"), w.keyWith("approve")
		b := w.ballot(refunding("A", 400), "user", "auth0|cy")
		assert.Equal(w, 1, b.vote(ann, "arguments", json.RawMessage(refunding("A", 900))), "it now needs two")
		assert.Equal(w, 1, b.vote(bob, "arguments", json.RawMessage(refunding("A", 5))), "and still does")

		w.refused(http.StatusConflict, "call_changed", b.cast(ann))
		w.refused(
			http.StatusConflict,
			"call_changed",
			b.cast(ann, "arguments", json.RawMessage(refunding("A", 900)), "revision", 2),
		)
		waiting := only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
		assert.Equal(w, []any{refunding("A", 5), 3}, []any{string(waiting.Arguments), waiting.Revision})
		assert.Zero(w, b.vote(ann, "arguments", waiting.Arguments))
		w.await(b.turn, session.Completed)
		assert.Equal(w, refunding("A", 5), only(w, w.shopEffects()).body)

		pass(time.Second)
		hooks.mu.Lock()
		defer hooks.mu.Unlock()
		require.Len(w, hooks.heard["app"], 4, "each of three questions, and the end")
		for _, heard := range hooks.heard["app"] {
			assert.Equal(w, []string{"support", "auth0|cy"}, []string{*heard.Agent, *heard.User})
		}
	})
}

func TestAnEditCrossesDeduplicationAgain(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: {editable: [order_id]}", "dedupe_by: [order_id]")
		b := w.ballot(refunding("typo", 5))
		b.vote(nil, "arguments", json.RawMessage(refunding("A", 5)))
		first := w.ending(b.turn)

		assert.Equal(w, first.CallID, w.refund(sessionID, "", "A", 6).DuplicateOf)
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, refunding("A", 5))
		b = w.ballot(refunding("typo", 5))
		b.vote(nil, "arguments", json.RawMessage(refunding("A", 5)))
		assert.Equal(w, first.CallID, w.ending(b.turn).DuplicateOf)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAWorkerThatPreparedACallBeforeItWasEditedDoesNotStartIt(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: {default: allow, editable: [amount]}",
			"limits: [{sum: amount, max: 100, per: tenant, period: day, then: ask}]")
		w.once(at("tool", "commit", before), func(l *life) { l.pause(5 * time.Minute) })
		b := w.ballot(refunding("A", 900))
		w.delayWakeUps(10 * time.Minute)
		b.vote(nil, "arguments", json.RawMessage(refunding("A", 5)))
		w.await(b.turn, session.Completed)
		assert.Equal(w, refunding("A", 5), only(w, w.shopEffects()).body)
	})
}

func TestAFrontEndsAllowCountsOnlyForTheArgumentsThatItWasShown(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundTarget, "client: true", "approval: ask", "approval: {approvers: 2, editable: [amount]}")
		runWith := func(resume ...object) string {
			message := object{"id": "m", "role": "user", "content": refunding("A", 10)}
			input := object{
				"threadId": sessionID,
				"runId":    "r",
				"messages": []object{message},
				"resume":   append([]object{}, resume...),
			}
			answer := w.open("POST", "/v1/agents/support/ag-ui", input)
			defer func() { _ = answer.Body.Close() }()
			body, err := io.ReadAll(answer.Body)
			require.NoError(w, err)
			return string(body)
		}
		approving := func(id string) object { return object{"interruptId": id, "status": "resolved", "payload": true} }
		runWith()
		callID := only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data).CallID
		b := ballot{world: w, path: sessionPath(sessionID, "calls", callID, "approval")}
		b.vote(w.keyWith("approve"), "arguments", json.RawMessage(refunding("A", 900)))

		assert.Regexp(w, `"id":"`+callID+`:2".*900`, runWith(approving(callID)))
		assert.Regexp(w, `"delta":"[^}]*900.*pendingToolCallIds`, flat(runWith(approving(callID+":2"))))
	})
}

func flat(text string) string { return strings.ReplaceAll(text, "\n", " ") }
