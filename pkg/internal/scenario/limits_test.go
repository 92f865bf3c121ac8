package scenario

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/tool"
)

const dailyLimit = "limits: [{sum: amount, max: 100, per: user, period: day}]"

// dictated calls refund with each line of the input as its arguments, all in one round. It then repeats the results.
func dictated(prompt agentsim.Prompt) agentsim.Step {
	var step agentsim.Step
	for _, result := range prompt.Results {
		step.Say = append(step.Say, "Result: "+result.Text)
	}
	if prompt.Round > 0 || !strings.HasPrefix(prompt.Input, "{") {
		step.Say = append(step.Say, "Done.")
		return step
	}
	for arguments := range strings.SplitSeq(prompt.Input, "\n") {
		step.Calls = append(step.Calls, agentsim.Call{Name: "refund", Arguments: arguments})
	}
	return step
}

func refunding(order string, amount any) string {
	return fmt.Sprintf(`{"amount":%v,"order_id":%q}`, amount, order)
}

// ending waits for a turn to complete unasked, and returns how its session's last call ended.
func (w *world) ending(turn api.Turn) (last event.ToolFinished) {
	w.Helper()
	w.await(turn, session.Completed)
	for _, ev := range w.ledgerOf(turn.SessionID) {
		if data, _ := ev.Payload(); event.Is[event.ToolFinished](ev) {
			last = data.(event.ToolFinished)
		}
	}
	return last
}

func (w *world) refund(id, user, order string, amount any) event.ToolFinished {
	w.Helper()
	return w.ending(w.sendTo(id, refunding(order, amount), "user", user))
}

// used is how much of the first limit is taken.
func (w *world) used(query string) string {
	w.Helper()
	return *get[api.Limits](w, "/v1/limits?"+query).Data[0].Used
}

func TestALimitHoldsAcrossAUsersSessionsUntilItsPeriodEnds(t *testing.T) {
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.refundIs("limits: [{sum: amount, max: 0.3, per: user, period: month}]")
		assert.Equal(w, event.OutcomeOK, w.refund("s1", "ann", "A", "0.1").Outcome)
		assert.Equal(w, event.OutcomeOK, w.refund("s2", "ann", "B", "0.2").Outcome, "0.1 and 0.2 make exactly 0.3")
		assert.Equal(w, event.OutcomeDenied, w.refund("s3", "ann", "C", "0.01").Outcome)
		assert.Contains(
			w,
			only(w, w.lastPrompt().Results).Text,
			"the limit of 0.3 of amount per user per month, of which 0 is left",
		)
		assert.Len(w, w.shopEffects(), 2)
	})
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("limits: [{sum: amount, max: 100, per: user, period: hour}]")
		w.refund("s1", "ann", "A", 70)
		assert.Equal(w, event.OutcomeOK, w.refund("s2", "bob", "B", 70).Outcome)
		assert.Equal(w, event.OutcomeDenied, w.refund("s1", "ann", "C", 70).Outcome)
		shown := only(w, get[api.Limits](w, "/v1/limits?session_id=s1").Data)
		assert.Equal(w, []string{"100", "70", "30"}, []string{shown.Max, *shown.Used, *shown.Left})
		assert.Nil(w, only(w, get[api.Limits](w, "/v1/limits").Data).Used)
		assert.Equal(w, "0", *only(w, get[api.Limits](w, "/v1/limits?user=ann", "Turnbook-Tenant", "acme").Data).Used)

		pass(time.Until(*shown.ResetsAt))
		assert.Equal(w, event.OutcomeOK, w.refund("s1", "ann", "C", 70).Outcome)
	})
}

func TestFortySessionsThatRaceForRefundsOf30Under500RunExactly16(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("limits: [{sum: amount, max: 500, per: user, period: day}]")
		// Each worker has read the counter before any has committed.
		w.store.latency.Store(int64(10 * time.Millisecond))
		var racing sync.WaitGroup
		for i := range 40 {
			racing.Go(func() { w.refund(fmt.Sprint("s", i), "ann", fmt.Sprint(i), 30) })
		}
		racing.Wait()
		w.store.latency.Store(0)
		assert.Len(w, w.shopEffects(), 16)
		assert.Equal(w, "480", w.used("user=ann"))
	})
}

