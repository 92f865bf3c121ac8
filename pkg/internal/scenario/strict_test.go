package scenario

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Each of the simulator's model calls costs $0.0013. The worst case of a first call's input is about $0.0018.

func (w *world) budget(keys string, edits ...string) {
	w.Helper()
	w.deploy(append(edits, "prices:", "budget: {"+keys+"}\nprices:")...)
}

// budgetUsed returns what is used of ann's budget, or of the tenant's if users have none.
func (w *world) budgetUsed() decimal.Decimal {
	w.Helper()
	budgets := get[api.Limits](w, "/v1/limits?user=ann").Budgets
	return decimal.RequireFromString(*budgets[len(budgets)-1].Used)
}

func (w *world) spending(user string) *session.Counter {
	w.Helper()
	_, deployed := w.tuned()
	snapshot := deployed.runtime.Engine.Ledger.Unread(session.Ref{Tenant: ids.DefaultTenant})
	counter, err := snapshot.Counter(w.ctx, session.SpendingKey(user, engine.Now()))
	require.NoError(w, err)
	return counter
}

// holdsNothing checks that Ann's budget is not held for a call that has ended, and that it has all of her bill.
func (w *world) holdsNothing() {
	w.Helper()
	counter := w.spending("ann")
	assert.Equal(w, "0", counter.Held.String())
	for _, group := range w.report("group_by=user").Data {
		if *group.User == "ann" {
			assert.Equal(w, *group.CostUSD, counter.Used.String())
			assert.Equal(w, group.Status == "unknown", counter.Kept.IsPositive(), "only unknown usage keeps its hold")
		}
	}
}

var outputLimitField = regexp.MustCompile(`"(?:max_output_tokens|max_tokens|max_completion_tokens|maxTokens)":(\d+)`)

func (w *world) outputLimit() int {
	w.Helper()
	match := outputLimitField.FindStringSubmatch(w.lastPrompt().Request)
	require.NotNil(w, match, "the request has no output limit")
	limit, _ := strconv.Atoi(match[1])
	return limit
}

func TestAUsersBudgetHoldsAcrossTheirSessionsOnEveryDriver(t *testing.T) {
	run(t, chat, agentsim.Quirks{}, func(w *world) {
		w.budget("user_month_usd: 0.002")
		for _, id := range []string{"s1", "s2"} {
			w.finish(w.sendTo(id, "hi", "user", "ann"))
			w.lateUsageArrives()
		}
		assert.Contains(
			w,
			w.fails(w.sendTo("s3", "hi", "user", "ann"), "budget_exceeded").Message,
			"the user has cost $0.0026",
		)
		w.finish(w.sendTo("s4", "hi", "user", "bob"))
		assert.Equal(w, "0.0026", w.budgetUsed().String())
	})
}

func TestABudgetForEachUserRefusesASessionWithoutOne(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		waiting := w.await(w.send("Refund"), session.Waiting)
		w.budget("user_month_usd: 1")
		for _, path := range []string{"/v1/sessions", "/v1/sessions/new/turns", turnsPath} {
			request := object{"agent": "support", "input": "hi"}
			if path == "/v1/sessions" {
				delete(request, "input")
			}
			assert.Contains(
				w,
				w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("POST", path, request)).Detail,
				"user",
			)
		}
		require.NoError(w, w.allow(sessionID, waiting.Pending[0].CallID))
		w.fails(waiting, "config")
	})
}

func TestAStrictBudgetLowersTheOutputLimitAndThenStopsBeforeItIsPassed(t *testing.T) {
	for name, deploy := range map[string]func(*world){
		"turn":    func(w *world) { w.deploy("max_steps: 200", "budget: {turn_usd: 0.006, strict: true}") },
		"session": func(w *world) { w.deploy("max_steps: 200", "budget: {session_usd: 0.006, strict: true}") },
		"user":    func(w *world) { w.budget("user_month_usd: 0.006, strict: true") },
		"tenant":  func(w *world) { w.budget("tenant_month_usd: 0.006, user_month_usd: 1, strict: true") },
	} {
		t.Run(name, func(t *testing.T) {
			var limits []int
			forEver := func(prompt agentsim.Prompt) agentsim.Step {
				limit, _ := strconv.Atoi(outputLimitField.FindStringSubmatch(prompt.Request)[1])
				limits = append(limits, limit)
				return agentsim.Step{Calls: []agentsim.Call{trackCall}}
			}
			runOnEach(t, loopKinds, forEver, agentsim.Quirks{}, func(w *world) {
				limits = nil
				deploy(w)
				turn := w.send("hi", "user", "ann")
				assert.Contains(w, w.fails(turn, "budget_exceeded").Message, "the "+name+" has spent or reserved")
				require.GreaterOrEqual(w, len(limits), 2)
				for calls, limit := range limits {
					// In millionths of a dollar: what was spent, this call's input, and the most that it could have written.
					assert.LessOrEqual(w, 1300*calls+800+10*limit, 6000)
					assert.GreaterOrEqual(w, limit, 16)
				}
				w.billedExactly()
			})
		})
	}
}

