package scenario

import (
	"context"
	"errors"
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
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

const (
	marker     = "zq7marker"
	markedUser = "auth0|" + marker + "/1@example.com"
)

// inventory remembers where anything was ever stored, so that a test can read all that is left.
type inventory struct {
	store.Store
	items, blobs sync.Map
}

func (s *inventory) Commit(ctx context.Context, writes ...store.Write) error {
	err := s.Store.Commit(ctx, writes...)
	for _, write := range writes {
		if err == nil && !write.Delete {
			s.items.Store(write.Key, write.Listing)
		}
	}
	return err
}

type inventoriedBlobs struct {
	blob.Store
	*inventory
}

func (b inventoriedBlobs) Get(ctx context.Context, key string) ([]byte, error) {
	return b.Store.Get(ctx, key)
}

func (b inventoriedBlobs) Put(ctx context.Context, key string, data []byte) error {
	b.blobs.Store(key, true)
	return b.Store.Put(ctx, key, data)
}

// takeInventory must come before a deploy. It returns a function that names the items and blobs which hold the marker.
func (w *world) takeInventory() (holders func() []string) {
	all := &inventory{Store: w.store.Store}
	w.store.Store = all
	w.blobs = inventoriedBlobs{w.blobs, all}
	return func() (holders []string) {
		for key, listing := range all.items.Range {
			record, err := all.Get(w.ctx, key.(store.Key))
			require.True(w, err == nil || errors.Is(err, store.ErrNotFound), err)
			if whole := fmt.Sprint(key, listing, string(record.Data)); err == nil && strings.Contains(whole, marker) {
				holders = append(holders, fmt.Sprintf("%.400s", whole))
			}
		}
		for key := range all.blobs.Range {
			if content, _ := w.blobs.Get(w.ctx, key.(string)); strings.Contains(string(content), marker) {
				holders = append(holders, key.(string))
			}
		}
		return holders
	}
}

func (w *world) isErased() bool {
	w.Helper()
	clear(w.sessions)
	isPurged, err := w.client().EraseUser(w.ctx, markedUser)
	require.NoError(w, err)
	return isPurged
}

func (w *world) erase() {
	w.Helper()
	for began := time.Now(); !w.isErased(); pass(time.Minute) {
		require.Less(w, time.Since(began), 3*time.Hour, "the erasure never ended")
	}
}

func (w *world) bills() (all []api.UsageReport) {
	for _, groups := range []string{"day", "agent,model"} {
		all = append(all, w.report("from=2000-01-01&to=2000-02-01&group_by="+groups))
	}
	return all
}

func TestAnErasedUserIsInNoItemAndTheTotalsStay(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		holders := w.takeInventory()
		hooks := w.notifying("[app]", append(slices.Clone(teamEdits), "approval: ask", "approval: ask\n"+
			"    dedupe_by: [order_id]\n    dedupe_scope: user\n    limits: [{max: 5, per: user, period: month}]")...)
		hooks.answerWith(replying(http.StatusGone, ""))
		refund := fmt.Sprintf(`refund {"order_id":%q}`, marker)
		w.openWith("titled", "support", markedUser, object{"email": marker})
		w.patch("titled", object{"title": marker})
		w.finish(w.send(refund, "user", markedUser))
		w.finish(w.sendTo("kept", "Hello", "user", "bob"))
		pass(26 * time.Hour)

		hooks.answerWith(replying(http.StatusServiceUnavailable, ""))
		w.finish(w.send(asking("billing", marker), "user", markedUser))
		w.finish(w.send(strings.Repeat(marker, 20_000), "user", markedUser))
		w.post("fork", object{"id": "fork"})
		batch := batchOf(strings.Repeat(marker, 20_000), "Hello")
		batch.Items[0].User = markedUser
		w.sendBatch(batch)
		w.batchEnds()
		w.await(w.sendTo("waiting", `refund {"order_id":"A1"}`, "user", markedUser), session.Waiting)
		w.sendTo("later", marker, "user", markedUser, "run_at", time.Now().Add(48*time.Hour))
		_, deployed := w.tuned()
		_, isReported := deployed.server.Submit(w.ctx, "m1", fmt.Appendf(nil,
			`{"session_id": "s1", "inptu": %q, "notify": ["app"]}`, marker+strings.Repeat(`"`, 16_000)))
		require.True(w, isReported)
		require.NotEmpty(w, holders())
		turnsBefore := w.report("from=2000-01-01").Total
		bobBefore := w.report("from=2000-01-01&group_by=user").Data

		w.erase()
		assert.Empty(w, holders())
		after := w.report("from=2000-01-01").Total
		assert.Equal(w, turnsBefore.Figures, after.Figures)
		assert.ElementsMatch(w, []string{"kept", w.results("")[1].SessionID}, w.found(""))
		assert.Len(w, w.shopEffects(), 1)
		assert.Equal(w, client.BatchCounts{Total: 2, Completed: 2}, w.batch().Counts)

		// What was added up before, and what is added up from now on, must still agree with the records.
		bills := w.bills()
		hooks.answerWith(worked)
		pass(25 * time.Hour)
		assert.Equal(w, bills, w.bills())
		byUser := w.report("from=2000-01-01&group_by=user")
		assert.Equal(w, after, byUser.Total)
		require.Len(w, byUser.Data, 2)
		assert.Contains(w, bobBefore, byUser.Data[1])
		assert.NotContains(w, string(w.do("GET", "/v1/usage/records?from=2000-01-01", nil).body), marker)
		assert.Empty(w, holders())

		assert.False(w, w.isErased(), "a request that comes much later looks everywhere again")
		w.erase()
		w.finish(w.sendTo("back", marker, "user", markedUser))
		assert.False(w, w.isErased(), "a user who has come back is erased again")
		w.erase()
		assert.Empty(w, holders())
	})
}

