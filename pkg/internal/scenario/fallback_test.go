package scenario

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// withFallback puts the agent's own model behind answerFirst, and gives it a fallback on a provider of another kind.
func (w *world) withFallback(answers ...http.HandlerFunc) *wire {
	seen := w.answerFirst(answers...)
	other := config.AnthropicMessages
	if w.kind == other {
		other = config.OpenAIChat
	}
	w.deploy(
		"providers:", fmt.Sprintf(`providers:
  spare: {kind: %s, base_url: %q, api_key: "env:PROVIDER_KEY"}`, other, baseURL(other)),
		"KIND_URL", w.wireURL(),
		"max_steps: 200", "temperature: 0.5\n    fallback: [{provider: spare, model: spare-model, max_output_tokens: 77}]",
		"prices:", "prices:\n  spare-model: {input: 100, output: 100}",
	)
	return seen
}

func TestTheLoopFallsBackAtOnceOnALastingErrorAndOtherwiseAfterTwo(t *testing.T) {
	busy := replying(503, `{"error":{"message":"Busy."}}`)
	for code, failures := range map[string][]http.HandlerFunc{
		"auth":              {replying(401, "")},
		"quota":             {replying(429, `{"error":{"code":"insufficient_quota"}}`)},
		"model_unavailable": {replying(404, `{"error":{"code":"model_not_found"}}`)},
		"provider":          {busy, busy},
		"rate_limit":        {busy, replying(429, "", "Retry-After", "600")},
	} {
		t.Run(code, func(t *testing.T) {
			runOnEach(t, wireKinds, thinker, agentsim.Quirks{}, func(w *world) {
				seen := w.withFallback(append([]http.HandlerFunc{w.sim.ServeHTTP}, failures...)...)
				turn := w.finish(w.send("one"))
				assert.Less(w, turn.EndedAt.Sub(turn.CreatedAt), 5*time.Second)
				assert.Equal(w, 1+len(failures), seen.count())
				assert.Len(w, w.shopEffects(), 2, "no tool ran again")
				assert.Len(w, w.lastPrompt().Results, 2)
				w.sent(`{"model":"spare-model", "temperature":0.5, "max_tokens":77}`)

				fellBack := only(w, payloads[event.ModelFellBack](w))
				assert.Equal(
					w,
					[]string{"test-model", "spare-model", code},
					[]string{fellBack.From, fellBack.To, fellBack.Error.Code},
				)
				assert.Equal(
					w,
					[]any{"spare-model", usage.Final, "0.1063"},
					[]any{*turn.Model, turn.Usage.Status, *turn.Usage.CostUSD},
				)
				var billed []string
				for _, recorded := range payloads[event.UsageRecorded](w) {
					billed = append(billed, recorded.Model+" "+*recorded.Change.CostUSD)
				}
				assert.Equal(w, []string{"test-model 0.0013", "spare-model 0.105"}, billed)

				assert.Equal(w, "test-model", *w.finish(w.send("two")).Model, "the next turn starts from the first")
			})
		})
	}
}

func TestFailuresThatAreNotInARowDoNotFallBack(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.withFallback(replying(503, ""), w.sim.ServeHTTP, replying(503, ""))
		assert.Equal(w, "test-model", *w.finish(w.send("hi")).Model)
	})
}

func TestSilenceCountsTowardsAFallback(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.tune(func(k *knobs) { k.timeLimit = time.Hour })
		ping := thenSilent(streaming(`{"type":"ping"}`))
		w.withFallback(ping, ping)
		assert.Equal(w, "spare-model", *w.finish(w.send("hi")).Model)
	})
}

func TestARefusedRequestDoesNotFallBack(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.withFallback(replying(400, "No."))
		w.fails(w.send("hi"), "provider")
		assert.Empty(w, payloads[event.ModelFellBack](w))
	})
}

func TestTheLastModelIsRetriedOrFailsAsAnyOther(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.withFallback(replying(401, ""), replying(401, ""))
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 503, Times: 5})
		assert.Equal(w, 5, w.finish(w.send("one")).Retries)
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 402})
		w.fails(w.send("two"), "quota")
	})
}

func TestATurnStaysOnItsFallbackThroughAWaitAndADeploy(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		seen := w.withFallback(replying(401, ""))
		turn := w.await(w.send("refund"), session.Waiting)
		w.deploy()
		assert.Equal(w, "0.21", *w.finish(turn).Usage.CostUSD)
		assert.Equal(w, 1, seen.count())
	})
}
