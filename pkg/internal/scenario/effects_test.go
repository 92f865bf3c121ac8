package scenario

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// refundIs deploys the refund tool with other keys in place of its approval.
func (w *world) refundIs(keys ...string) {
	w.Helper()
	w.deploy("approval: ask", strings.Join(keys, "\n    "))
}

var worked = replying(http.StatusOK, "it worked")

func TestAnIdempotentToolIsRetriedWithBackoffUnderOneKey(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.refundIs("idempotent: true")
		w.shopAnswers(
			replying(503, "busy"),
			hangingUp,
			replying(429, "", "Retry-After", "20"),
			replying(409, "still running"),
			worked,
		)
		w.finish(w.send("refund"))

		require.Len(w, w.shopEffects(), 5)
		for _, effect := range w.shopEffects() {
			assert.Equal(w, only(w, payloads[event.ToolRequested](w)).CallID, effect.header.Get("Idempotency-Key"))
		}
		var starts []time.Time
		for _, ev := range w.ledgerOf(sessionID) {
			if event.Is[event.ToolStarted](ev) {
				starts = append(starts, ev.Time)
			}
		}
		for i, least := range []float64{1, 2, 20, 8} {
			assert.InDelta(w, least*1.25, starts[i+1].Sub(starts[i]).Seconds(), least/4)
		}
		assert.Equal(w, "it worked", only(w, w.lastPrompt().Results).Text)
	})
}

func TestHowRetriesEnd(t *testing.T) {
	for name, test := range map[string]struct {
		answers  []http.HandlerFunc
		attempts int
		outcome  event.Outcome
	}{
		"a refusal is not retried":         {[]http.HandlerFunc{replying(400, "")}, 1, event.OutcomeError},
		"nor is a first 409":               {[]http.HandlerFunc{replying(409, "")}, 1, event.OutcomeError},
		"five errors are an error":         {[]http.HandlerFunc{replying(500, "")}, 5, event.OutcomeError},
		"five silences are unknown":        {[]http.HandlerFunc{hangingUp}, 5, event.OutcomeUnknown},
		"an error does not undo a silence": {[]http.HandlerFunc{hangingUp, replying(401, "")}, 2, event.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(refundCall), func(w *world) {
				w.refundIs("idempotent: true")
				w.shopAnswers(test.answers...)
				w.finish(w.send("refund"))
				assert.Len(w, w.shopEffects(), test.attempts)
				assert.Equal(w, []event.Outcome{test.outcome}, w.outcomes())
			})
		})
	}
}

func TestAnIdempotentToolIsRunAgainAfterItsWorkerDies(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("idempotent: true")
		w.once(at("tool", "tool", after), (*life).kill)
		w.finish(w.send("refund"))
		assert.Len(w, w.shopEffects(), 2)
		assert.Equal(w, []string{"ok"}, w.verdicts())
	})
}

func TestACancelOrADenyBetweenAttemptsKeepsTheDoubt(t *testing.T) {
	for name, stop := range map[string]func(*world, api.Turn){
		"cancel": func(w *world, turn api.Turn) { w.cancel(turn) },
		"deny":   func(w *world, _ api.Turn) { w.refundIs("approval: deny") },
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(refundCall), func(w *world) {
				w.refundIs("idempotent: true")
				w.shopAnswers(hangingUp)
				turn := w.send("refund")
				pass(500 * time.Millisecond)
				stop(w, turn)
				pass(time.Minute)
				assert.Len(w, w.shopEffects(), 1)
				assert.Equal(w, []string{"unknown"}, w.verdicts())
			})
		})
	}
}

