package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestTurnsAreListedByStatusAcrossSessions(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		return map[string]agentsim.Step{
			"waiting":   {Calls: []agentsim.Call{refundCall}},
			"running":   {Think: time.Hour},
			"completed": sayDone,
			"failed":    {FailWith: "invalid_prompt"},
		}[prompt.Input]
	}
	runOnOne(t, model, func(w *world) {
		want := map[string][]string{}
		for _, pair := range []string{
			"a waiting", "b waiting", "c running", "c queued", "d completed", "e failed", "c cancelled", "gone waiting",
		} {
			id, status, _ := strings.Cut(pair, " ")
			turn := w.sendTo(id, status)
			pass(time.Second)
			if status == "cancelled" {
				w.cancel(turn)
			}
			want[status] = append(want[status], turn.ID)
		}
		w.do("DELETE", "/v1/sessions/gone", nil)
		delete(w.sessions, session.Ref{Tenant: ids.DefaultTenant, ID: "gone"})
		want["waiting"] = want["waiting"][:2]
		want[""] = []string{want["waiting"][0], want["waiting"][1], want["running"][0], want["queued"][0]}

		for status, idList := range want {
			var listed []string
			for cursor := new(""); cursor != nil; {
				page := get[api.List[api.Turn]](w, "/v1/turns?limit=1&status="+status+"&cursor="+*cursor)
				for _, turn := range page.Data {
					listed = append(listed, turn.ID)
				}
				cursor = page.NextCursor
			}
			assert.Equal(w, idList, listed, status)
		}
		assert.Equal(w, []api.Tenant{{Name: "default"}}, get[api.List[api.Tenant]](w, "/v1/tenants").Data)
	})
}

func TestWakingATurnTriesItNowAndRepeatsNoEffect(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		wake := func(turn api.Turn) {
			decode[api.Turn](w, http.StatusOK, w.do("POST", turnPath(turn)+"/wake", nil))
			pass(time.Second)
		}
		w.slowShop(10 * time.Second)
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 429, RetryAfter: "3000"})
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 0 } })
		turn := w.send("hi")
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
		wake(turn)
		require.NotNil(w, w.read(turn).NextAttemptAt, "the lost wake-up was not repeated")
		for range 15 {
			wake(turn)
		}
		assert.Equal(w, session.Completed, w.read(turn).Status)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestEachAlarmHasItsMetric(t *testing.T) {
	runOn(t, config.OpenAIAgents, calling(trackCall), agentsim.Quirks{UsageDelay: 2 * time.Hour}, func(w *world) {
		measured := w.keepLog()
		w.shopAnswers(hangingUp)
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 0 } })
		w.sendTo("patient", "hi", "priority", "batch")
		turn := w.send("hi")
		pass(2 * time.Minute)
		assert.Empty(w, measured("OverdueWork"))
		pass(5 * time.Minute)
		for _, line := range measured("OverdueWork") {
			assert.Equal(w, []any{"default", sessionID, turn.ID}, []any{line["tenant"], line["session_id"], line["turn_id"]})
		}
		assert.NotEmpty(w, measured("OverdueWork"))

		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
		w.finish(turn)
		pass(30 * time.Minute)
		assert.Len(w, measured("UnknownOutcomes"), 2)
		assert.Contains(w, measured("UnknownOutcomes")[0]["call_id"], "call_")
		assert.Empty(w, measured("UnsettledUsage"))
		pass(time.Hour)
		assert.NotEmpty(w, measured("UnsettledUsage"))
		assert.Len(w, measured("TurnsCompleted"), 2)
	})
}

func TestABatchTurnKeepsToItsLanesUnlessItHoldsUpAnotherKind(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		var lanes []session.Lane
		w.tune(func(k *knobs) {
			k.copies = func(wake session.Wake) int {
				w.locked(func() { lanes = append(lanes, wake.Lane()) })
				return 1
			}
		})
		assert.Equal(w, "batch", w.finish(w.send("hi", "priority", "batch")).Priority)
		assert.Equal(
			w,
			[]session.Lane{{Worker: "stream", Batch: true}, {Worker: "tool", Batch: true}, {Worker: "stream", Batch: true}},
			lanes,
		)

		w.tune(func(k *knobs) { k.copies = func(wake session.Wake) int { return map[bool]int{false: 1}[wake.Batch] } })
		starved := w.send("hi", "priority", "batch")
		pass(time.Hour)
		assert.Equal(w, session.Queued, w.read(starved).Status)
		w.finish(w.send("somebody is waiting"))
	})
}