func TestLimitsCountPerSessionTenantAndArgument(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("limits: [{max: 2, per: session}, {sum: amount, max: 50, per: arguments.order_id, period: day}, " +
			"{max: 4, per: tenant, period: day}]")
		w.await(
			w.send(strings.Join([]string{refunding("A", 30), refunding("B", 30), refunding("C", 30)}, "\n")),
			session.Completed,
		)
		assert.ElementsMatch(w, []event.Outcome{"ok", "ok", "denied"}, w.outcomes())

		decode[api.Session](w, http.StatusCreated, w.post("fork", object{"id": "fork"}))
		assert.Equal(w, event.OutcomeOK, w.refund("fork", "", "D", 30).Outcome, "a fork starts afresh")
		assert.Contains(w, w.refund("s2", "", "D", 30).Output, "50 of amount per order_id per day, of which 20 is left")
		assert.Equal(w, event.OutcomeOK, w.refund("s2", "", "D", 20).Outcome)
		assert.Contains(w, w.refund("s3", "", "E", 1).Output, "4 calls per tenant")

		shown := get[api.Limits](w, `/v1/limits?session_id=s2&arguments={"order_id":"D"}`).Data
		assert.Equal(w, []string{"1", "50", "4"}, []string{*shown[0].Used, *shown[1].Used, *shown[2].Used})
		w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("GET", "/v1/limits?arguments=D", nil))
	})
}

func TestAReservationReturnsOnlyIfTheCallCertainlyHadNoEffect(t *testing.T) {
	for name, test := range map[string]struct {
		keys    string
		answers []http.HandlerFunc
		used    string
	}{
		"a 4xx":                 {"", []http.HandlerFunc{replying(422, "no")}, "0"},
		"a 5xx":                 {"", []http.HandlerFunc{replying(500, "oops")}, "60"},
		"no answer":             {"", []http.HandlerFunc{hangingUp}, "60"},
		"only 4xx, retried":     {"idempotent: true", []http.HandlerFunc{replying(429, ""), replying(400, "")}, "0"},
		"a 4xx after a 5xx":     {"idempotent: true", []http.HandlerFunc{replying(500, ""), replying(400, "")}, "60"},
		"a success after a 429": {"idempotent: true", []http.HandlerFunc{replying(429, ""), worked}, "60"},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, dictated, func(w *world) {
				w.refundIs(dailyLimit, test.keys)
				w.shopAnswers(test.answers...)
				w.refund(sessionID, "ann", "A", 60)
				assert.Equal(w, test.used, w.used("user=ann"))
			})
		})
	}
	t.Run("nothing sent", func(t *testing.T) {
		runOnOne(t, dictated, func(w *world) {
			w.deploy("approval: ask", dailyLimit, "shop.invalid/refund", "nowhere.invalid/refund")
			assert.Equal(w, event.OutcomeError, w.refund(sessionID, "ann", "A", 60).Outcome)
			assert.Equal(w, "0", w.used("user=ann"))
		})
	})
	t.Run("a cancel between attempts", func(t *testing.T) {
		runOnOne(t, dictated, func(w *world) {
			w.refundIs(dailyLimit, "idempotent: true")
			w.shopAnswers(replying(429, "", "Retry-After", "50"))
			turn := w.send(refunding("A", 60), "user", "ann")
			pass(10 * time.Second)
			assert.Equal(w, "60", w.used("user=ann"))
			w.cancel(turn)
			assert.Equal(w, "0", w.used("user=ann"))
		})
	})
}

func TestOnlyAGoToolThatRefusesGivesItsReservationBack(t *testing.T) {
	type refund struct {
		OrderID string  `json:"order_id"`
		Amount  float64 `json:"amount"`
	}
	runOnOne(t, dictated, func(w *world) {
		w.compiled = []tool.Extension{tool.New("refund", "", func(_ context.Context, _ tool.Call, in refund) (string, error) {
			return "", map[string]error{
				"refused": tool.ErrRefused, "failed": context.DeadlineExceeded, "plain": http.ErrNoCookie,
			}[in.OrderID]
		})}
		w.deploy(refundTarget, "go: true", "approval: ask", dailyLimit, refundParameters, "")
		for order, amount := range map[string]int{"refused": 1, "failed": 2, "plain": 4} {
			w.refund(order, "ann", order, amount)
		}
		assert.Equal(w, "6", w.used("user=ann"))
	})
}