func TestADeliveryOfManyEventsNamesItsUserAndKeepsNoCopyOfThem(t *testing.T) {
	calls := slices.Repeat([]agentsim.Call{{Name: "missing", Arguments: "{}"}}, 1000)
	runOnOne(t, calling(calls...), func(w *world) {
		holders := w.takeInventory()
		hooks := w.notifying("[audit]")
		hooks.answerWith(replying(http.StatusGone, ""))
		w.finish(w.send("Go", "user", markedUser))
		for _, heard := range hooks.at("audit") {
			assert.Equal(w, markedUser, *heard.User)
		}
		w.erase()
		assert.Empty(w, holders())
		assert.NotEmpty(w, w.undelivered())
	})
}

func TestAWorkerKilledAtAnyStepOfAnErasureChangesNothing(t *testing.T) {
	strikeAnErasure(t, (*life).kill)
}

func TestAWorkerPausedAtAnyStepOfAnErasureChangesNothing(t *testing.T) {
	strikeAnErasure(t, func(l *life) { l.pause(14 * time.Minute) })
}

func strikeAnErasure(t *testing.T, strike func(*life)) {
	kindsToRun(t, []string{config.OpenAIResponses})
	// play reports whether there was such a step.
	play := func(t *testing.T, target int64) (wasStruck bool) {
		runOnOne(t, chat, func(w *world) {
			holders := w.takeInventory()
			w.deploy()
			w.delayWakeUps(10 * time.Millisecond)
			w.finish(w.send(marker, "user", markedUser))
			pass(10 * time.Minute)
			w.finish(w.send(marker, "user", markedUser))
			bills := w.bills()
			var steps atomic.Int64
			w.once(func(l *life, _ step) bool { return l.role == "usage" && steps.Add(1) == target }, strike)
			w.erase()
			wasStruck = steps.Load() >= target
			pass(20 * time.Minute)
			assert.Empty(w, holders())
			assert.Equal(w, bills, w.bills())
			w.finish(w.sendTo("next", "The rollup must go on"))
			pass(20 * time.Minute)
			bills = w.bills()
			assert.Equal(w, bills[0].Total, w.report("from=2000-01-01&to=2000-02-01&group_by=user").Total)
			assert.False(w, w.store.anythingDue())
		})
		return wasStruck
	}
	atEachStepInTurn(t, 11, 50, play)
}
