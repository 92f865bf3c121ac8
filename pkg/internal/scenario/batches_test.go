package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const batchID = "nightly"

// batchOf has an item for each input, whose key is its index in four digits.
func batchOf(inputs ...string) client.BatchRequest {
	request := client.BatchRequest{ID: batchID, Agent: "support"}
	for i, input := range inputs {
		request.Items = append(request.Items, client.BatchItem{Key: fmt.Sprintf("%04d", i), Input: client.Text(input)})
	}
	return request
}

func (w *world) sendBatch(request client.BatchRequest) client.Batch {
	w.Helper()
	batch, err := w.client().SendBatch(w.ctx, request)
	require.NoError(w, err)
	return batch
}

func (w *world) batch() client.Batch {
	w.Helper()
	return get[client.Batch](w, "/v1/batches/"+batchID)
}

func (w *world) batchEnds() client.Batch {
	w.Helper()
	for began := time.Now(); !w.batch().Status.Ended(); time.Sleep(max(time.Second, time.Since(began)/50)) {
		require.Less(w, time.Since(began), 24*time.Hour, "the batch never ended: %+v", w.batch())
	}
	return w.batch()
}

func (w *world) results(status client.Status) (all []client.BatchResult) {
	w.Helper()
	for result, err := range w.client().BatchResults(w.ctx, batchID, status) {
		require.NoError(w, err)
		all = append(all, result)
	}
	return all
}

func TestABatchRunsEachKeyOnceAndReportsItsEnd(t *testing.T) {
	runTimed(t, slowIf("none"), agentsim.Quirks{}, func(w *world) {
		hooks := w.notifying("[]")
		request := batchOf("a", "b", "c")
		request.Notify = []string{"app"}
		request.Items[0] = client.BatchItem{Key: "zü #1/\"", Input: client.Text("a"), User: "ann", Metadata: object{"row": 1}}
		var senders sync.WaitGroup
		for range 2 {
			senders.Go(func() { w.sendBatch(request) })
		}
		senders.Wait()
		assert.Equal(w, client.BatchCounts{Total: 3, Completed: 3}, w.batchEnds().Counts)
		w.sendBatch(request)
		w.lateUsageArrives()
		assert.Len(w, w.sim.Turns(), 3)

		ended := only(w, hooks.at("app"))
		assert.Equal(w, "batch.ended", ended.Type)
		assert.Contains(w, string(ended.Data), `"completed":3`)
		reads := w.store.reads.Load()
		cost := w.batch().Usage
		assert.EqualValues(w, 1, w.store.reads.Load()-reads, "counts and cost are one read")
		assert.Equal(w, []any{"final", w.report("from=2000-01-01").Total.CostUSD}, []any{cost.Status, cost.CostUSD})

		results := w.results("")
		assert.Equal(w, []string{"You said: b", "You said: c", "You said: a"},
			[]string{results[0].Output, results[1].Output, results[2].Output})
		byKey, err := w.client().BatchResult(w.ctx, batchID, request.Items[0].Key)
		require.NoError(w, err)
		assert.Equal(w, results[2], byKey)
		turn := w.read(api.Turn{SessionID: byKey.SessionID, ID: byKey.TurnID})
		assert.Equal(w, []any{"batch", &api.TurnBatch{ID: batchID, Key: byKey.Key}}, []any{turn.Priority, turn.Batch})
		assert.Equal(w, "ann", *get[api.Session](w, sessionPath(byKey.SessionID)).User)

		request.Items = append(request.Items, client.BatchItem{Key: "more", Input: client.Text("d")})
		assert.Equal(w, client.Running, w.sendBatch(request).Status)
		assert.Equal(w, 4, w.batchEnds().Counts.Completed)
		assert.Len(w, hooks.at("app"), 2)
	})
}

