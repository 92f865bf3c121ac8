package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
)

func (w *world) scheduled() []api.Turn {
	w.Helper()
	return get[api.List[api.Turn]](w, "/v1/turns?status=scheduled&limit=100").Data
}

func TestAScheduledTurnStartsOnTimeAndHoldsNothingUp(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		runAt := time.Now().Add(30*time.Hour + 7*time.Second)
		later := w.send("later", "run_at", runAt)
		sooner := w.send("sooner", "run_at", time.Now().Add(90*time.Second))
		dropped := w.send("dropped", "run_at", time.Now().Add(time.Hour))
		assert.Equal(w, session.Scheduled, later.Status)
		assert.Equal(w, []api.Turn{sooner, dropped, later}, w.scheduled())
		assert.Equal(w, session.Idle, get[api.Session](w, sessionPath(sessionID)).Status)
		w.finish(w.send("now", "if_busy", "reject"))
		stream := w.do("GET", turnPath(later)+"/events", nil, "Accept", "text/event-stream")
		assert.Contains(w, string(stream.body), "run_at")
		assert.Equal(w, session.Scheduled, w.read(sooner).Status, "the stream of a scheduled turn ends at once")
		assert.Equal(w, session.Cancelled, w.cancel(dropped).Status)
		w.do("POST", turnPath(later)+"/wake", nil)
		assert.Equal(w, *sooner.RunAt, *w.finish(sooner).StartedAt)

		pass(time.Minute)
		invoked := w.invoked(session.StreamWorker, session.JobWorker)
		pass(time.Until(runAt) - time.Second)
		assert.Equal(w, invoked, w.invoked(session.StreamWorker, session.JobWorker))
		assert.WithinDuration(w, runAt, *w.finish(later).StartedAt, time.Millisecond)
		assert.Len(w, w.sim.Turns(), 3)
		assert.Empty(w, w.scheduled())
	})
}

func TestRunAtIsCheckedAndIsPartOfItsRequest(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		post := func(key string, fields ...any) response {
			body := object{"agent": "support", "input": "hi"}
			for i := 0; i < len(fields); i += 2 {
				body[fields[i].(string)] = fields[i+1]
			}
			return w.do("POST", sessionPath(sessionID, "turns"), body, "Idempotency-Key", key)
		}
		first := decode[api.Turn](w, http.StatusAccepted, post("k", "run_at", "2000-01-02T10:00:00+01:00"))
		assert.Equal(w, first, decode[api.Turn](w, http.StatusAccepted, post("k", "run_at", "2000-01-02T09:00:00Z")))
		w.refused(http.StatusConflict, "idempotency_conflict", post("k", "run_at", "2000-01-03T09:00:00Z"))
		for _, bad := range []string{"tomorrow", "2000-01-02 09:00", "2000-01-02T09:00:00", "2002-01-01T00:00:00Z"} {
			assert.Contains(
				w,
				w.refused(http.StatusUnprocessableEntity, "invalid_request", post("", "run_at", bad)).Detail,
				"run_at",
			)
		}
		w.refused(http.StatusUnprocessableEntity, "invalid_request", post("", "run_at", *first.RunAt, "if_busy", "interrupt"))
		w.finish(w.send("a time that has passed is now", "run_at", "1999-01-01T00:00:00Z"))
		assert.Nil(
			w,
			w.submit("m1", `{"session_id": "p", "agent": "support", "input": "hi", "run_at": "2000-02-01T00:00:00Z"}`),
		)
		assert.Len(w, w.scheduled(), 2)
	})
}

func TestADeleteCancelsScheduledTurnsAndRetentionWaitsForThem(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		hooks := w.notifying("[app]", "providers:", "retention: 1h\nproviders:")
		runAt := time.Now().Add(3 * time.Hour)
		const many = 14
		for range many {
			w.send("never", "run_at", runAt, "priority", "batch")
		}
		kept := w.sendTo("kept", "hi", "run_at", runAt)
		w.locked(func() { clear(w.sessions) })
		w.do("DELETE", sessionPath(sessionID), nil)
		pass(time.Until(runAt))
		assert.Equal(w, session.Completed, w.settle(kept).Status)
		assert.Len(w, w.sim.Turns(), 1)
		assert.Len(w, hooks.at("app"), many+1)
		pass(3 * time.Hour)
		assert.False(w, w.store.anythingDue())
	})
}

func TestAnAgentSetsATimerAndIsToldWhenItGoesOff(t *testing.T) {
	run(t, obeying, agentsim.Quirks{}, func(w *world) {
		w.team()
		w.finish(w.send(`remind {"after":"3s","note":"Ask about order 7"}`))
		var turns []api.Turn
		w.until("the timer's turn is listed", func() bool {
			turns = get[api.List[api.Turn]](w, sessionPath(sessionID, "turns")).Data
			return len(turns) == 2
		})
		timer := w.finish(turns[1])
		assert.False(w, timer.StartedAt.Before(timer.CreatedAt.Add(3*time.Second)))
		assert.Contains(w, *w.read(turns[0]).Output, timer.ID)
		assert.Contains(w, w.sim.Turns()[len(w.sim.Turns())-1].Prompt.Input, "Your note: Ask about order 7")
	})
}

