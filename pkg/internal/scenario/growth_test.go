package scenario

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// These tests count what work costs at two sizes. The benchmarks time the same work.

// traffic counts the bytes that go to and from a world's store and blobs.
type traffic struct {
	read, written, blobPuts atomic.Int64
}

type countedItems struct {
	store.Store
	*traffic
}

func (c countedItems) Get(ctx context.Context, key store.Key) (store.Record, error) {
	record, err := c.Store.Get(ctx, key)
	c.read.Add(int64(len(record.Data)))
	return record, err
}

func (c countedItems) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	records, err := c.Store.Query(ctx, r)
	for _, record := range records {
		c.read.Add(int64(len(record.Data)))
	}
	return records, err
}

func (c countedItems) Commit(ctx context.Context, writes ...store.Write) error {
	commit := c.Store.Commit
	if disk, local := c.Store.(store.Syncer); local {
		commit = disk.CommitUnsynced
	}
	if err := commit(ctx, writes...); err != nil {
		return err
	}
	for _, write := range writes {
		c.written.Add(int64(len(write.Data)))
	}
	return nil
}

type countedBlobs struct {
	blob.Store
	*traffic
}

func (c countedBlobs) Get(ctx context.Context, key string) ([]byte, error) {
	data, err := c.Store.Get(ctx, key)
	c.read.Add(int64(len(data)))
	return data, err
}

func (c countedBlobs) Put(ctx context.Context, key string, data []byte) error {
	c.written.Add(int64(len(data)))
	c.blobPuts.Add(1)
	// The pause lets the calls of one step race, as they do with a real bucket.
	time.Sleep(10 * time.Millisecond)
	return c.Store.Put(ctx, key, data)
}

// countTraffic deploys again, with edits to the config.
func (w *world) countTraffic(edits ...string) *traffic {
	counts := &traffic{}
	w.store.Store = countedItems{w.store.Store, counts}
	w.blobs = countedBlobs{w.blobs, counts}
	w.deploy(edits...)
	return counts
}

// onSQLite is for a test that makes too many commits for the emulator of DynamoDB.
func onSQLite(t *testing.T, model agentsim.Model, test func(*world)) {
	t.Helper()
	if storeName != "sqlite" {
		t.Skip("the build of this suite for SQLite runs this test")
	}
	runOn(t, config.OpenAIChat, model, agentsim.Quirks{}, test)
}

func (w *world) shopReturns(bytes int) {
	var calls atomic.Int64
	w.shopAnswers(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(out, calls.Add(1), strings.Repeat("x", bytes))
	})
}

func TestAOneToolTurnMakesSevenCommits(t *testing.T) {
	runOnEach(t, loopKinds, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.sendTo("warm", "The first turn also stores the agent."))
		commits := w.store.commits.Load()
		w.finish(w.send("Where is it?"))
		assert.EqualValues(w, 7, w.store.commits.Load()-commits)
	})
}

func TestATurnReadsOnlyWhatIsNew(t *testing.T) {
	onSQLite(t, calling(trackCall), func(w *world) {
		counts := w.countTraffic()
		readByTurnAfter := func(turns int) int64 {
			// Turns that wait in the queue are accepted long before they start.
			for range turns - 1 {
				w.send("Where is it?")
			}
			w.finish(w.send("Where is it?"))
			w.finish(w.send("Where is it?"))
			pass(0)
			counts.read.Store(0)
			// Nothing waits on this turn, since how often a waiter reads depends on a race with the workers.
			turn := w.send("Where is it?")
			pass(time.Second)
			read := counts.read.Load()
			w.finish(turn)
			return read
		}
		w.delayWakeUps(time.Millisecond)
		early := readByTurnAfter(3)
		assert.InEpsilon(w, early, readByTurnAfter(50), 0.05)
	})
}

func TestALongTurnCostsEvenAColdWorkerTheSameAtEachStep(t *testing.T) {
	readPerStep := map[int]int64{}
	for _, steps := range []int{15, 60} {
		var made atomic.Int64
		onSQLite(t, func(prompt agentsim.Prompt) agentsim.Step {
			switch {
			case len(prompt.Tools) == 0:
				return agentsim.Step{Say: []string{"A summary."}}
			case made.Add(1) == 1:
				return agentsim.Step{Say: []string{"The only message."}, Calls: []agentsim.Call{trackCall}}
			case made.Load() <= int64(steps):
				return agentsim.Step{Calls: []agentsim.Call{trackCall}}
			default:
				return agentsim.Step{}
			}
		}, func(w *world) {
			counts := w.countTraffic("max_steps: 200", "max_steps: 200\n    context_tokens: 100000")
			w.tune(func(k *knobs) { k.isCold = true })
			w.shopReturns(100_000)
			turn := w.finish(w.send("Track it all."))
			readPerStep[steps] = counts.read.Load() / int64(steps)
			assert.Equal(w, "The only message.", *turn.Output)
			assert.GreaterOrEqual(w, len(payloads[event.HistoryCompacted](w)), steps/5)
			assert.Len(w, w.shopEffects(), steps)
		})
	}
	assert.InEpsilon(t, readPerStep[15], readPerStep[60], 0.25)
}

func TestMessagesKeepDistinctIDsAcrossCompactions(t *testing.T) {
	const steps = 6
	var made atomic.Int64
	onSQLite(t, func(prompt agentsim.Prompt) agentsim.Step {
		if len(prompt.Tools) == 0 || made.Add(1) > steps {
			return sayDone
		}
		return agentsim.Step{Say: []string{"Next."}, Calls: []agentsim.Call{trackCall}}
	}, func(w *world) {
		w.deploy("max_steps: 200", "max_steps: 200\n    context_tokens: 10000")
		w.shopReturns(30_000)
		w.finish(w.send("Track it all."))
		require.Greater(w, len(payloads[event.HistoryCompacted](w)), 1)
		distinct := map[string]bool{}
		for _, message := range payloads[event.Message](w) {
			distinct[message.MessageID] = true
		}
		assert.Len(w, distinct, steps+1)
	})
}

