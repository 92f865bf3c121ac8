package scenario

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Each of the simulator's model calls costs $0.0013.

func TestATurnsBudgetStopsItAtTheToolCallWhereUsageIsKnown(t *testing.T) {
	run(t, inRounds(trackCall, trackCall, trackCall), agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "budget: {turn_usd: 0.002}")
		turn := w.send("hi")
		if w.kind == config.OpenAIAgents || w.kind == peers.NodeACP {
			w.finish(turn)
			return
		}
		assert.Contains(w, w.fails(turn, "budget_exceeded").Message, "the turn has cost $0.0026, and its budget is $0.002")
		assert.Len(w, w.shopEffects(), 1)
		w.lateUsageArrives()
		w.billedExactly()

		w.deploy()
		w.finish(w.send("and now?"))
	})
}

func TestASessionsBudgetStopsItsNextTurnBeforeTheProviderHearsOfIt(t *testing.T) {
	run(t, chat, agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "budget: {session_usd: 0.001}")
		w.finish(w.send("hi"))
		w.lateUsageArrives()
		refused := w.send("again")
		assert.Contains(w, w.fails(refused, "budget_exceeded").Message, "the session has cost")
		assert.Equal(w, "0", *w.read(refused).Usage.CostUSD)
		assert.Len(w, w.sim.Turns(), 1)
		w.finish(w.sendTo("another", "hi"))
	})
}

func TestATenantsBudgetHoldsAcrossSessionsUntilTheMonthEnds(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("prices:", "budget: {tenant_month_usd: 0.002}\ntenants: {acme: {budget: {month_usd: 1}}}\nprices:")
		w.finish(w.sendTo("in-the-totals", "hi"))
		pass(time.Hour)
		w.finish(w.sendTo("not-yet", "hi"))
		for range 2 {
			assert.Contains(w, w.fails(w.send("hi"), "budget_exceeded").Message, "this month the tenant has cost $0.0026")
			pass(time.Hour)
		}
		for range 3 {
			turn := w.do(
				"POST",
				"/v1/sessions/s1/turns?wait=60",
				object{"agent": "support", "input": "hi"},
				"Turnbook-Tenant",
				"acme",
			)
			assert.Equal(w, session.Completed, decode[api.Turn](w, http.StatusOK, turn).Status)
		}
		unpriced := w.do(
			"POST",
			"/v1/agents",
			object{"name": "free", "provider": "main", "model": "unpriced"},
			"Turnbook-Tenant",
			"acme",
		)
		assert.Contains(
			w,
			w.refused(http.StatusUnprocessableEntity, "invalid_request", unpriced).Detail,
			"a budget needs a price",
		)

		pass(31 * 24 * time.Hour)
		w.finish(w.send("hi"))
	})
}

func TestAnAgentMadeThroughTheAPIHasABudget(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		agent := object{
			"name":     "thrifty",
			"provider": "main",
			"model":    "test-model",
			"tools":    []string{"track"},
			"budget":   object{"turn_usd": "lots"},
		}
		assert.Equal(
			w,
			"budget.turn_usd",
			w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("POST", "/v1/agents", agent)).Errors[0].Field,
		)
		agent["budget"] = object{"turn_usd": 0.0000001, "session_usd": "5.00"}
		decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", agent))
		w.fails(w.send("hi", "agent", "thrifty"), "budget_exceeded")
		assert.Empty(w, w.shopEffects())
	})
}

func TestABudgetHoldsWhenADeployDropsTheModelsPrice(t *testing.T) {
	runOnOne(t, inRounds(refundCall, trackCall), func(w *world) {
		w.deploy("max_steps: 200", "budget: {turn_usd: 0.002}")
		turn := w.await(w.send("hi"), session.Waiting)
		w.deploy("  test-model: {", "  another-model: {")
		w.answer(turn.Pending[0].CallID, object{"decision": "allow"})
		w.fails(turn, "budget_exceeded")
	})
}

func TestAnAmountOfZeroIsStoredAsZeroAndNotAsNone(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("{input: 1.25, cache_read: 0.125, output: 10}", "{input: 0, output: 0}")
		assert.Equal(w, new("0"), w.finish(w.send("free")).Usage.CostUSD)
	})
	stored, err := json.Marshal(usage.Budget{Turn: new(decimal.Zero)})
	require.NoError(t, err)
	assert.JSONEq(t, `{"turn": "0"}`, string(stored))
}