func TestTimersAreCappedAndTheModelIsToldWhatIsWrong(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		told := func(lines string) string { return *w.finish(w.send(lines)).Output }
		callers := w.send("the app's own", "run_at", time.Now().Add(time.Hour))
		for line, want := range map[string]string{
			`remind {}`:                                 "exactly one of",
			`remind {"after":"soon"}`:                   "write after as in",
			`remind {"at":"1999-01-01T00:00:00Z"}`:      "It is now 2000-01-01",
			`remind {"after":"400d"}`:                   "at most 366 days",
			`remind {"cancel":"` + callers.ID + `"}`:    "no timer of that id",
			asking("billing", `remind {"after":"10m"}`): "cannot set a timer",
		} {
			assert.Contains(w, told(line), want)
		}
		w.cancel(callers)
		assert.Equal(
			w,
			1,
			strings.Count(told(strings.Repeat(`remind {"at":"2000-01-05T09:00:00+01:00"}`+"\n", 11)), "limit of timers"),
		)
		require.Len(w, w.scheduled(), 10)
		assert.Contains(w, told(fmt.Sprintf(`remind {"cancel":%q}`, w.scheduled()[0].ID)), "The timer is cancelled")
		assert.Len(w, w.scheduled(), 9)
	})
}

func TestAnAgentThatAlwaysSetsAnotherTimerIsStopped(t *testing.T) {
	if storeName != "sqlite" {
		t.Skip("this takes a hundred turns, and no store has a part in it")
	}
	again := agentsim.Script(agentsim.Step{Calls: []agentsim.Call{{Name: "remind", Arguments: `{"after":"1m"}`}}}, sayDone)
	runOnOne(t, again, func(w *world) {
		w.team()
		w.send("start")
		pass(3 * time.Hour)
		assert.Len(w, payloads[event.TurnCompleted](w), 101)
		assert.Empty(w, w.scheduled())
		w.finish(w.send("the user is back"))
		assert.Len(w, w.scheduled(), 1)
	})
}

func (w *world) schedule(keys string) {
	w.Helper()
	w.deploy("prices:", "schedules:\n  digest: {agent: support, input: Sum up, "+keys+"}\nprices:")
}

func (w *world) digest() api.Schedule {
	w.Helper()
	return only(w, get[api.List[api.Schedule]](w, "/v1/schedules").Data)
}

func TestEachFiringOfAScheduleIsOneTurnUnderTwoReconcilersThatCrash(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.schedule(`cron: "*/5 * * * *", session: s1, user: ann`)
		assert.Nil(w, w.digest().LastRun)
		var steps atomic.Int64
		w.tune(func(k *knobs) {
			k.atStep = func(l *life, _ step) {
				if l.role == "reconciler" && steps.Add(1)%3 == 0 {
					l.kill()
				}
			}
		})
		_, deployed := w.tuned()
		for range 31 {
			time.Sleep(time.Minute)
			var rivals sync.WaitGroup
			for range 2 {
				ctx, _ := w.newLife(w.ctx, "reconciler", "")
				rivals.Go(func() { _, _ = reconcile.Run(ctx, deployed.runtime) })
			}
			rivals.Wait()
		}
		pass(3 * time.Minute)
		assert.Len(w, payloads[event.TurnAccepted](w), 6)
		assert.Len(w, payloads[event.TurnCompleted](w), 6)
		last := w.digest()
		assert.Equal(w, []string{"00:30", "00:35"}, []string{last.LastRun.At.Format("15:04"), last.NextRunAt.Format("15:04")})
		assert.Equal(w, session.Completed, w.read(api.Turn{SessionID: sessionID, ID: last.LastRun.TurnID}).Status)
		assert.Empty(w, get[api.List[api.Schedule]](w, "/v1/schedules", "Turnbook-Tenant", "other").Data)
	})
}

func TestOnlyTheLastFiringThatWasMissedIsMadeUpFor(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		const daily = `cron: "0 9 * * *", timezone: Europe/Berlin`
		w.schedule(daily)
		pass(2 * time.Minute)
		w.deploy()
		pass(3 * 24 * time.Hour)
		w.schedule(daily)
		pass(2 * time.Minute)
		last := w.digest().LastRun
		assert.Equal(w, []any{"schedule-digest-20000103T0800Z", 2}, []any{last.SessionID, last.Skipped})
		assert.Len(w, w.sim.Turns(), 1)

		w.schedule(`cron: "0 0 * * *"`)
		pass(time.Hour)
		assert.Len(w, w.sim.Turns(), 1, "a new expression starts from now")
	})
}

func TestAScheduleSaysWhyItsSessionRefusedATurn(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.schedule(`cron: "@hourly", session: s1, user: ann`)
		w.finish(w.send("hi", "user", "bob"))
		pass(time.Hour + time.Minute)
		assert.Contains(w, w.digest().LastRun.Error, `opened with user "bob"`)
	})
}

func TestScheduledTurnsThatAreDueTogetherRunInOrder(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		// Each wake-up takes less time than the one before, so they arrive backwards.
		var sent atomic.Int64
		w.tune(func(k *knobs) {
			k.lag = func(session.Wake) time.Duration { return time.Duration(max(0, 30-3*sent.Add(1))) * time.Second }
		})
		began := time.Now()
		var turns []api.Turn
		for _, input := range []string{"2a", "1", "2b", "3", "2c"} {
			turns = append(turns, w.send(input, "run_at", began.Add(time.Duration(input[0]-'0')*time.Second)))
		}
		for _, turn := range turns {
			w.finish(turn)
		}
		var inputs []string
		for _, turn := range w.sim.Turns() {
			inputs = append(inputs, turn.Prompt.Input)
		}
		assert.Equal(w, []string{"1", "2a", "2b", "2c", "3"}, inputs)
	})
}
