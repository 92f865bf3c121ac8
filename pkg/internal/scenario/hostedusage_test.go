package scenario

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// tieredPrice is the edit that makes the model cost double past 272,000 tokens.
var tieredPrice = []string{
	"{input: 1.25, cache_read: 0.125, output: 10}",
	"{input: 1, output: 10, long_context: {over: 272000, input: 2, output: 20}}",
}

// costs checks a turn's cost, and that the session and the bill agree with it.
func (w *world) costs(turn api.Turn, want string) {
	w.Helper()
	used := w.read(turn).Usage
	require.NotNil(w, used.CostUSD)
	assert.Equal(w, []any{usage.Final, want}, []any{used.Status, *used.CostUSD})
	assert.Equal(w, used, get[api.Session](w, sessionPath(sessionID)).Usage)
	assert.Equal(w, used, w.report("from=2000-01-01").Total.Usage)
}

// isUnknown checks that a turn's usage is unknown, and that no part of it is a refund.
func (w *world) isUnknown(turn api.Turn) {
	w.Helper()
	used := w.read(turn).Usage
	assert.Equal(w, usage.Unknown, used.Status)
	assert.GreaterOrEqual(w, usage.OrZero(used.Input), int64(0))
	assert.GreaterOrEqual(w, usage.OrZero(used.Output), int64(0))
	if used.CostUSD != nil {
		assert.False(w, decimal.RequireFromString(*used.CostUSD).IsNegative(), *used.CostUSD)
	}
}

func TestAnAnthropicSessionsLongCallsAreEachPricedOnTheirOwn(t *testing.T) {
	for cost, inputs := range map[string][]int{"0.401": {200_000, 200_000}, "1.0015": {400_000, 200_000}} {
		quirks := agentsim.Quirks{HostedUsage: func(round int, used object) {
			used["input_tokens"] = inputs[round]
			used["cache_read_input_tokens"] = 0
		}}
		// No worker dies at commit 0.
		for commit := range int64(12) {
			t.Run(fmt.Sprint(inputs, " killed at commit ", commit), func(t *testing.T) {
				onAnthropic(t, calling(trackCall), quirks, func(w *world) {
					w.deploy(tieredPrice...)
					var commits atomic.Int64
					w.once(
						func(l *life, s step) bool { return at("stream", "commit", after)(l, s) && commits.Add(1) == commit },
						(*life).kill,
					)
					turn := w.finish(w.send("hi"))
					pass(time.Hour)
					w.costs(turn, cost)
				})
			})
		}
	}
}

func TestHostedUsageThatCannotBeTrueIsUnknown(t *testing.T) {
	for name, spoil := range map[string]func(object){
		"no output":       func(used object) { delete(used, "output_tokens") },
		"null output":     func(used object) { used["output_tokens"] = nil },
		"negative output": func(used object) { used["output_tokens"] = -20 },
		"negative input":  func(used object) { used["input_tokens"] = -5_000_000 },
	} {
		// Only the first model call is spoiled, so a sum would hide it.
		quirks := agentsim.Quirks{UsageDelay: -1, HostedUsage: func(round int, used object) {
			if round == 0 {
				spoil(used)
			}
		}}
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, calling(trackCall), quirks, func(w *world) {
				turn := w.finish(w.send("hi"))
				assert.NotEqual(w, usage.Final, turn.Usage.Status)
				pass(time.Minute)
				w.isUnknown(turn)
			})
		})
	}
}