const refundParameters = "parameters: {type: object, properties: {order_id: {type: string}, amount: {type: number}}, " +
	"required: [order_id]}"

func TestAClientToolReservesFirstAndOnlyAnApproverCanSayThatItFailed(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.deploy(refundTarget, "client: true", "approval: ask", dailyLimit)
		failed := object{"output": "no", "is_error": true}
		for _, poster := range []struct {
			key  func() []string
			used string
		}{
			{func() []string { return w.keyWith("results") }, "10"},
			{func() []string { return w.token(object{"scopes": []string{"results", "approve"}}) }, "20"},
			{func() []string { return w.keyWith("results", "approve") }, "20"},
		} {
			turn := w.await(w.send(refunding("A", 10), "user", "ann"), session.Waiting)
			require.Equal(w, http.StatusOK, w.postResult(turn.Pending[0].CallID, failed, poster.key()...).StatusCode)
			w.await(turn, session.Completed)
			assert.Equal(w, poster.used, w.used("user=ann"))
		}
		assert.Equal(w, event.OutcomeDenied, w.refund(sessionID, "ann", "A", 81).Outcome)
		assert.Len(w, payloads[event.ResultRequested](w), 3)
	})
}

func TestALateResultSettlesAReservationEitherWay(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs(dailyLimit, "async: true", "result_timeout: 1m", "on_unknown: ask")
		w.shopAnswers(replying(http.StatusAccepted, ""))
		failed := object{"output": "never paid", "is_error": true}

		turn := w.await(w.send(refunding("A", 60), "user", "ann"), session.Waiting)
		w.cancel(turn)
		assert.Equal(w, "60", w.used("user=ann"), "an unknown outcome keeps it")
		for range 2 {
			w.postResult(turn.Pending[0].CallID, failed)
			assert.Equal(w, "0", w.used("user=ann"))
		}

		turn = w.await(w.send(refunding("B", 70)), session.Waiting)
		pass(3 * time.Minute)
		w.postResult(turn.Pending[0].CallID, failed)
		w.await(turn, session.Completed)
		assert.Equal(w, "0", w.used("user=ann"))
		w.callBack(w.shopEffects()[1].header, object{"output": "paid after all"})
		assert.Equal(w, "70", w.used("user=ann"))
	})
}

func TestACallPastALimitThatAsksWaitsForAPersonWhateverThePolicy(t *testing.T) {
	const limits = "limits: [{sum: amount, max: 100, per: tenant, period: day, then: ask}, " +
		"{sum: amount, max: 300, per: tenant, period: day}]"
	run(t, dictated, agentsim.Quirks{}, func(w *world) {
		w.refundIs(strings.ReplaceAll(limits, "day", "month"))
		w.openWithPolicy("allow_all")
		w.refund(sessionID, "", "A", 90)
		for _, order := range []string{"B", "C"} {
			turn := w.await(w.send(refunding(order, 90)), session.Waiting)
			asked := only(w, turn.Pending)
			assert.Contains(w, asked.OverLimit, "the limit of 100 of amount")
			w.answer(asked.CallID, object{"decision": "allow", "remember": true})
			assert.Equal(w, event.OutcomeOK, w.ending(turn).Outcome)
		}
		assert.Equal(w, event.OutcomeDenied, w.refund(sessionID, "", "D", 90).Outcome, "nobody can pass the other limit")
		assert.Equal(w, "270", w.used(""))
	})
}

func TestAnApprovalGivenBeforeALimitWasReachedDoesNotPassIt(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs("approval: ask", "limits: [{sum: amount, max: 100, per: tenant, period: day, then: ask}]")
		turn := w.await(w.send(refunding("A", 60)), session.Waiting)
		w.finish(w.sendTo("other", refunding("B", 60)))
		path := sessionPath(sessionID, "calls", turn.Pending[0].CallID, "approval")
		for range 2 {
			require.Equal(w, http.StatusOK, w.do("POST", path, allow, "Idempotency-Key", "first").StatusCode)
			pass(time.Second)
		}
		w.refused(http.StatusConflict, "call_changed", w.do("POST", path, object{"decision": "allow", "revision": 1}))

		again := only(w, w.await(turn, session.Waiting).Pending)
		assert.Equal(w, 2, again.Revision)
		assert.Contains(w, again.OverLimit, "40 is left")
		assert.Len(w, w.shopEffects(), 1)
		w.finish(turn)
		assert.Equal(w, "120", w.used(""))
	})
}