func TestSessionsThatRaceForAStrictBudgetWaitForEachOtherAndNeverPassIt(t *testing.T) {
	runOnOne(t, agentsim.Script(agentsim.Step{Think: 5 * time.Second, Say: []string{"Done."}}), func(w *world) {
		w.budget("user_month_usd: 0.01, strict: true",
			"max_steps: 200", "max_output_tokens: 100\n    fallback: [{provider: main, model: test-model}]")
		ends := make([]session.Status, 10)
		var racing sync.WaitGroup
		for i := range ends {
			racing.Go(func() { ends[i] = w.settle(w.sendTo(fmt.Sprint("s", i), "hi", "user", "ann")).Status })
		}
		racing.Wait()
		// Seven calls cost $0.0091, and an eighth would pass the budget. Whether the seventh's worst case fits is close.
		completed := len(slices.DeleteFunc(ends, func(status session.Status) bool { return status != session.Completed }))
		assert.Contains(w, []int{6, 7}, completed)
		assert.EqualValues(w, int64(completed)*agentsim.StepUsage.Output, *w.report("from=2000-01-01").Total.Output)
		assert.Empty(w, payloads[event.ModelFellBack](w), "waiting for a budget is no fault of the model's")
		w.holdsNothing()
	})
}

func TestAModelCallWhoseUsageIsUnknownKeepsItsReservation(t *testing.T) {
	runOnOne(t, slowIf("slow"), func(w *world) {
		w.budget("user_month_usd: 0.05, strict: true")
		turn := w.send("slow", "user", "ann")
		pass(10 * time.Second)
		held := w.budgetUsed()
		assert.InDelta(w, 0.043, held.InexactFloat64(), 0.001, "4,096 tokens of output, and the input")
		w.cancel(turn)
		pass(time.Minute)
		assert.Equal(w, held.String(), w.budgetUsed().String())

		w.finish(w.sendTo("s2", "hi", "user", "ann"))
		assert.Less(w, w.outputLimit(), 700)
		w.holdsNothing()
	})
}

func TestAModelCallThatIsRefusedOrEndsAfterACancelGivesItsReservationBack(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.budget("user_month_usd: 1, strict: true")
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: http.StatusTooManyRequests})
		w.finish(w.send("hi", "user", "ann"))
		assert.Equal(w, "0.0013", w.budgetUsed().String())

		w.once(
			func(l *life, s step) bool { return at("stream", "commit", before)(l, s) && len(w.sim.Turns()) == 2 },
			func(l *life) { l.pause(5 * time.Second) },
		)
		turn := w.send("again")
		pass(time.Second)
		w.cancel(turn)
		assert.Greater(w, w.budgetUsed().InexactFloat64(), 0.04)
		pass(time.Minute)
		assert.Equal(w, "0.0026", w.budgetUsed().String())
	})
}

func TestAStrictBudgetStartsFromWhatTheBillHasWheneverItIsSwitchedOn(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		const strict = "tenant_month_usd: 1, user_month_usd: 1, strict: true"
		w.finish(w.sendTo("in-the-totals", "hi", "user", "ann"))
		w.finish(w.sendTo("another-user", "hi", "user", "bob"))
		pass(time.Hour)
		w.finish(w.sendTo("not-yet", "hi", "user", "ann"))
		w.budget(strict)
		pass(time.Second)
		w.finish(w.sendTo("counted", "hi", "user", "ann"))
		w.holdsNothing()

		w.deploy()
		w.finish(w.sendTo("while-off", "hi", "user", "ann"))
		pass(time.Second)
		w.budget(strict)
		w.finish(w.sendTo("counted", "hi"))
		w.holdsNothing()
		assert.Equal(w, "0.0078", *get[api.Limits](w, "/v1/limits").Budgets[0].Used)
	})
}

func TestACompactionReservesToo(t *testing.T) {
	runOnOne(t, summarizer(chat), func(w *world) {
		w.budget("user_month_usd: 0.005, strict: true")
		w.finish(w.send("hi", "user", "ann"))
		w.finish(w.compact())
		assert.Less(w, w.outputLimit(), 370)
		w.finish(w.send("again"))
		w.fails(w.compact(), "budget_exceeded")
	})
}

func TestStrictIsRefusedForAnAgentOfTheAPIThatCannotKeepIt(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.budget(
			"tenant_month_usd: 1, strict: true",
			"providers:",
			"providers:\n  hosted: {kind: openai-agents, api_key: \"env:PROVIDER_KEY\"}",
		)
		refusal := w.do("POST", "/v1/agents", object{"name": "mine", "provider": "hosted", "model": "test-model"})
		assert.Contains(w, string(refusal.body), "cannot keep a strict budget")
	})
}
