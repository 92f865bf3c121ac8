package scenario

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// This file is about the tools whose results are posted: async ones, and a client's.

var accepted = replying(http.StatusAccepted, "")

// callBack posts a result as an async tool would, from what its request held.
func (w *world) callBack(request http.Header, result object) response {
	w.Helper()
	return w.do(
		"POST",
		sessionPath(request.Get("Turnbook-Session"), "calls", request.Get("Turnbook-Call"), "result"),
		result,
		"Authorization",
		"Bearer "+request.Get("Turnbook-Callback-Token"),
	)
}

func TestAnAsyncToolCallsBackHoursLaterAndWaitingCostsNothing(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		passBackfill()
		w.refundIs("async: true")
		w.shopAnswers(accepted)
		turn := w.await(w.send("refund"), session.Waiting)
		assert.Equal(w, []any{"result", event.ByTurnbook}, []any{only(w, turn.Pending).Kind, turn.Pending[0].Runner})

		pass(time.Minute)
		reads := w.store.reads.Load()
		workers := w.invoked(session.StreamWorker, session.ToolWorker)
		pass(23 * time.Hour)
		assert.Equal(
			w,
			[]any{reads, workers},
			[]any{w.store.reads.Load(), w.invoked(session.StreamWorker, session.ToolWorker)},
		)

		request := only(w, w.shopEffects()).header
		token := request.Get("Turnbook-Callback-Token")
		for range 2 {
			assert.Equal(
				w,
				"callback",
				decode[turns.PostedResult](w, http.StatusOK, w.callBack(request, object{"output": "done, " + token})).KeyID,
			)
		}
		w.refused(http.StatusConflict, "already_resolved", w.callBack(request, object{"output": "or not"}))
		w.await(turn, session.Completed)
		assert.Equal(w, "done, [redacted]", only(w, w.lastPrompt().Results).Text)
		assert.NotContains(w, string(w.do("GET", "/v1/sessions/s1/events", nil).body), token)
	})
}

func TestACallbackTokenPostsItsOwnResultAndNothingElse(t *testing.T) {
	runOnOne(t, calling(refundCall, refundCall), func(w *world) {
		w.refundIs("async: true")
		w.shopAnswers(accepted)
		acme := []string{"Turnbook-Tenant", "acme"}
		turn := decode[api.Turn](
			w,
			http.StatusOK,
			w.do("POST", turnsPath+"?wait=9", object{"agent": "support", "input": "refund"}, acme...),
		)
		mine := w.shopEffects()[0].header
		other := w.shopEffects()[1].header
		token := mine.Get("Turnbook-Callback-Token")

		for _, try := range [][3]string{
			{"POST", "/v1/sessions/s1/calls/" + other.Get("Turnbook-Call") + "/result", token},
			{"POST", "/v1/sessions/s2/calls/" + mine.Get("Turnbook-Call") + "/result", token},
			{"POST", "/v1/sessions/s1/calls/" + mine.Get("Turnbook-Call") + "/approval", token},
			{
				"POST", "/v1/sessions/s1/calls/" + mine.Get("Turnbook-Call") + "/result",
				strings.Replace(token, ".acme", "x.acme", 1),
			},
			{
				"POST", "/v1/sessions/s1/calls/" + mine.Get("Turnbook-Call") + "/result",
				strings.Replace(token, ".acme", ".default", 1),
			},
			{"GET", "/v1/sessions/s1/events", token},
		} {
			w.refused(
				http.StatusUnauthorized,
				"unauthorized",
				w.do(try[0], try[1], object{"output": "x"}, "Authorization", "Bearer "+try[2]),
			)
		}
		assert.Equal(w, http.StatusOK, w.callBack(mine, object{"output": "x"}).StatusCode, "the token names its tenant")
		assert.Len(w, get[api.Turn](w, turnPath(turn), acme...).Pending, 1)
	})
}

func TestAnAsyncToolMayAnswerAtOnceOrCallBackBeforeIts202(t *testing.T) {
	runOnOne(t, inRounds(refundCall, refundCall), func(w *world) {
		w.refundIs("async: true")
		w.shopAnswers(worked, func(out http.ResponseWriter, r *http.Request) {
			w.callBack(r.Header, object{"output": "quick"})
			accepted(out, r)
		})
		w.await(w.send("refund"), session.Completed)
		assert.Equal(
			w,
			[]string{"it worked", "quick"},
			[]string{w.lastPrompt().Results[0].Text, w.lastPrompt().Results[1].Text},
		)
	})
}