func TestABatchRefusesWhatItCannotRunAndStoresNoneOfIt(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		post := func(body string, headers ...string) response { return w.do("POST", "/v1/batches", body, headers...) }
		with := func(items string) string { return `{"id": "nightly", "agent": "support", "items": [` + items + `]}` }
		const a = `{"key": "a", "input": "x"}`
		for body, want := range map[string]string{
			with(a + `, {"key": "b", "input": " "}`):                                   "items[1].input",
			with(a + `, {"key": "b", "input": "x", "user": " ann"}`):                   "items[1].user",
			with(a + `, {"key": "` + strings.Repeat("k", 257) + `", "input": "x"}`):    "items[1].key",
			with(a + strings.Repeat(","+a, 5000)):                                      "post the rest to the same id",
			strings.Replace(with(a), `"id"`, `"notify": ["nobody"], "id"`, 1):          "there is no target",
			strings.Replace(with(a), `"id"`, `"output_schema": {"type": 1}, "id"`, 1):  "output_schema",
			`{"input_file_id": "file-1", "endpoint": "/v1/responses", "metadata": {}}`: "not OpenAI's Batch API",
		} {
			assert.Contains(w, w.refused(http.StatusUnprocessableEntity, "invalid_request", post(body)).Detail, want)
		}
		w.refused(http.StatusConflict, "batch_conflict", post(with(a+`, {"key": "a", "input": "y"}`)))
		w.refused(http.StatusNotFound, "batch_not_found", w.do("GET", "/v1/batches/nightly", nil))

		assert.Equal(w, 1, decode[client.Batch](w, http.StatusOK, post(with(a+","+a))).Counts.Total)
		w.refused(http.StatusConflict, "batch_conflict", post(with(`{"key": "b", "input": "x"}, {"key": "a", "input": "y"}`)))
		w.refused(http.StatusConflict, "batch_conflict",
			post(strings.Replace(with(a), `"id"`, `"output_schema": {"type": "object"}, "id"`, 1)))
		assert.Equal(w, 1, w.batchEnds().Counts.Total)
		w.refused(http.StatusNotFound, "item_not_found", w.do("GET", "/v1/batches/nightly/results?key=b", nil))
		w.refused(http.StatusNotFound, "batch_not_found", w.do("GET", "/v1/batches/nightly", nil, "Turnbook-Tenant", "other"))

		for range 2 {
			post(`{"agent": "support", "items": [`+a+`]}`, "Idempotency-Key", "once")
		}
		assert.Len(w, get[api.List[client.Batch]](w, "/v1/batches").Data, 2)
	})
}

