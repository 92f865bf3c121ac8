package scenario

import (
	"encoding/json"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const turnsPath = "/v1/sessions/s1/turns"

func TestATurnRunsItsToolAfterApprovalAndItsUsageSettles(t *testing.T) {
	runOn(
		t,
		config.OpenAIAgents,
		calling(refundCall),
		agentsim.Quirks{UsageDelay: time.Second, ServedModel: "test-model-0101"},
		func(w *world) {
			turn := w.await(w.send("Refund A1", "user", "u-7", "metadata", object{"ticket": 12}), session.Waiting)
			pending := only(w, turn.Pending)
			assert.Equal(w, "refund", pending.Name)
			assert.Equal(w, `{"amount":59.90,"order_id":"A1"}`, string(pending.Arguments))
			assert.Empty(w, w.shopEffects())
			assert.Equal(w, pending, only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data).Pending)

			turn = w.finish(turn)
			assert.Equal(w, "All done now.", *turn.Output)
			assert.Equal(w, "test-model-0101", *turn.Model)
			assert.Equal(w, event.Metadata{"ticket": json.RawMessage("12")}, turn.Metadata)
			assert.Equal(w, usage.Usage{Status: usage.Pending}, turn.Usage)
			provider := only(w, w.sim.Sessions())
			assert.Equal(
				w,
				&session.Trace{
					URL:       "https://platform.openai.com/logs?api=agents",
					SessionID: provider.ID,
					TurnID:    provider.Turns[0].ID,
				},
				turn.Trace,
			)
			assert.Equal(w, []string{"refund", "track", "wipe"}, provider.Turns[0].Prompt.Tools)
			assert.Equal(
				w,
				[]agentsim.Result{{Name: "refund", Success: true, Text: "it worked"}},
				provider.Turns[0].Prompt.Results,
			)
			assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)

			refund := only(w, w.shopEffects())
			assert.Equal(w, string(pending.Arguments), refund.body)
			for name, value := range map[string]string{
				"Idempotency-Key": pending.CallID, "Turnbook-Call": pending.CallID, "Turnbook-Tenant": "default",
				"Turnbook-Session": sessionID,
				"Turnbook-User":    "u-7",
				"Authorization":    "Bearer " + shopKey,
				"X-Shop":           "north",
				"Content-Type":     "application/json",
			} {
				assert.Equal(w, value, refund.header.Get(name), name)
			}

			pass(3 * time.Second)
			used, err := json.Marshal(w.read(turn).Usage)
			require.NoError(w, err)
			assert.JSONEq(w, `{"status": "final", "input_tokens": 1200, "cache_read_tokens": 800, "cache_write_tokens": null,
			"output_tokens": 100, "reasoning_tokens": 20, "cost_usd": "0.0026"}`, string(used))
			assert.Equal(w, []string{
				"session.opened",
				"turn.accepted",
				"turn.started",
				"message",
				"tool.requested",
				"approval.requested",
				"approval.resolved",
				"tool.started",
				"tool.finished",
				"message",
				"turn.completed",
				"usage.recorded",
			}, w.eventTypes())
		},
	)
}

func TestATurnWithOneToolTakesThreeHopsAndWaitingCostsNothing(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		passBackfill()
		turn := w.await(w.send("Refund A1"), session.Waiting)
		pass(0)
		reads := w.store.reads.Load()
		commits := w.store.commits.Load()
		pass(23 * time.Hour)
		assert.Equal(w, 1, w.invoked(session.StreamWorker, session.ToolWorker, session.JobWorker))
		assert.Equal(w, []int64{reads, commits}, []int64{w.store.reads.Load(), w.store.commits.Load()})

		w.finish(turn)
		pass(time.Hour)
		assert.Equal(w, 3, w.invoked(session.StreamWorker, session.ToolWorker))
	})
}

func TestASettledSessionLeavesNothingDue(t *testing.T) {
	runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("Refund A1"))
		pass(7 * time.Hour)
		for key, err := range w.store.Due(w.ctx, time.Now().AddDate(10, 0, 0)) {
			assert.Fail(w, "an item is still due", "%v %v", key, err)
		}
	})
}

func TestOneKeyPostedTwiceBesideAnotherGivesTwoTurns(t *testing.T) {
	run(t, chat, agentsim.Quirks{}, func(w *world) {
		var ids [3]string
		var posts sync.WaitGroup
		for i, key := range []string{"a", "a", "b"} {
			posts.Go(func() {
				turn, err := w.client().Send(
					w.ctx,
					sessionID,
					client.TurnRequest{Agent: "support", Input: client.Text(key), IdempotencyKey: key},
				)
				assert.NoError(w, err)
				ids[i] = turn.ID
			})
		}
		posts.Wait()
		for _, id := range ids {
			w.finish(api.Turn{SessionID: sessionID, ID: id})
		}
		assert.Equal(w, ids[0], ids[1])
		assert.NotEqual(w, ids[0], ids[2])
		assert.Len(w, payloads[event.TurnCompleted](w), 2)
		assert.Len(w, w.sim.Turns(), 2)
	})
}

