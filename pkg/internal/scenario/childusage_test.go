//go:build peers

package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// reporting runs a turn in which the test agent reports some figures.
func (w *world) reporting(figures string) api.Turn {
	w.Helper()
	return w.finish(w.send("/usage " + figures))
}

// recordedOutputs runs a turn for each figure, and returns what was recorded for it.
func (w *world) recordedOutputs(reported ...int) (recorded []int64) {
	w.Helper()
	for _, output := range reported {
		const figures = `{"inputTokens":%d,"outputTokens":%d,"totalTokens":%d}`
		used := w.reporting(fmt.Sprintf(figures, 10*output, output, 11*output)).Usage
		assert.Equal(w, usage.Final, used.Status)
		recorded = append(recorded, *used.Output)
	}
	return recorded
}

func TestAnACPAgentsUsageIsPerTurnUnlessDeclaredCumulative(t *testing.T) {
	for keys, want := range map[string][]int64{
		"": {22, 49, 60}, ", usage: per_turn": {22, 49, 60}, ", usage: cumulative": {22, 27, 11},
	} {
		t.Run(keys, func(t *testing.T) {
			onACP(t, func(w *world) {
				w.childWith(keys)
				assert.Equal(w, want, w.recordedOutputs(22, 49, 60))
				w.post("agent/unload", nil)
				assert.Equal(w, []int64{70}, w.recordedOutputs(70), "a new process counts from zero")
			})
		})
	}
}

func TestCopilotOverACPIsBilledOnceWithNothingDeclared(t *testing.T) {
	t.Parallel()
	runOn(t, peers.NodeACP, chat, agentsim.Quirks{}, func(w *world) {
		w.provider = peers.Provider(w.T, peers.CopilotACP, w.modelURL, "env:PROVIDER_KEY", "")
		w.deploy()
		for range 2 {
			w.finish(w.send("one"))
			w.finish(w.send("two"))
			w.post("agent/unload", nil)
		}
		assert.Equal(w, []string{"new", "loaded"}, w.restorations())
		w.billedExactly()
	})
}

func TestACPUsageThatCannotBeTrueIsUnknown(t *testing.T) {
	for _, keys := range []string{"", ", usage: cumulative"} {
		t.Run(keys, func(t *testing.T) {
			onACP(t, func(w *world) {
				w.childWith(keys)
				w.recordedOutputs(10)
				for _, figures := range []string{
					`{"inputTokens":100,"totalTokens":100}`,
					`{"inputTokens":100,"outputTokens":-5000,"totalTokens":100}`,
					`{"inputTokens":-100,"outputTokens":10,"totalTokens":100}`,
					`{"inputTokens":100,"outputTokens":"many"}`,
					`{"totalTokens":100}`,
				} {
					w.isUnknown(w.reporting(figures))
				}
				want := map[string]int64{"": 30, ", usage: cumulative": 20}[keys]
				assert.Equal(w, []int64{want}, w.recordedOutputs(30), "nothing is billed twice")
			})
		})
	}
}

func TestCopilotsUsageThatCannotBeTrueIsUnknown(t *testing.T) {
	for name, edit := range map[string][]string{
		"no output":       {`"completion_tokens":50,`, ""},
		"negative output": {`"completion_tokens":50,`, `"completion_tokens":-5000,`},
		"negative input":  {`"prompt_tokens":1000,`, `"prompt_tokens":-1000,`},
	} {
		t.Run(name, func(t *testing.T) {
			onCopilot(t, chat, func(w *world) {
				w.relayModel(edit...)
				w.childWith("")
				w.isUnknown(w.settle(w.send("hi")))
			})
		})
	}
}

func TestCopilotsLongCallsAreEachPricedOnTheirOwn(t *testing.T) {
	for input, cost := range map[string]string{"200000": "0.401", "400000": "1.602"} {
		t.Run(input, func(t *testing.T) {
			onCopilot(t, calling(refundCall), func(w *world) {
				w.relayModel(`"prompt_tokens":1000,`, `"prompt_tokens":`+input+",")
				w.childWith(", max_prompt_tokens: 2000000", tieredPrice...)
				// The worker dies once the first call is in the ledger, and another makes the second.
				w.once(
					func(l *life, s step) bool { return at("child", "commit", after)(l, s) && w.store.requests.Load() > 0 },
					(*life).kill,
				)
				turn := w.await(w.send("hi"), session.Waiting)
				w.costs(w.finish(turn), cost)
			})
		})
	}
}