func TestTheTokenOfAnyAttemptMayCallBack(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("async: true", "idempotent: true")
		w.shopAnswers(hangingUp, accepted)
		turn := w.await(w.send("refund"), session.Waiting)
		w.callBack(w.shopEffects()[0].header, object{"output": "declined", "is_error": true})
		w.await(turn, session.Completed)
		assert.Equal(w, []string{"error"}, w.verdicts())
	})
}

func TestACallbackAfterItsTimeIsLate(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("async: true", "result_timeout: 2h")
		w.shopAnswers(accepted)
		turn := w.await(w.send("refund"), session.Waiting)
		pass(2*time.Hour + reconcileEvery)
		w.await(turn, session.Completed)
		assert.Equal(w, []string{"unknown"}, w.verdicts())
		assert.True(
			w,
			decode[turns.PostedResult](
				w,
				http.StatusOK,
				w.callBack(only(w, w.shopEffects()).header, object{"output": "done"}),
			).Late,
		)
	})
}

func TestTheToolsOwnWordIsKeptAfterAPersonsAndStopsARepeat(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("async: true", "result_timeout: 1m", "on_unknown: ask", "dedupe_by: [order_id]")
		w.shopAnswers(accepted)
		turn := w.await(w.send("refund"), session.Waiting)
		pass(3 * time.Minute)
		mistaken := object{"output": "It never arrived.", "is_error": true}
		w.postResult(turn.Pending[0].CallID, mistaken)
		w.await(turn, session.Completed)

		assert.True(
			w,
			decode[turns.PostedResult](
				w,
				http.StatusOK,
				w.callBack(only(w, w.shopEffects()).header, object{"output": "paid"}),
			).Late,
		)
		assert.False(w, decode[turns.PostedResult](w, http.StatusOK, w.postResult(turn.Pending[0].CallID, mistaken)).Late)
		w.await(w.send("again"), session.Completed)
		assert.Regexp(w, "its result:\npaid$", only(w, w.lastPrompt().Results).Text)
		assert.Len(w, w.shopEffects(), 1)
	})
}

const refundTarget = `http: {url: "http://shop.invalid/refund", headers: {Authorization: "env:SHOP_AUTH", X-Shop: ` +
	`north}}`

func TestAClientToolCrossesTheGateBeforeItsResultIsTaken(t *testing.T) {
	run(t, calling(refundCall, refundCall), agentsim.Quirks{}, func(w *world) {
		w.deploy(refundTarget, "client: true\n    dedupe_by: [order_id]")
		turn := w.await(w.send("refund"), session.Waiting)
		w.refused(
			http.StatusConflict,
			"result_not_requested",
			w.postResult(turn.Pending[0].CallID, object{"output": "too soon"}),
		)
		w.answer(turn.Pending[0].CallID, object{"decision": "allow", "remember": true})

		pending := only(w, w.await(turn, session.Waiting).Pending)
		assert.Equal(w, []any{"result", event.ByClient}, []any{pending.Kind, pending.Runner})
		assert.Equal(w, pending.CallID, only(w, payloads[event.ResultRequested](w)).CallID)
		transactions := `[{"amount":1,"type":"refund"},{"id":2,"type":"text"}]`
		w.postResult(pending.CallID, object{"output": json.RawMessage(transactions)})
		w.await(turn, session.Completed)
		// Either call may be the one that ran, and the other is then told as its repeat.
		told := []string{w.lastPrompt().Results[0].Text, w.lastPrompt().Results[1].Text}
		assert.Contains(w, told, transactions)
		for _, text := range told {
			assert.True(w, strings.HasSuffix(text, transactions), text)
		}
	})
}

func TestAResultForACallThatNeverRanSaysWhy(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy(refundTarget, "client: true")
		turn := w.await(w.send("refund"), session.Waiting)
		w.cancel(turn)
		w.refused(http.StatusConflict, "call_cancelled", w.postResult(turn.Pending[0].CallID, object{"output": "x"}))
		w.refused(http.StatusNotFound, "call_not_found", w.postResult("call_2_x", object{"output": "x"}))
	})
}