func TestARefundRepeatedUnderANewCallIDHasOneEffect(t *testing.T) {
	run(
		t,
		inRounds(refundCall, refundOf(`{"order_id":"A1","amount":1}`), refundOf(`{"order_id":"B2"}`)),
		agentsim.Quirks{},
		func(w *world) {
			w.refundIs("approval: ask", "dedupe_by: [order_id]")
			w.shopAnswers(replying(200, "first"), replying(200, "second"))
			w.finish(w.send("refund"))

			finished := payloads[event.ToolFinished](w)
			assert.Equal(
				w,
				[]string{"", finished[0].CallID, ""},
				[]string{finished[0].DuplicateOf, finished[1].DuplicateOf, finished[2].DuplicateOf},
			)
			assert.Equal(w, "first", finished[1].Output, "programs that read the ledger get the first result as it was")
			told := w.lastPrompt().Results[1]
			assert.True(w, told.Success)
			assert.Regexp(w, `(?s)^This call did not run.*\{"amount":59.90,"order_id":"A1"\}.*\nfirst$`, told.Text)
			assert.Len(w, payloads[event.ApprovalRequested](w), 2, "nobody is asked about a repeat")

			w.await(w.send("and again"), session.Completed)
			assert.Len(w, w.shopEffects(), 2)
			w.finish(w.sendTo("other", "refund"))
			assert.Len(w, w.shopEffects(), 4)
		},
	)
}

func TestOnlyACallThatFailedGivesUpItsValues(t *testing.T) {
	same := []agentsim.Call{
		refundOf(`{"order_id":"A","amount":10}`),
		refundOf(`{"order_id":"A","amount":10.0}`),
		refundOf(`{"order_id":"A","amount":1e1}`),
	}
	for name, test := range map[string]struct {
		first    http.HandlerFunc
		outcomes []event.Outcome
		effects  int
	}{
		"ok":      {worked, []event.Outcome{"ok", "ok", "ok"}, 1},
		"unknown": {hangingUp, []event.Outcome{"unknown", "unknown", "unknown"}, 1},
		"error":   {replying(500, ""), []event.Outcome{"error", "ok", "ok"}, 2},
	} {
		for shape, model := range map[string]agentsim.Model{"at once": calling(same...), "in turn": inRounds(same...)} {
			t.Run(name+" "+shape, func(t *testing.T) {
				runOnOne(t, model, func(w *world) {
					w.refundIs("dedupe_by: [order_id, amount]")
					w.shopAnswers(
						func(out http.ResponseWriter, r *http.Request) { time.Sleep(time.Second); test.first(out, r) },
						worked,
					)
					turn := w.finish(w.send("refund"))
					assert.Equal(w, test.outcomes, w.outcomes())
					assert.Len(w, w.shopEffects(), test.effects)
					assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), lease, "no call waited for the reconciler")
				})
			})
		}
	}
}

func TestAPersonResolvesAnUnknownOutcome(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.refundIs("on_unknown: ask")
		w.once(at("tool", "tool", after), (*life).kill)
		turn := w.await(w.send("refund"), session.Waiting)
		pending := only(w, turn.Pending)
		assert.Equal(w, "resolution", pending.Kind)
		assert.Equal(w, pending, only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data).Pending)
		w.refused(http.StatusConflict, "approval_not_requested", w.answer(pending.CallID, allowIt))

		workers := w.invoked(session.StreamWorker, session.ToolWorker)
		pass(20 * time.Hour)
		assert.Equal(w, workers, w.invoked(session.StreamWorker, session.ToolWorker))
		for range 2 {
			posted := decode[turns.PostedResult](
				w,
				http.StatusOK,
				w.postResult(pending.CallID, object{"output": "The bank has it.", "actor": "ops"}),
			)
			assert.Equal(w, []any{false, "ops", "operator"}, []any{posted.Late, posted.Actor, posted.KeyID})
		}
		w.await(turn, session.Completed)
		assert.Equal(w, "The bank has it.", only(w, w.lastPrompt().Results).Text)
		assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAnUnknownOutcomeThatNobodyResolvesStaysUnknown(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.refundIs("on_unknown: ask")
		w.shopAnswers(hangingUp)
		turn := w.await(w.send("refund"), session.Waiting)
		pass(24*time.Hour + reconcileEvery)
		w.await(turn, session.Completed)
		assert.Equal(w, []string{"unknown"}, w.verdicts())
	})
}

