package scenario

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestAFunctionLeavesTheSessionsThatDoNotFitToAnotherInvocation(t *testing.T) {
	var started atomic.Int64
	model := func(agentsim.Prompt) agentsim.Step {
		started.Add(1)
		return agentsim.Step{Think: 10 * time.Second, Say: sayDone.Say}
	}
	runOnOne(t, model, func(w *world) {
		w.functionHistoryBytes = 25_000
		w.deploy()
		// Here every invocation shares one memory, so a wake-up goes round until there is room.
		w.tune(func(k *knobs) { k.lag = func(session.Wake) time.Duration { return time.Second } })
		var turns []api.Turn
		for i := range 5 {
			turns = append(turns, w.sendTo(fmt.Sprint("large", i), strings.Repeat("x", 10_000)))
		}
		pass(5 * time.Second)
		assert.EqualValues(w, 2, started.Load())
		assert.Greater(w, w.invoked(session.StreamWorker), 5, "the others waited inside their invocation")
		for _, turn := range turns {
			assert.Zero(w, w.finish(turn).Recoveries)
		}
	})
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
