package scenario

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestAToolThatRunsForThreeLeasesStartsOnce(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.slowShop(3*lease + 5*time.Second)
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 2 } })
		w.finish(w.send("track"))
		assert.Len(w, w.shopEffects(), 1)
		assert.Equal(w, "it worked", only(w, w.sim.Turns()[0].Prompt.Results).Text)
	})
}

func TestParallelCallsRunEightAtATime(t *testing.T) {
	runTimed(t, calling(slices.Repeat([]agentsim.Call{trackCall}, 20)...), agentsim.Quirks{}, func(w *world) {
		w.slowShop(2 * time.Second)
		turn := w.send("track all")
		pass(1500 * time.Millisecond)
		assert.Len(w, w.shopEffects(), session.MaxRunningCalls)
		turn = w.finish(turn)
		assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), 10*time.Second, "no call waited for the reconciler")
		assert.Len(w, w.shopEffects(), 20)
		assert.Len(w, w.sim.Turns()[0].Prompt.Results, 20)
	})
}

func TestEachCallOfARoundMeetsTheGateOnItsOwn(t *testing.T) {
	deep := strings.Repeat("[", 200) + strings.Repeat("]", 200)
	calls := []struct {
		agentsim.Call
		outcome event.Outcome
		output  string
	}{
		{trackCall, event.OutcomeOK, "it worked"},
		{agentsim.Call{Name: "track"}, event.OutcomeOK, "it worked"},
		{refundCall, event.OutcomeOK, "it worked"},
		{agentsim.Call{Name: "wipe", Arguments: `{}`}, event.OutcomeDenied, "does not allow"},
		{agentsim.Call{Name: "invented", Arguments: `{}`}, event.OutcomeError, `no tool "invented"`},
		{agentsim.Call{Name: "refund", Arguments: `{"amount":"all"}`}, event.OutcomeError, "order_id"},
		{agentsim.Call{Name: "refund", Arguments: `{"order_id":"A1","amount":"all"}`}, event.OutcomeError, "/amount"},
		{agentsim.Call{Name: "track", Arguments: `{"cut":`}, event.OutcomeError, "not usable JSON"},
		{agentsim.Call{Name: "refund", Arguments: `{"order_id":"A1","amount":1e9999999}`}, event.OutcomeError, "too large"},
		{agentsim.Call{Name: "track", Arguments: `[]`}, event.OutcomeError, "want object"},
		{agentsim.Call{Name: "track", Arguments: `{"a":` + deep + `}`}, event.OutcomeError, "limit of 100"},
	}
	var round []agentsim.Call
	for _, call := range calls {
		round = append(round, call.Call)
	}
	runOnEach(t, slices.Concat(loopKinds, hostedKinds[:1]), calling(round...), agentsim.Quirks{}, func(w *world) {
		w.deploy("{type: number}", "{type: number, maximum: 100}")
		turn := w.await(w.send("do it all"), session.Waiting)
		assert.Len(w, turn.Pending, 1)
		assert.Len(w, w.shopEffects(), 2, "allowed calls do not wait for the one that asks")
		w.finish(turn)

		finished := payloads[event.ToolFinished](w)
		for i, request := range payloads[event.ToolRequested](w) {
			result := finished[slices.IndexFunc(finished, func(f event.ToolFinished) bool { return f.CallID == request.CallID })]
			assert.Equal(w, calls[i].outcome, result.Outcome, calls[i].Arguments)
			assert.Contains(w, result.Output, calls[i].output)
			told := w.sim.Turns()[0].Prompt.Results[i]
			assert.Equal(w, []string{request.Name, result.Output}, []string{told.Name, told.Text})
			// OpenAI's stateless APIs have no flag for a failure.
			if w.kind != config.OpenAIChat && w.kind != config.OpenAIResponses {
				assert.Equal(w, result.Outcome == event.OutcomeOK, told.Success)
			}
		}
		assert.Len(w, w.shopEffects(), 3)
	})
}