func TestEachCallOfALargeStepCostsTheSame(t *testing.T) {
	for name, call := range map[string]agentsim.Call{"allowed": trackCall, "approved one by one": refundCall} {
		perCall := map[int]int64{}
		for _, calls := range []int{100, 500} {
			onSQLite(t, calling(slices.Repeat([]agentsim.Call{call}, calls)...), func(w *world) {
				counts := w.countTraffic()
				w.finish(w.send("Do it all."))
				perCall[calls] = (counts.read.Load() + counts.written.Load()) / int64(calls)
				assert.Len(w, w.shopEffects(), calls)
				assert.LessOrEqual(w, counts.blobPuts.Load(), int64(2), name)
			})
		}
		assert.Less(t, perCall[500], perCall[100]*3/2, name)
	}
}

func TestAStepOfManyCallsSurvivesLostWorkersAndIsPurged(t *testing.T) {
	const calls = 70
	runOnOne(t, calling(slices.Repeat([]agentsim.Call{trackCall}, calls)...), func(w *world) {
		var commits atomic.Int64
		w.tune(func(k *knobs) {
			k.isCold = true
			k.atStep = func(l *life, s step) {
				if at("tool", "commit", before)(l, s) && commits.Add(1) == 3 {
					l.kill()
				}
			}
		})
		w.finish(w.send("Track it all."))
		assert.Len(w, w.shopEffects(), calls)

		w.tune(func(k *knobs) { k.shop = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() } })
		w.send("Again.")
		w.until("the tools run", func() bool { return len(w.shopEffects()) > calls })
		w.purge()
	})
}

func TestTooManyCallsInAStepFailTheTurnAndNoneRuns(t *testing.T) {
	onSQLite(t, func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "flood" {
			return agentsim.Step{Calls: slices.Repeat([]agentsim.Call{trackCall}, session.MaxOpenCalls+1)}
		}
		return sayDone
	}, func(w *world) {
		assert.Contains(w, w.fails(w.send("flood"), event.CodeMaxSteps).Message, "over 5000 tool calls in one step")
		assert.Empty(w, w.shopEffects())
		w.finish(w.send("hi"))
		w.billedExactly()
	})
}

func TestLargeResultsThatRaceAreEachStoredOnce(t *testing.T) {
	const calls = 16
	onSQLite(t, calling(slices.Repeat([]agentsim.Call{trackCall}, calls)...), func(w *world) {
		counts := w.countTraffic()
		w.shopReturns(100_000)
		w.finish(w.send("Track it all."))
		assert.EqualValues(w, calls, counts.blobPuts.Load())
	})
}

func TestPagesAndForksOfALargeConversationKeepTheirLimits(t *testing.T) {
	const inputs, limit = 4, 4<<20 + 1<<10
	onSQLite(t, func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "track" && prompt.Round == 0 {
			return agentsim.Step{Calls: slices.Repeat([]agentsim.Call{trackCall}, 3)}
		}
		return sayDone
	}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		for i := range inputs {
			message := object{"role": "user", "content": fmt.Sprint(i, strings.Repeat("x", 1500<<10))}
			require.Equal(w, http.StatusOK, w.post("context", object{"messages": []object{message}}).StatusCode)
		}
		listed := func(id string) (texts []string) {
			for cursor := new(""); cursor != nil; {
				page := w.do("GET", sessionPath(id, "messages")+"?limit=100&cursor="+*cursor, nil)
				assert.Less(w, len(page.body), limit)
				list := decode[api.List[event.Entry]](w, http.StatusOK, page)
				for _, entry := range list.Data {
					texts = append(texts, entry.Content[0].Text[:1])
				}
				cursor = list.NextCursor
			}
			return texts
		}
		w.post("fork", object{"id": "copy"})
		assert.Equal(w, []string{"0", "1", "2", "3"}, listed(sessionID))
		assert.Equal(w, []string{"0", "1", "2", "3"}, listed("copy"))

		w.shopReturns(1500 << 10)
		w.finish(w.sendTo("results", "track"))
		var afterResults int64
		for _, ev := range w.ledgerOf("results") {
			if event.Is[event.ToolFinished](ev) {
				afterResults = ev.Seq
			}
		}
		w.do("POST", sessionPath("results", "fork"), object{"id": "results-copy", "seq": afterResults})
		for _, ev := range slices.Concat(w.ledgerOf("copy"), w.ledgerOf("results-copy")) {
			assert.Less(w, len(ev.Data), limit)
		}
		copied := 0
		for _, ev := range w.ledgerOf("results-copy") {
			copied += strings.Count(string(ev.Data), `"outcome":"ok"`)
		}
		assert.Equal(w, 3, copied)
		w.finish(w.sendTo("results-copy", "Thanks."))
	})
}

func TestTimeInAWorkersQueueIsOffTheClock(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 30s")
		w.delayWakeUps(5 * time.Minute)
		w.finish(w.send("Where is it?"))
	})
}

func TestAWorkerThatKeepsDyingBeforeItsFirstCommitStillEndsTheTurn(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		// The worker dies as it reads the conversation, as it would for lack of memory.
		w.store.beforeGet.Store(new(func(ctx context.Context, key store.Key) {
			if l, mortal := ctx.Value(lifeKey{}).(*life); mortal && l.role == "stream" && strings.Contains(key.Sort, "#o#") {
				l.kill()
			}
		}))
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "instructions": "Be brief."})
		w.fails(w.send("hi"), event.CodeTooManyAttempts)
	})
}