func TestAWorkerGivenUpForLostStillHasItsResultRecorded(t *testing.T) {
	paused := func(w *world) api.Turn {
		w.once(at("tool", "tool", after), func(l *life) { l.pause(4 * time.Minute) })
		return w.send("refund")
	}
	t.Run("late", func(t *testing.T) {
		runOnOne(t, calling(refundCall), func(w *world) {
			w.refundIs("timeout: 10m", "dedupe_by: [order_id]")
			w.finish(paused(w))
			pass(5 * time.Minute)
			assert.Equal(
				w,
				event.Result{Outcome: event.OutcomeOK, Output: "it worked"},
				only(w, payloads[event.LateResult](w)).Result,
			)

			w.finish(w.send("again"))
			assert.Equal(w, []string{"unknown", "ok"}, w.verdicts(), "a repeat gets the late result")
			assert.Len(w, w.shopEffects(), 1)
		})
	})
	t.Run("in place of a person's", func(t *testing.T) {
		runOnOne(t, calling(refundCall), func(w *world) {
			w.refundIs("timeout: 10m", "on_unknown: ask")
			turn := w.await(paused(w), session.Waiting)
			pass(5 * time.Minute)
			w.await(turn, session.Completed)
			assert.Equal(w, []string{"ok"}, w.verdicts())
		})
	})
}

func TestAToolThatOutlastsACancelHasItsResultRecorded(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.slowShop(2 * time.Minute)
		turn := w.send("track")
		pass(time.Second)
		w.cancel(turn)
		pass(3 * time.Minute)
		events := w.ledgerOf(sessionID)
		assert.Equal(
			w,
			[]string{"tool.late_result", turn.ID},
			[]string{events[len(events)-1].Type, events[len(events)-1].TurnID},
		)
		assert.Equal(w, "it worked", only(w, payloads[event.LateResult](w)).Output)
	})
}

func TestAResultPostedAfterUnknownIsRecordedOnce(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.shopAnswers(hangingUp)
		w.finish(w.send("track"))
		callID := only(w, payloads[event.ToolFinished](w)).CallID
		for range 2 {
			assert.True(
				w,
				decode[turns.PostedResult](
					w,
					http.StatusOK,
					w.postResult(callID, object{"output": "never sent", "is_error": true}),
				).Late,
			)
		}
		w.refused(http.StatusConflict, "already_resolved", w.postResult(callID, object{"output": "sent"}))
		assert.Equal(w, event.OutcomeError, only(w, payloads[event.LateResult](w)).Outcome)
	})
}

func TestAToolThatSucceedsBeforeAFailedModelCallIsNotRunAgain(t *testing.T) {
	runOnEach(t, loopKinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("refund"), session.Waiting)
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 500})
		w.finish(turn)
		assert.Equal(w, 3, w.sim.Requests(agentsim.CallModel))
		assert.Len(w, w.shopEffects(), 1)
		assert.Equal(w, "it worked", only(w, w.lastPrompt().Results).Text)
	})
}

func TestATurnWith128ParallelCallsRunsEachOnce(t *testing.T) {
	var calls []agentsim.Call
	for i := range 128 {
		calls = append(calls, refundOf(fmt.Sprintf(`{"order_id":"%d"}`, i)))
	}
	run(t, calling(calls...), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("refund all"), session.Waiting)
		require.Len(w, turn.Pending, 128)
		w.answer(turn.Pending[0].CallID, object{"decision": "allow", "remember": true})
		w.await(turn, session.Completed)

		bodies := map[string]bool{}
		for _, effect := range w.shopEffects() {
			bodies[effect.body] = true
		}
		assert.Equal(w, []int{128, 128, 128}, []int{len(w.shopEffects()), len(bodies), len(w.lastPrompt().Results)})
		assert.Equal(w, slices.Repeat([]event.Outcome{event.OutcomeOK}, 128), w.outcomes())
	})
}