func TestArgumentsReachTheToolAsTheyWereShown(t *testing.T) {
	const sent = `{"order_id": "<A&1>", "amount": 1, "amount": 12345678901234567890.10}`
	for _, asString := range []bool{false, true} {
		run(
			t,
			calling(agentsim.Call{Name: "refund", Arguments: sent}),
			agentsim.Quirks{StringArguments: asString},
			func(w *world) {
				turn := w.await(w.send("refund"), session.Waiting)
				w.finish(turn)
				assert.Equal(w, `{"amount":12345678901234567890.10,"order_id":"<A&1>"}`, only(w, w.shopEffects()).body)
				assert.Equal(w, w.shopEffects()[0].body, string(turn.Pending[0].Arguments))
			},
		)
	}
}

func TestAToolsAnswerDecidesItsOutcome(t *testing.T) {
	status := func(code int) http.HandlerFunc { return replying(code, "the body", "Location", "/elsewhere") }
	for name, test := range map[string]struct {
		shop    http.HandlerFunc
		outcome event.Outcome
		output  string
	}{
		"201":      {status(201), event.OutcomeOK, "the body"},
		"202":      {status(202), event.OutcomeOK, "the body"},
		"204":      {status(204), event.OutcomeOK, ""},
		"redirect": {status(307), event.OutcomeError, "HTTP 307"},
		"400":      {status(400), event.OutcomeError, "HTTP 400: the body"},
		"500":      {status(500), event.OutcomeError, "HTTP 500"},
		"503":      {status(503), event.OutcomeError, "HTTP 503"},
		"502":      {status(502), event.OutcomeUnknown, "502"},
		"504":      {status(504), event.OutcomeUnknown, "504"},
		"hangs up": {hangingUp, event.OutcomeUnknown, "may have taken effect"},
		"never answers": {
			func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, event.OutcomeUnknown, "within 5m",
		},
		"breaks off": {func(out http.ResponseWriter, _ *http.Request) {
			out.Header().Set("Content-Length", "100")
			_, _ = io.WriteString(out, "half")
		}, event.OutcomeUnknown, "broke off"},
		"is not text": {
			func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write([]byte("a\xffb")) }, event.OutcomeOK, "a\uFFFDb",
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, config.OpenAIAgents, calling(trackCall), agentsim.Quirks{}, func(w *world) {
				w.tune(func(k *knobs) { k.shop = test.shop })
				w.finish(w.send("track"))
				result := only(w, payloads[event.ToolFinished](w))
				assert.Equal(w, test.outcome, result.Outcome)
				assert.Contains(w, result.Output, test.output)
				assert.Len(w, w.shopEffects(), 1)
			})
		})
	}
}

func TestAToolThatWasNeverReachedIsAnErrorAndNotUnknown(t *testing.T) {
	run(t, calling(trackCall, refundCall), agentsim.Quirks{}, func(w *world) {
		w.deploy("shop.invalid/track", "closed.invalid/track")
		w.setEnv("SHOP_AUTH", "")
		w.finish(w.send("go"))
		results := payloads[event.ToolFinished](w)
		require.Len(w, results, 2)
		assert.Contains(w, results[0].Output, "could not be reached")
		assert.Contains(w, results[1].Output, "env:SHOP_AUTH is empty or not set")
		assert.Equal(
			w,
			[]event.Outcome{event.OutcomeError, event.OutcomeError},
			[]event.Outcome{results[0].Outcome, results[1].Outcome},
		)
	})
}

func TestACredentialThatAToolEchoesStaysOutOfTheLedger(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.tune(func(k *knobs) {
			k.shop = func(out http.ResponseWriter, r *http.Request) {
				http.Error(out, "bad key: "+r.Header.Get("Authorization"), http.StatusUnauthorized)
			}
		})
		w.finish(w.send("refund"))
		assert.Equal(w, "HTTP 401: bad key: Bearer [redacted]\n", only(w, payloads[event.ToolFinished](w)).Output)
	})
}