func TestABatchTurnTimesOutForItsProviderButNotForItsQueue(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 5m")
		w.tune(func(k *knobs) { k.copies = func(wake session.Wake) int { return min(wake.Repeats/5, 1) } })
		turn := w.finish(w.send("hi", "priority", "batch"))
		assert.Greater(w, turn.EndedAt.Sub(*turn.StartedAt), 10*time.Minute)

		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 503, Times: -1})
		turn = w.send("hi", "priority", "batch")
		pass(7 * time.Minute)
		assert.Equal(w, "timeout", w.read(turn).Error.Code)

		pausedFor := func(seconds string) api.Turn {
			w.sim.Heal()
			w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 503, RetryAfter: seconds})
			defer pass(time.Second)
			return w.send("hi", "priority", "batch")
		}
		turn = pausedFor("3000")
		pass(7 * time.Minute)
		assert.Equal(w, "timeout", w.read(turn).Error.Code)
		turn = pausedFor("3000")
		w.do("POST", turnPath(turn)+"/wake", nil)
		w.finish(turn)
		turn = pausedFor("180")
		w.send("hurry")
		assert.Equal(w, 1, w.finish(turn).Retries)
	})
}

func TestAStormOf429sDelaysTurnsWithoutFailingThemOrSpinning(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		const sessions, minutes = 5, 10
		w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: 429, Times: -1})
		var turns []api.Turn
		for i := range sessions {
			turns = append(turns, w.sendTo(fmt.Sprint("s", i), "hi"))
		}
		pass(minutes * time.Minute)
		assert.Less(
			w,
			w.sim.Requests(w.firstRequest()),
			sessions*(minutes+7),
			"six quick tries, and then at most one a minute",
		)
		next := map[time.Time]bool{}
		for _, turn := range turns {
			turn = w.read(turn)
			assert.Equal(w, "rate_limit", turn.LastError.Code)
			next[*turn.NextAttemptAt] = true
		}
		assert.Len(w, next, sessions, "the turns come back together")
		w.sim.Heal()
		for _, turn := range turns {
			w.finish(turn)
		}
	})
}

func TestRetentionDeletesIdleSessionsAlsoFromBeforeItWasSet(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy("max_steps: 200", "approval_timeout: 30d")
		for _, id := range []string{"idle", "used"} {
			w.finish(w.sendTo(id, "hi"))
		}
		w.await(w.sendTo("waiting", "hi"), session.Waiting)
		w.do("POST", "/v1/sessions", object{"id": "empty", "agent": "support"}, "Turnbook-Tenant", "acme")
		pass(5 * time.Hour)
		w.finish(w.sendTo("used", "again"))
		pass(20 * time.Hour)

		w.deploy("prices:", "retention: 1d\nprices:")
		pass(5 * time.Minute)
		left := func(headers ...string) (ids []string) {
			for _, s := range get[api.List[api.Session]](w, "/v1/sessions", headers...).Data {
				ids = append(ids, s.ID)
			}
			return ids
		}
		assert.ElementsMatch(w, []string{"used", "waiting"}, left())
		assert.Empty(w, left("Turnbook-Tenant", "acme"))
		assert.True(w, decode[api.DeletedSession](w, http.StatusOK, w.do("DELETE", "/v1/sessions/idle", nil)).Purged)
		pass(5 * time.Hour)
		assert.Equal(w, []string{"waiting"}, left())
		clear(w.sessions)
	})
}

func TestAnExportIsTheWholeLedgerWithAnEventOnEachLine(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.finish(w.send("two\nlines <b>\u2028" + strings.Repeat("x", 100_000)))
		var exported []event.Event
		for line := range strings.Lines(string(w.do("GET", "/v1/sessions/s1/export", nil).body)) {
			var ev event.Event
			require.NoError(w, json.Unmarshal([]byte(line), &ev))
			exported = append(exported, ev)
		}
		assert.Equal(w, w.ledgerOf(sessionID), exported)
	})
}