func TestALimitAddedWhileACallWaitsAppliesToIt(t *testing.T) {
	for name, target := range map[string]string{"http": refundTarget, "client": "client: true"} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, dictated, func(w *world) {
				w.deploy(refundTarget, target)
				turn := w.await(w.send(refunding("A", 101), "user", "ann"), session.Waiting)
				w.deploy(refundTarget, target, "approval: ask", "approval: ask\n    "+dailyLimit)
				require.NoError(w, w.allow(sessionID, turn.Pending[0].CallID))
				assert.Equal(w, event.OutcomeDenied, w.ending(turn).Outcome)
				assert.Equal(w, event.OutcomeDenied, w.refund(sessionID, "ann", "A", 101).Outcome, "and nobody is asked")
			})
		})
	}
}

func TestACounterOutlivesItsSessionsAndDoesNotNameTheirUser(t *testing.T) {
	runOnOne(t, dictated, func(w *world) {
		w.refundIs(dailyLimit)
		w.refund(sessionID, "ann@example.com", "A", 60)
		w.purge()
		assert.Equal(w, event.OutcomeDenied, w.refund("s2", "ann@example.com", "A", 60).Outcome)
		w.store.mu.Lock()
		defer w.store.mu.Unlock()
		var counters []string
		for key := range w.store.due {
			if strings.HasPrefix(key.Partition, "l#") {
				counters = append(counters, key.Partition)
			}
		}
		assert.Regexp(w, "^l#default#[0-9a-f]{32}$", only(w, counters))
	})
}

func TestAnMCPToolHasLimitsAndBoundArguments(t *testing.T) {
	model := calling(agentsim.Call{Name: "docs__publish", Arguments: `{"q":"hi","email":"other@example.com"}`})
	runOnOne(t, model, func(w *world) {
		server := w.startDocs("http")
		w.withDocs(", tools: {publish: {bind: {email: user}, limits: [{max: 1, per: user, period: day}]}}")
		assert.Equal(w, event.OutcomeOK, w.ending(w.sendTo("s1", "go", "user", "ann@example.com")).Outcome)
		assert.Equal(w, event.OutcomeDenied, w.ending(w.sendTo("s2", "go", "user", "ann@example.com")).Outcome)
		assert.JSONEq(w, `{"q":"hi","email":"ann@example.com"}`, string(only(w, server.calls).Arguments))
		assert.Equal(w, "docs__publish", get[api.Limits](w, "/v1/limits").Data[0].Tool)
	})
}

// playGuarded is a refund under a limit, a wide dedupe key, a check and a strict budget.
func playGuarded(t *testing.T, watch, then func(*world)) {
	runOn(t, config.OpenAIChat, dictated, paced, func(w *world) {
		keys := []string{dailyLimit, "dedupe_by: [order_id]", "dedupe_scope: tenant", withCheck}
		w.deploy(
			"approval: ask",
			strings.Join(keys, "\n    "),
			"prices:",
			"budget: {user_month_usd: 1, strict: true}\nprices:",
		)
		w.checkAnswers(`{"status":"unknown"}`)
		w.finish(w.sendTo("warm", "Hello", "user", "ann"))
		watch(w)
		w.settle(w.send(refunding("A", 60), "user", "ann"))
		pass(50 * time.Second)
		then(w)
	})
}

func TestAWorkerKilledAtAnyStepOfAGuardedRefundReservesOnce(t *testing.T) {
	kindsToRun(t, []string{config.OpenAIChat})
	strikeEach(t, playGuarded, func(_ *world, l *life) { l.kill() }, func(w *world) {
		w.finish(only(w, get[api.List[api.Turn]](w, turnsPath).Data))
		assert.Equal(w, "60", w.used("user=ann"))
		assert.NotEmpty(w, w.refund("s2", "bob", "A", 60).DuplicateOf)
		assert.LessOrEqual(w, len(w.shopEffects()), 1)
		w.holdsNothing()
	})
}