func TestARepeatedKeyAnswersWithItsTurnUnlessTheRequestDiffers(t *testing.T) {
	run(t, chat, agentsim.Quirks{}, func(w *world) {
		post := func(body string) response { return w.do("POST", turnsPath+"?wait=60", body, "Idempotency-Key", "k") }
		first := decode[api.Turn](w, http.StatusOK, post(`{"agent":"support","input":"hi","metadata":{"a":{"x":1,"y":2}}}`))
		again := decode[api.Turn](
			w,
			http.StatusOK,
			post(
				`{"metadata": {"a": {"y": 2, "x": 1}}, "if_busy": "queue", "input": [{"type": "text", "text": "hi"}], "agent": `+
					`"support"}`,
			),
		)
		assert.Equal(w, first.ID, again.ID)
		w.refused(http.StatusConflict, "idempotency_conflict", post(`{"agent":"support","input":"bye"}`))
		assert.Len(w, w.sim.Turns(), 1)
	})
}

func TestQueuedTurnsRunInOrderOnOneProviderSession(t *testing.T) {
	run(
		t,
		slowIf(""),
		agentsim.Quirks{DeltaPause: time.Second, TurnDelay: 4 * time.Second, IdleDelay: 2 * time.Second},
		func(w *world) {
			w.send("one")
			w.send("two")
			third := w.send("three")
			assert.Equal(w, session.Queued, third.Status)
			w.finish(third)
			assert.Equal(w, []string{"You said: one", "You said: two", "You said: three"}, w.texts())
			assert.Len(w, w.sim.Turns(), 3)
			w.onOneSession()
		},
	)
}

func TestIfBusyRejectsOrInterrupts(t *testing.T) {
	run(t, slowIf("slow"), agentsim.Quirks{CancelDelay: 4 * time.Second}, func(w *world) {
		slow := w.send("slow")
		queued := w.send("queued")
		w.until("the model is asked", func() bool { return len(w.sim.Turns()) == 1 })
		w.refused(http.StatusConflict, "session_busy", w.do("POST", turnsPath, object{"input": "x", "if_busy": "reject"}))

		overtaken := w.send("overtaken", "if_busy", "interrupt")
		w.send("urgent", "if_busy", "interrupt")
		w.finish(queued)
		assert.Equal(w, "interrupted", *w.await(slow, session.Cancelled).StopReason)
		w.await(overtaken, session.Cancelled)
		assert.Equal(w, []string{"You said: urgent", "You said: queued"}, w.texts())
		w.finish(w.send("idle again", "if_busy", "reject"))
	})
}

func TestTheQueueHasALimit(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.await(w.send("first"), session.Waiting)
		for range session.MaxQueuedTurns {
			w.send("more")
		}
		problem := w.refused(http.StatusTooManyRequests, "queue_full", w.do("POST", turnsPath, object{"input": "too many"}))
		assert.Contains(w, problem.Detail, "100")
	})
}

func TestCancelStopsTheProviderAndKeepsItsSession(t *testing.T) {
	runOnEach(t, hostedKinds, slowIf("slow"), agentsim.Quirks{CancelDelay: 4 * time.Second}, func(w *world) {
		turn := w.send("slow")
		pass(2 * time.Second)
		cancelled := w.cancel(turn)
		assert.Equal(w, session.Cancelled, cancelled.Status)
		assert.Equal(w, cancelled, w.cancel(turn))

		assert.Equal(w, "You said: next", *w.finish(w.send("next")).Output)
		turns := only(w, w.sim.Sessions()).Turns
		assert.Equal(w, []string{"cancelled", "completed"}, []string{turns[0].Status, turns[1].Status})
		assert.Equal(w, 1, w.sim.Requests(agentsim.SendCancel))
		pass(time.Minute)
		w.billedExactly()
	})
}

func TestAProviderThatWillNotStopIsAbandoned(t *testing.T) {
	runOnEach(t, hostedKinds, slowIf("slow"), agentsim.Quirks{}, func(w *world) {
		turn := w.send("slow")
		pass(time.Second)
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendCancel, Status: 500, Times: -1})
		w.cancel(turn)
		w.finish(w.send("next"))
		require.Len(w, w.sim.Sessions(), 2)

		w.sim.Heal()
		pass(12 * time.Hour)
		assert.Equal(w, "cancelled", w.sim.Turns()[0].Status)
		assert.True(w, w.sim.Sessions()[0].Deleted)
		w.billedExactly()
	})
}

