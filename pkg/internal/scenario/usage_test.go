package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func TestUsageInTheLastEventIsCountedOnceHoweverOftenItIsRepeated(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: -1, RepeatEvents: true}, func(w *world) {
		assert.Equal(w, usageOf(agentsim.StepUsage), w.finish(w.send("hi")).Usage)
		pass(48 * time.Hour)
		assert.Len(w, payloads[event.UsageRecorded](w), 1)
		assert.Equal(w, 3, w.sim.Requests(agentsim.GetTurn), "it is checked three times for revisions")
	})
}

func TestLateUsageIsReadAtGrowingIntervals(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: 5 * time.Hour}, func(w *world) {
		turn := w.finish(w.send("hi"))
		pass(3 * time.Second)
		assert.Equal(w, 1, w.sim.Requests(agentsim.GetTurn))
		pass(4 * time.Hour)
		assert.InDelta(w, 12, w.sim.Requests(agentsim.GetTurn), 1)
		assert.Equal(w, usage.Usage{Status: usage.Pending}, w.read(turn).Usage)
		assert.Equal(w, usage.Usage{Status: usage.Pending}, get[api.Session](w, "/v1/sessions/s1").Usage)
		pass(4 * time.Hour)
		w.billedExactly()
	})
}

func TestARevisionIsRecordedAsADifferenceAtThePriceOfItsTime(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		turn := w.finish(w.send("hi"))
		pass(10 * time.Second)
		w.sim.ReviseUsage(func(u *agentsim.Usage) {
			u.Input += 100
			u.Output -= 20
		})
		w.deploy("output: 10", "output: 20")
		pass(time.Hour)

		records := payloads[event.UsageRecorded](w)
		require.Len(w, records, 2)
		assert.Equal(
			w,
			[]int64{100, -20, 0},
			[]int64{*records[1].Change.Input, *records[1].Change.Output, *records[1].Change.CacheRead},
		)
		assert.Equal(w, []string{"0.0013", "-0.000275"}, []string{*records[0].Change.CostUSD, *records[1].Change.CostUSD})
		assert.Equal(w, "0.001025", *w.read(turn).Usage.CostUSD)
		assert.Equal(w, w.read(turn).Usage, get[api.Session](w, "/v1/sessions/s1").Usage)
	})
}

func TestAFigureThatGoesBackToNullIsKept(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("hi"))
		pass(10 * time.Second)
		w.sim.Adjust(func(q *agentsim.Quirks) { q.UsageDelay = 1000 * time.Hour })
		pass(48 * time.Hour)
		w.billedExactly()
		assert.Len(w, payloads[event.UsageRecorded](w), 1)
	})
}

func TestUsageIsUnknownAndNotZeroAfterADayWithoutAnAnswer(t *testing.T) {
	for name, arrange := range map[string]func(*world){
		"always null":     func(w *world) { w.sim.Adjust(func(q *agentsim.Quirks) { q.UsageDelay = 1000 * time.Hour }) },
		"always an error": func(w *world) { w.sim.Inject(agentsim.Fault{Op: agentsim.GetTurn, Status: 500, Times: -1}) },
		"key is gone":     func(w *world) { w.setEnv("PROVIDER_KEY", "") },
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
				turn := w.finish(w.send("hi"))
				arrange(w)
				pass(23 * time.Hour)
				assert.Equal(w, usage.Pending, w.read(turn).Usage.Status)
				pass(time.Hour + 2*reconcileEvery)
				assert.Equal(w, usage.Usage{Status: usage.Unknown}, w.read(turn).Usage)
				assert.Equal(w, usage.Usage{Status: usage.Unknown}, get[api.Session](w, "/v1/sessions/s1").Usage)
				reads := w.invoked(session.JobWorker)
				pass(48 * time.Hour)
				assert.Equal(w, reads, w.invoked(session.JobWorker))
			})
		})
	}
}

func TestUsageThatArrivesTwiceAfterACancelIsOneCorrection(t *testing.T) {
	runOn(t, config.OpenAIAgents, slowIf("slow"), agentsim.Quirks{UsageDelay: time.Minute}, func(w *world) {
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 2 } })
		turn := w.send("slow")
		pass(time.Second)
		assert.Equal(w, usage.Usage{Status: usage.Pending}, w.cancel(turn).Usage)
		pass(12 * time.Hour)
		assert.Equal(w, usageOf(agentsim.StepUsage), only(w, payloads[event.UsageRecorded](w)).Usage)
	})
}

func TestLateUsageIsReadWithTheCredentialsThatRanTheTurn(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: time.Minute}, func(w *world) {
		w.finish(w.send("hi"))
		w.setEnv("OTHER_KEY", "sk-of-another-project")
		w.deploy("env:PROVIDER_KEY", "env:OTHER_KEY")
		pass(5 * time.Minute)
		w.billedExactly()
	})
}

func TestCostUsesTheServedModelsPriceAndIsNullWithoutOne(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{UsageDelay: -1, ServedModel: "served"}, func(w *world) {
		w.deploy("prices:", "prices:\n  served: {input: 1, output: 2}")
		assert.Equal(w, "0.0011", *w.finish(w.send("priced")).Usage.CostUSD, "cached tokens cost as input unless priced")
		w.deploy("  test-model: {", "  another-model: {")
		assert.Nil(w, w.finish(w.send("unpriced")).Usage.CostUSD)
		total := get[api.Session](w, "/v1/sessions/s1").Usage
		assert.Nil(w, total.CostUSD, "a partial sum would understate")
		assert.EqualValues(w, 100, *total.Output)
	})
}