func TestARetryGoesOnInTheItemsOwnSessionAndRepeatsNoEffect(t *testing.T) {
	var isMended atomic.Bool
	model := func(prompt agentsim.Prompt) agentsim.Step {
		step := obeying(prompt)
		if !strings.Contains(prompt.Request, "A1") || prompt.Round > 0 && isMended.Load() {
			step.Say = []string{`{"ok": true}`}
		}
		return step
	}
	runOnOne(t, model, func(w *world) {
		w.deploy("approval: ask", "dedupe_by: [order_id]", "max_steps: 200", "output_retries: 0")
		request := batchOf(refundLine, "hi")
		request.OutputSchema = json.RawMessage(`{"type": "object"}`)
		w.sendBatch(request)
		assert.Equal(w, client.BatchCounts{Total: 2, Completed: 1, Failed: 1}, w.batchEnds().Counts)
		failed := only(w, w.results(client.Failed))
		assert.Equal(w, "invalid_output", failed.Error.Code)

		for range 2 {
			w.do("POST", "/v1/batches/nightly/retry", nil, "Idempotency-Key", "again")
			w.batchEnds()
		}
		assert.Equal(w, 2, only(w, w.results(client.Failed)).Attempts, "a repeated retry tries nothing once more")
		isMended.Store(true)
		_, err := w.client().RetryBatch(w.ctx, batchID)
		require.NoError(w, err)
		ended := w.batchEnds()
		assert.Equal(w, client.BatchCounts{Total: 2, Completed: 2}, ended.Counts)
		assert.Equal(w, w.report("from=2000-01-01").Total.CostUSD, ended.Usage.CostUSD)
		mended := w.results("")[0]
		assert.Equal(w, []any{failed.SessionID, `{"ok":true}`}, []any{mended.SessionID, string(mended.OutputJSON)})
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestABatchStartsAWindowOfItemsAndACancelEndsTheRest(t *testing.T) {
	if storeName != "sqlite" {
		t.Skip("this takes hundreds of turns; the compiled functions cancel a smaller batch on DynamoDB")
	}
	runOnOne(t, obeying, func(w *world) {
		w.deploy("max_steps: 200", "max_steps: 9", "api_key:", "idle_timeout: 1d, api_key:")
		w.sendBatch(batchOf(slices.Concat(slices.Repeat([]string{refundLine}, 110), slices.Repeat([]string{"slow"}, 240))...))
		pass(time.Minute)
		counts := w.batch().Counts
		assert.Equal(w, 110, counts.Waiting, "an item that waits for a person makes room for another")
		assert.InDelta(w, 88, counts.Running, 12)
		assert.Len(w, w.results(client.Queued), counts.Queued)
		invoked := w.invoked(session.StreamWorker, session.JobWorker)
		pass(10 * time.Minute)
		assert.Equal(w, invoked, w.invoked(session.StreamWorker, session.JobWorker), "a batch that waits runs nothing")
		first := w.results(client.Waiting)[0]
		w.finish(api.Turn{SessionID: first.SessionID, ID: first.TurnID})

		w.refused(http.StatusConflict, "batch_running", w.do("DELETE", "/v1/batches/nightly", nil))
		w.do("POST", "/v1/batches/nightly/cancel", nil)
		ended := w.batchEnds()
		assert.Equal(w, client.Cancelled, ended.Status)
		assert.Equal(w, client.BatchCounts{Total: 350, Completed: 1, Cancelled: 349}, ended.Counts)
		assert.Empty(w, get[api.List[api.Turn]](w, "/v1/turns").Data)
		assert.Empty(w, w.results(client.Cancelled)[348].SessionID, "an item that never started has no session")
	})
}

func TestADeletedBatchOrSessionLeavesNoCopy(t *testing.T) {
	runOnOne(t, slowIf("none"), func(w *world) {
		w.deploy("prices:", `redact: {apply_to: [input], patterns: ["4111\\d+"]}`+"\nprices:")
		w.store.seeWrite.Store(new(func(data []byte) { assert.NotContains(w, string(data), "4111111111111111") }))
		w.sendBatch(batchOf("My card is 4111111111111111", "b"))
		w.batchEnds()
		first := w.results("")[0]
		w.do("DELETE", sessionPath(first.SessionID), nil)
		assert.Equal(w, []any{client.Completed, ""}, []any{w.results("")[0].Status, w.results("")[0].Output})

		for range 2 {
			_, err := w.client().DeleteBatch(w.ctx, batchID)
			require.NoError(w, err)
		}
		assert.Empty(w, get[api.List[client.Batch]](w, "/v1/batches").Data)
		pass(time.Minute)
		w.sendBatch(batchOf("another"))
		assert.Equal(w, client.BatchCounts{Total: 1, Completed: 1}, w.batchEnds().Counts)
		assert.Equal(w, "You said: another", only(w, w.results("")).Output)
	})
}

// The item's turn calls an agent, which runs a tool, and sets a timer. So the steps are those of all three.
func TestAWorkerKilledAtAnyStepOfABatchAChildOrATimerChangesNothing(t *testing.T) {
	kindsToRun(t, []string{config.OpenAIResponses})
	// play reports whether there was such a step.
	play := func(t *testing.T, target int64) (wasStruck bool) {
		runOnOne(t, obeying, func(w *world) {
			w.team()
			w.delayWakeUps(10 * time.Millisecond)
			var steps atomic.Int64
			w.once(func(l *life, _ step) bool {
				return (l.role == "usage" || l.role == "tool" || l.role == "intake") && steps.Add(1) == target
			}, (*life).kill)
			w.sendBatch(batchOf(asking("billing", "track {}") + `remind {"after":"1h"}`))
			assert.Equal(w, client.BatchCounts{Total: 1, Completed: 1}, w.batchEnds().Counts)
			pass(2 * time.Hour)
			wasStruck = steps.Load() >= target

			result := only(w, w.results(""))
			child := w.childOf(api.Turn{SessionID: result.SessionID, ID: result.TurnID})
			assert.Equal(w, session.Completed, child.Status)
			assert.LessOrEqual(w, len(w.shopEffects()), 1)
			assert.Len(w, get[api.List[api.Turn]](w, "/v1/turns?status=completed").Data, 3)
			assert.Equal(w, 5, w.sim.Requests(agentsim.CallModel), "two steps of the item, two of the child, and the timer's")
			assert.Equal(w, w.report("from=2000-01-01").Total.Usage, get[api.Session](w, sessionPath(result.SessionID)).Usage)
			assert.False(w, w.store.anythingDue())
		})
		return wasStruck
	}
	atEachStepInTurn(t, 7, 50, play)
}

func TestARetryIsRefusedOnceTheItemsSessionIsGone(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.deploy("max_steps: 200", "max_steps: 1")
		w.sendBatch(batchOf("forever"))
		require.Equal(w, 1, w.batchEnds().Counts.Failed)
		w.do("DELETE", sessionPath(only(w, w.results("")).SessionID), nil)
		for _, wait := range []time.Duration{0, time.Hour} {
			pass(wait)
			_, err := w.client().RetryBatch(w.ctx, batchID)
			require.NoError(w, err)
			assert.Equal(w, 1, w.batchEnds().Counts.Failed)
			assert.Equal(w, "session_deleted", only(w, w.results("")).Error.Code)
		}
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestACancelledBatchGivesUpItsPlacesInTheLineForQuota(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.limitProvider("requests_per_minute: 6")
		w.sendBatch(batchOf(slices.Repeat([]string{"hi"}, 12)...))
		pass(time.Second)
		_, err := w.client().CancelBatch(w.ctx, batchID)
		require.NoError(w, err)
		began := time.Now()
		w.finish(w.send("the next job", "priority", "batch"))
		assert.Less(w, time.Since(began), 30*time.Second)
	})
}
