package scenario

import (
	"fmt"
	"net/http"
	"slices"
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
)

func (w *world) limitProvider(limits string, edits ...string) {
	w.Helper()
	w.deploy(append(edits, "api_key:", "limits: {"+limits+"}, api_key:")...)
}

// sendMany sends a turn to each of some new sessions. They are not audited, since that would take most of the time.
func (w *world) sendMany(count int, input, priority string) (turns []api.Turn) {
	for i := range count {
		body := object{"agent": "support", "input": input, "priority": priority}
		var turn api.Turn
		require.NoError(w, w.client().Do(w.ctx, "POST", sessionPath(fmt.Sprint(priority, i), "turns"), body, &turn))
		turns = append(turns, turn)
	}
	return turns
}

// lastEnd waits for turns to complete.
func (w *world) lastEnd(turns []api.Turn) (last time.Time) {
	w.Helper()
	for _, turn := range turns {
		if ended := *w.await(turn, session.Completed).EndedAt; ended.After(last) {
			last = ended
		}
	}
	return last
}

func manyTurns(t *testing.T) {
	if storeName != "sqlite" {
		t.Skip("this takes hundreds of turns, and the smaller test of pacing runs on this store")
	}
}

func TestAWaitForQuotaHoldsNoWorkerAndIsOffTheClock(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.limitProvider("requests_per_minute: 1", "turn_timeout: 1h", "turn_timeout: 10s")
		w.tune(func(k *knobs) { k.timeLimit = 5 * time.Second })
		began := time.Now()
		turns := w.sendMany(4, "hi", "interactive")
		pass(time.Second)
		waiting := 0
		for _, turn := range turns {
			if turn := w.read(turn); turn.NextAttemptAt != nil {
				waiting++
				assert.Equal(w, []any{session.Running, 0, (*event.Failure)(nil)}, []any{turn.Status, turn.Retries, turn.LastError})
			}
		}
		assert.Equal(w, 3, waiting)
		assert.InDelta(w, 190, w.lastEnd(turns).Sub(began).Seconds(), 10)
		assert.LessOrEqual(w, w.invoked(session.StreamWorker), 3*len(turns))
	})
}

func TestALimitHoldsForAChildProcessToo(t *testing.T) {
	runOnEach(t, childKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.provider = strings.Replace(w.provider, "{", "{limits: {requests_per_minute: 15}, ", 1)
		w.deploy()
		began := time.Now()
		w.finish(w.send("one"))
		w.finish(w.send("two"))
		assert.Greater(w, time.Since(began), 4*time.Second)
	})
}

func TestABatchUsesTheWholeQuotaAndHoldsNoChatUp(t *testing.T) {
	manyTurns(t)
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{RequestsPerSecond: 10}, func(w *world) {
		w.limitProvider("requests_per_minute: 600")
		began := time.Now()
		w.sendBatch(batchOf(slices.Repeat([]string{"hi"}, 300)...))
		for range 5 {
			pass(4100 * time.Millisecond)
			turn := w.finish(w.send("hi"))
			assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), 2*time.Second)
		}
		ended := w.batchEnds()
		assert.Equal(w, 300, ended.Counts.Completed)
		assert.Less(w, ended.EndedAt.Sub(began).Seconds(), 1.15*30.5)
		assert.Less(w, w.sim.OverQuota(), 15)
	})
}

func TestEachPriorityGetsItsShareWhileBothWantMore(t *testing.T) {
	manyTurns(t)
	for _, share := range []float64{0.25, 0.75} {
		var mu sync.Mutex
		var order []string
		noting := func(prompt agentsim.Prompt) agentsim.Step {
			mu.Lock()
			defer mu.Unlock()
			order = append(order, prompt.Input)
			return sayDone
		}
		runOnOne(t, noting, func(w *world) {
			w.limitProvider(fmt.Sprint("requests_per_minute: 120, batch_share: ", share))
			turns := slices.Concat(w.sendMany(100, "b", "batch"), w.sendMany(100, "i", "interactive"))
			w.lastEnd(turns)
			assert.InDelta(w, 80*share, strings.Count(strings.Join(order[20:100], ""), "b"), 4)
		})
	}
}

func TestTokensAreCountedAsTheProviderReportsThem(t *testing.T) {
	manyTurns(t)
	runOnOne(t, chat, func(w *world) {
		w.limitProvider("tokens_per_minute: 10000")
		began := time.Now()
		took := w.lastEnd(w.sendMany(100, strings.Repeat("word ", 100), "batch")).Sub(began)
		var tokens int64
		for _, turn := range w.sim.Turns() {
			tokens += turn.Usage.Input + turn.Usage.Output
		}
		assert.InEpsilon(w, 10000, float64(tokens)/took.Minutes(), 0.1)
	})
}

func TestWithNoLimitA429SlowsAllBatchWorkAndNoneTimesOut(t *testing.T) {
	manyTurns(t)
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{RequestsPerSecond: 3}, func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 30s")
		began := time.Now()
		took := w.lastEnd(w.sendMany(200, "hi", "batch")).Sub(began)
		assert.Less(w, took, 3*time.Minute)
		assert.Less(w, w.sim.OverQuota(), 300, "the first 200 are sent together here")

		pass(10 * time.Minute)
		commits := w.store.commits.Load()
		w.finish(w.sendTo("a", "hi"))
		interactive := w.store.commits.Load() - commits
		w.finish(w.sendTo("b", "hi", "priority", "batch"))
		assert.Equal(w, 2*interactive, w.store.commits.Load()-commits, "once the 429s are over, pacing writes nothing")
	})
}

func TestABatchTurnThatIsRefusedForEverStillEnds(t *testing.T) {
	manyTurns(t)
	runOnOne(t, chat, func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 30s")
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: http.StatusTooManyRequests, Times: -1})
		turn := w.send("hi", "priority", "batch")
		w.fails(turn, event.CodeTimeout)
		assert.Greater(w, w.read(turn).Retries, 20)
	})
}

func TestALimitIsOnlyForTheProviderThatHasIt(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy(
			"providers:",
			"providers:\n  paced: "+strings.Replace(baseProvider, "{", "{limits: {requests_per_minute: 1}, ", 1),
		)
		began := time.Now()
		for range 3 {
			w.finish(w.send("hi"))
		}
		assert.Less(w, time.Since(began), time.Minute)
	})
}
