package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func TestAScriptTakesAModelsPlaceAndCostsNothing(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy(baseProvider, `
    kind: script
    replies:
      - match: (?i)refund
        steps:
          - {say: Let me see., calls: [{name: refund, arguments: {order_id: "7", amount: 59.90}}, {name: track}]}
          - say: Refunded.
      - {match: ^Hello, steps: [{say: Hello!}]}`)
		for range 2 {
			turn := w.finish(w.send("Please REFUND it"))
			assert.Equal(w, "Refunded.", *turn.Output)
			assert.Equal(w, []any{usage.Final, "0"}, []any{turn.Usage.Status, *turn.Usage.CostUSD})
		}
		assert.Len(w, w.shopEffects(), 4)
		assert.Equal(w, "Hello!", *w.finish(w.send("Hello")).Output)
		assert.Contains(w, w.fails(w.send("Goodbye"), event.CodeConfig).Message, "none of the script's replies matches")
		assert.Empty(w, w.sim.Turns())
	})
}