func TestATurnTimesOutButNotWhileItWaits(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input != "slow" {
			return sayDone
		}
		return agentsim.Script(
			agentsim.Step{Think: 10 * time.Second, Calls: []agentsim.Call{refundCall}},
			agentsim.Step{Think: time.Hour},
		)(
			prompt,
		)
	}
	runTimed(t, model, agentsim.Quirks{}, func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 30s")
		turn := w.await(w.send("slow"), session.Waiting)
		pass(5 * time.Hour)
		resumed := time.Now()
		w.answer(turn.Pending[0].CallID, object{"decision": "allow"})
		w.fails(turn, "timeout")
		assert.InDelta(w, 20, time.Since(resumed).Seconds(), 1)
		w.finish(w.send("next"))
	})
}

func TestALaterTurnRemembersTheEarlierOnesAndAllAreBilled(t *testing.T) {
	run(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		for _, input := range []string{"first", "second", "third"} {
			turn := w.finish(w.send(input))
			assert.Equal(
				w,
				[]string{"All done now.", "end_turn", "test-model"},
				[]string{*turn.Output, *turn.StopReason, *turn.Model},
			)
		}
		// A hosted provider keeps the conversation out of the simulated model's sight.
		w.onOneSession()
		if !w.hosted() {
			assert.Subset(w, w.lastPrompt().Earlier, []string{"first", "second", "it worked", "All done now."})
		}
		assert.Len(w, w.texts(), 6)
		w.lateUsageArrives()
		w.billedExactly()
	})
}

func TestMaxStepsEndsALoopingAgent(t *testing.T) {
	run(t, agentsim.Script(agentsim.Step{Calls: []agentsim.Call{trackCall}}), agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "max_steps: 3")
		w.fails(w.send("loop"), "max_steps")
		w.lateUsageArrives()
		assert.Len(w, w.shopEffects(), 3)
		if w.hosted() {
			assert.Equal(w, "cancelled", only(w, w.sim.Turns()).Status)
		}
		w.fails(w.send("the call that was dropped does not spoil the next turn"), "max_steps")
	})
}

func TestATurnOfFortyHopsFinishes(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round < 20 {
			return agentsim.Step{Calls: []agentsim.Call{trackCall}}
		}
		return sayDone
	}
	run(t, model, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("go"))
		assert.Len(w, w.shopEffects(), 20)
		if w.kind != peers.NodeACP {
			assert.Equal(w, 41, w.invoked(session.StreamWorker, session.ChildWorker, session.ToolWorker))
		}
		if w.kind == config.OpenAIAgents {
			assert.Equal(w, 1, w.sim.Requests(agentsim.ListItems), "each round must not read the whole turn again")
		}
	})
}

func TestATurnKeepsItsAgentThroughADeploy(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("Refund A1"), session.Waiting)
		w.deploy("shop.invalid/refund", "shop.invalid/refund-v2")
		w.finish(turn)
		w.finish(w.send("Again"))
		effects := w.shopEffects()
		assert.Equal(w, []string{"/refund", "/refund-v2"}, []string{effects[0].path, effects[1].path})
		w.onOneSession()
	})
}

func TestATurnWhoseAgentIsGoneFails(t *testing.T) {
	runTimed(t, slowIf("slow"), agentsim.Quirks{}, func(w *world) {
		slow := w.send("slow")
		queued := w.send("queued")
		pass(time.Second)
		w.deploy("  support:", "  sales:")
		w.cancel(slow)
		w.fails(queued, "unknown_agent")
		w.refused(http.StatusUnprocessableEntity, "unknown_agent", w.do("POST", turnsPath, object{"input": "more"}))
		pass(5 * time.Second)
		assert.Equal(w, "cancelled", only(w, w.sim.Turns()).Status)
	})
}

func TestATurnCostsTheSameAfterManyTurns(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		cost := func() int64 {
			pass(7 * time.Hour)
			operations := w.store.reads.Load() + w.store.commits.Load()
			turn := w.send("hi")
			pass(7 * time.Hour)
			operations = w.store.reads.Load() + w.store.commits.Load() - operations
			w.await(turn, session.Completed)
			return operations
		}
		cost()
		early := cost()
		for range 10 {
			w.finish(w.send("hi"))
		}
		assert.Equal(w, early, cost())
	})
}