func TestLargeResultsAreKeptWholeUpToTheLimit(t *testing.T) {
	const limit = 4 << 20
	for _, size := range []int{399 << 10, 401 << 10, limit, limit + 1} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			body := strings.Repeat("0123456789abcdef", size/16+1)[:size]
			run(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
				if w.kind == peers.Copilot {
					w.provider = strings.Replace(w.provider, "{", "{max_prompt_tokens: 10000000, ", 1)
					w.deploy()
				}
				w.tune(func(k *knobs) {
					k.shop = func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, body) }
				})
				w.finish(w.send("track"))
				kept := only(w, payloads[event.ToolFinished](w)).Output
				told := w.sim.Turns()[0].Prompt.Results[0].Text
				assert.Equal(w, size <= limit, kept == body)
				assert.Equal(w, size > limit, strings.HasSuffix(kept, "over the limit of 4 MiB.]"))
				assert.Equal(w, size >= limit, strings.HasSuffix(told, "larger than the provider takes.]"))
			})
		})
	}
}

func TestAFailureToDeliverAResultNeverRunsTheToolAgain(t *testing.T) {
	for name, fault := range map[string]agentsim.Fault{
		"500":                {Status: 500},
		"429":                {Status: 429, Times: 3},
		"broken connection":  {},
		"lost reply":         {Applied: true},
		"409 after applying": {Applied: true, Status: 409},
		"409 for no reason":  {Status: 409},
		"not yet registered": {Status: 400, Message: "Unknown pending tool call: exec_1"},
		"accepted and lost":  {Status: 202},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
				fault.Op = agentsim.SendResult
				if w.kind != config.OpenAIAgents && fault.Status == 400 {
					fault.Status = 408
				}
				w.sim.Inject(fault)
				turn := w.finish(w.send("refund"))
				assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), time.Minute)
				assert.Len(w, w.shopEffects(), 1)
				assert.Equal(w, "it worked", only(w, w.sim.Turns()[0].Prompt.Results).Text)
			})
		})
	}
}

func TestAResultIsSentAgainAfterAFailureAndARestart(t *testing.T) {
	runOnEach(t, hostedKinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("refund"), session.Waiting)
		var failed atomic.Bool
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendResult, Status: 500, Before: func() { failed.Store(true) }})
		w.once(func(_ *life, s step) bool { return failed.Load() && s.kind == "provider" }, (*life).kill)
		w.finish(turn)
		assert.Equal(w, 2, w.sim.Requests(agentsim.SendResult))
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAConflictOverAnotherResultFailsTheTurn(t *testing.T) {
	runOn(t, config.OpenAIAgents, calling(trackCall), agentsim.Quirks{DeltaPause: time.Second}, func(w *world) {
		w.sim.Inject(
			agentsim.Fault{Op: agentsim.SendResult, Status: 409, Before: func() { w.sim.AnswerCalls("something else") }},
		)
		assert.Contains(w, w.fails(w.send("track"), "provider").Message, "another result")
		w.finish(w.send("again"))
		assert.Len(w, w.sim.Sessions(), 2)
	})
}

func TestACancelWhileAToolRunsIsUnknownAndTheNextTurnIsToldSo(t *testing.T) {
	run(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.slowShop(time.Minute)
		turn := w.send("track")
		w.until("the tool runs", func() bool { return len(w.shopEffects()) == 1 })
		w.cancel(turn)
		assert.Equal(w, event.OutcomeUnknown, only(w, payloads[event.ToolFinished](w)).Outcome)

		w.slowShop(0)
		w.finish(w.send("what happened?"))
		assert.Contains(w, strings.Join(w.sim.Turns()[1].Prompt.Earlier, ""), "The outcome is unknown")
		w.lateUsageArrives()
		w.billedAfterACancel()
	})
}
