package scenario

import (
	"context"
	"fmt"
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
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

func TestAFunctionLeavesTheSessionsThatDoNotFitToAnotherInvocation(t *testing.T) {
	for inputBytes, fit := range map[int]int64{10_000: 2, 20_000: 1} {
		var started atomic.Int64
		model := func(agentsim.Prompt) agentsim.Step {
			started.Add(1)
			return agentsim.Step{Think: 10 * time.Second, Say: sayDone.Say}
		}
		runOnOne(t, model, func(w *world) {
			w.functionHistoryBytes = 25_000
			w.deploy()
			// Here every invocation shares one memory, so a wake-up goes round until there is room.
			w.delayWakeUps(time.Second)
			var turns []api.Turn
			for i := range 5 {
				turns = append(turns, w.sendTo(fmt.Sprint("large", i), strings.Repeat("x", inputBytes)))
			}
			pass(5 * time.Second)
			assert.Equal(w, fit, started.Load())
			assert.Greater(w, w.invoked(session.StreamWorker), 5, "the others waited inside their invocation")
			for _, turn := range turns {
				assert.Zero(w, w.finish(turn).Recoveries)
			}
		})
	}
}

func TestAConversationThatOutgrowsItsFunctionIsCompacted(t *testing.T) {
	runOnOne(t, summarizer(chat), func(w *world) {
		w.functionHistoryBytes = 25_000
		w.deploy()
		for range 2 {
			w.finish(w.send(strings.Repeat("x", 10_000)))
		}
		assert.NotContains(w, w.eventTypes(), "history.compacted")
		w.finish(w.send(strings.Repeat("x", 10_000)))
		assert.Contains(w, w.eventTypes(), "history.compacted")
		w.finish(w.send(strings.Repeat("x", 30_000)))
	})
}

// forgetHistoryBytes leaves the head as the first release stored it.
func (w *world) forgetHistoryBytes() {
	var key store.Key
	w.store.beforeGet.Store(new(func(_ context.Context, read store.Key) { key = read }))
	_, deployed := w.tuned()
	_, err := deployed.runtime.Engine.Ledger.Head(w.ctx, session.Ref{Tenant: ids.DefaultTenant, ID: sessionID})
	require.NoError(w, err)
	w.store.beforeGet.Store(nil)

	head, version, err := db.Get[ledger.StoredHead](w.ctx, deployed.runtime.DB, key)
	require.NoError(w, err)
	require.Positive(w, head.HistoryBytes)
	head.HistoryBytes = 0
	require.NoError(w, deployed.runtime.DB.Replace(w.ctx, store.Item{Key: key}, version, head))
}

func TestAConversationFromBeforeSizesWereKeptIsMeasured(t *testing.T) {
	runOnOne(t, summarizer(chat), func(w *world) {
		for range 3 {
			w.finish(w.send(strings.Repeat("x", 10_000)))
		}
		w.forgetHistoryBytes()
		w.functionHistoryBytes = 25_000
		w.deploy()
		w.finish(w.send("hi"))
		assert.Contains(w, w.eventTypes(), "history.compacted")
	})
}

func TestAHostedConversationIsMeasuredWhenItMovesToOurOwnLoop(t *testing.T) {
	runOn(t, config.OpenAIAgents, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		for range 3 {
			w.finish(w.send(strings.Repeat("x", 10_000)))
		}
		w.lateUsageArrives()
		w.functionHistoryBytes = 25_000
		w.deploy("KIND,", config.OpenAIChat+",")
		w.finish(w.send("hi"))
		assert.Contains(w, w.eventTypes(), "history.compacted")
	})
}

// unreadable is a store that has lost its blobs.
type unreadable struct{ blob.Store }

func (unreadable) Get(context.Context, string) ([]byte, error) { return nil, blob.ErrNotFound }

func TestATurnEndsEvenIfItsConversationCannotBeMeasured(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send(strings.Repeat("x", 100_000)))
		w.forgetHistoryBytes()
		blobs := w.blobs
		w.blobs = unreadable{blobs}
		w.deploy()
		w.fails(w.send("hi"), event.CodeTooManyAttempts)
		w.blobs = blobs
		w.deploy()
	})
}
