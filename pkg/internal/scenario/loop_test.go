package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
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

// thinker reasons at each step, and calls two tools in its first.
func thinker(prompt agentsim.Prompt) agentsim.Step {
	step := agentsim.Step{
		Reasoning: fmt.Sprint("Step ", prompt.Round, " of ", prompt.Input),
		Say:       []string{"All done now."},
	}
	if prompt.Round == 0 {
		step.Say = nil
		step.Calls = []agentsim.Call{{Name: "track", Arguments: `{"n":1}`}, {Name: "track", Arguments: `{"n":2}`}}
	}
	return step
}

func (w *world) lastPrompt() agentsim.Prompt {
	turns := w.sim.Turns()
	return turns[len(turns)-1].Prompt
}

// reasoned checks how much reasoning the last model call was given back.
// The Chat Completions simulator does not count it, but refuses a call without it.
func (w *world) reasoned(want int) {
	w.Helper()
	if w.kind != config.OpenAIChat {
		assert.Equal(w, want, w.lastPrompt().Reasoned)
	}
}

func TestReasoningAndSignaturesAreReplayed(t *testing.T) {
	runOnEach(t, loopKinds, thinker, agentsim.Quirks{ServedModel: "test-model-0101"}, func(w *world) {
		w.finish(w.send("one"))
		turn := w.finish(w.send("two"))
		w.reasoned(3)
		assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel), "no request was refused")
		assert.Len(w, payloads[event.Reasoning](w), 4)
		// Converse does not say which model answered.
		if w.kind != config.BedrockConverse {
			assert.Equal(w, "test-model-0101", *turn.Model)
		}
		assert.Equal(w, []any{usage.Final, int64(800)}, []any{turn.Usage.Status, *turn.Usage.CacheRead}, "caching is on")
		w.billedExactly()
	})
}

func TestAChangedPromptLeavesOutTheReasoningThatItWouldSpoil(t *testing.T) {
	runOnEach(t, loopKinds, thinker, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("one"))
		w.deploy("Refund an order", "Refund it")
		w.finish(w.send("two"))
		w.reasoned(1)
		w.deploy()
		w.finish(w.send("three"))
		w.reasoned(1)
		assert.Equal(w, 6, w.sim.Requests(agentsim.CallModel), "no request was refused")
	})
}

func TestReasoningThatIsRefusedIsLeftOutFromThenOn(t *testing.T) {
	runOnEach(t, loopKinds, thinker, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("one"))
		w.sim.Adjust(func(q *agentsim.Quirks) { q.SigningKey = "another organisation's" })
		w.finish(w.send("two"))
		w.finish(w.send("three"))
		w.reasoned(3)
		assert.Equal(w, 7, w.sim.Requests(agentsim.CallModel), "one request was refused")
		w.billedExactly()
	})
}

func TestResponsesHostsThatRefuseIDsOrSendBareReasoning(t *testing.T) {
	runOn(t, config.OpenAIResponses, thinker, agentsim.Quirks{NoItemIDs: true}, func(w *world) {
		w.deploy("kind: KIND,", "kind: KIND, omit_item_ids: true,")
		w.finish(w.send("one"))
		w.reasoned(1)
	})
	runOn(t, config.OpenAIResponses, thinker, agentsim.Quirks{BareReasoning: true}, func(w *world) {
		w.finish(w.send("one"))
		assert.Equal(w, 2, w.sim.Requests(agentsim.CallModel))
	})
}

func TestChatServersOfEveryHabit(t *testing.T) {
	for name, quirks := range map[string]agentsim.Quirks{
		"no index": {ChatCalls: "no index"}, "index 0": {ChatCalls: "index 0"}, "index from 1": {ChatCalls: "index from 1"},
		"no ids": {ChatCalls: "no ids"}, "one id": {ChatCalls: "one id"}, "repeated names": {ChatCalls: "repeated names"},
		"running totals": {RepeatEvents: true}, "no usage": {NoUsage: true}, "no stream_options": {NoStreamOptions: true},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, config.OpenAIChat, thinker, quirks, func(w *world) {
				w.finish(w.send("one"))
				turn := w.finish(w.send("two"))
				var bodies []string
				for _, effect := range w.shopEffects() {
					bodies = append(bodies, effect.body)
				}
				assert.ElementsMatch(w, []string{`{"n":1}`, `{"n":2}`, `{"n":1}`, `{"n":2}`}, bodies)
				if quirks.NoUsage || quirks.NoStreamOptions {
					assert.Equal(w, usage.Usage{Status: usage.Unknown}, turn.Usage)
				} else {
					w.billedExactly()
				}
			})
		})
	}
}

func TestARunningTotalIsNotTheCostOfACallThatBrokeOff(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{RepeatEvents: true, DropStreamsAfter: 4}, func(w *world) {
		turn := w.send("hi")
		pass(time.Millisecond)
		w.sim.Adjust(func(q *agentsim.Quirks) { q.DropStreamsAfter = 0 })
		assert.Equal(w, usage.Unknown, w.finish(turn).Usage.Status)
	})
}

// The second request has no commit of its own, so the heartbeat's is the last before it. The world checks that no
// request goes out ahead of a commit that must reach the disk.
func TestAHeartbeatBetweenTwoTriesOfAModelCallLeavesNothingToSync(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{NoStreamOptions: true}, func(w *world) {
		w.once(at("stream", "provider", after), func(*life) { time.Sleep(time.Minute) })
		assert.Equal(w, session.Completed, w.finish(w.send("hi")).Status)
	})
}

func TestAModelCallThatFinishesAfterItsTurnEndedIsBilled(t *testing.T) {
	for name, end := range map[string]func(*world, api.Turn){
		"cancel":    func(w *world, turn api.Turn) { w.cancel(turn) },
		"interrupt": func(w *world, _ api.Turn) { w.finish(w.send("other", "if_busy", "interrupt")) },
	} {
		t.Run(name, func(t *testing.T) {
			// The model answers before the worker's first heartbeat could stop the call.
			model := agentsim.Script(agentsim.Step{Think: 500 * time.Millisecond, Say: []string{"Done."}})
			runOnEach(t, loopKinds, model, agentsim.Quirks{}, func(w *world) {
				turn := w.send("hi")
				pass(100 * time.Millisecond)
				end(w, turn)
				pass(time.Minute)

				turn = w.await(turn, session.Cancelled)
				assert.Equal(w, usage.Final, turn.Usage.Status)
				assert.Equal(w, &agentsim.StepUsage.Output, turn.Usage.Output)
				w.billedExactly()
			})
		})
	}
}

func TestALostModelCallLeavesUsageUnknown(t *testing.T) {
	slow := agentsim.Quirks{DeltaPause: time.Second}
	for name, lose := range map[string]func(*world) api.Turn{
		"killed": func(w *world) api.Turn {
			w.once(at("stream", "provider", after), (*life).kill)
			return w.finish(w.send("hi"))
		},
		"broken off": func(w *world) api.Turn {
			w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Applied: true})
			return w.finish(w.send("hi"))
		},
		"cancelled": func(w *world) api.Turn {
			turn := w.send("hi")
			pass(1500 * time.Millisecond)
			return w.cancel(turn)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, loopKinds, chat, slow, func(w *world) {
				turn := lose(w)
				assert.Equal(w, usage.Unknown, turn.Usage.Status)
				if turn.Status == session.Completed {
					assert.Equal(w, agentsim.StepUsage.Output, *turn.Usage.Output, "what is known is kept")
				}
				assert.Equal(w, usage.Final, w.finish(w.send("again")).Usage.Status)
			})
		})
	}
}

func TestAHalfStreamedCallNeverRunsAndItsTextIsReplaced(t *testing.T) {
	runOnEach(
		t,
		loopKinds,
		calling(trackCall),
		agentsim.Quirks{DeltaPause: 200 * time.Millisecond, DropStreamsAfter: 6},
		func(w *world) {
			turn := w.send("track", "stream", true)
			pass(20 * time.Second)
			assert.Empty(w, w.texts())
			assert.Empty(w, w.shopEffects())
			w.sim.Adjust(func(q *agentsim.Quirks) { q.DropStreamsAfter = 0 })
			w.finish(turn)
			assert.Len(w, w.shopEffects(), 1)

			previews := preview{}
			w.listen("", "", func(frame frame) bool {
				if frame.Delta != nil {
					previews.add(*frame.Delta)
				}
				return frame.Event == nil || !frame.Event.EndsTurn()
			})
			require.Len(w, previews, 2)
			assert.Equal(w, "Let me see.", previews[payloads[event.Message](w)[0].MessageID].Text)
		},
	)
}

func TestAModelCallThatFailsAfterAToolSendsTheStoredResult(t *testing.T) {
	runOnEach(t, loopKinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("refund"), session.Waiting)
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 500})
		w.finish(turn)
		assert.Len(w, w.shopEffects(), 1)
		assert.Equal(w, "it worked", only(w, w.lastPrompt().Results).Text)
		w.billedExactly()
	})
}

func TestAnOverloadInsideAStreamIsRetried(t *testing.T) {
	for _, kind := range loopKinds {
		var calls atomic.Int64
		runOn(t, kind, func(agentsim.Prompt) agentsim.Step {
			if calls.Add(1) == 1 {
				return agentsim.Step{Say: []string{"Half"}, FailWith: "overloaded_error"}
			}
			return sayDone
		}, agentsim.Quirks{}, func(w *world) {
			w.finish(w.send("hi"))
			assert.Equal(w, []string{"All done now."}, w.texts())
		})
	}
}

func TestAnAnswerCutAtItsTokenLimitRunsNoCall(t *testing.T) {
	model := agentsim.Script(
		agentsim.Step{Reasoning: "Hm.", Say: []string{"I will"}, Calls: []agentsim.Call{trackCall}, Truncated: true},
	)
	runOnEach(t, loopKinds, model, agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "max_output_tokens: 5")
		for range 2 {
			turn := w.finish(w.send("track"))
			assert.Equal(w, []string{"max_tokens", "I will"}, []string{*turn.StopReason, *turn.Output})
		}
		assert.Empty(w, w.shopEffects())
	})
}

func TestDocumentsReachTheModel(t *testing.T) {
	runOnEach(t, timedKinds[1:], chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send([]object{
			{"type": "document", "media_type": "application/pdf", "data": "JVBERg=="},
			{"type": "document", "media_type": "text/plain", "data": "bm90ZXM="}, {"type": "text", "text": "Read these."},
		}))
		prompt := w.lastPrompt()
		assert.Equal(w, "data:application/pdf;base64,JVBERg==", prompt.Documents[0])
		assert.Contains(w, prompt.Input+strings.Join(prompt.Documents, ""), "notes")
	})
}

func TestStoredBytesGrowLinearlyOverATurnOfAHundredCalls(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round < 100 {
			return agentsim.Step{Reasoning: "Again.", Calls: []agentsim.Call{trackCall}}
		}
		return sayDone
	}
	runTimed(t, model, agentsim.Quirks{}, func(w *world) {
		var written []int64
		w.tune(func(k *knobs) {
			k.shop = func(http.ResponseWriter, *http.Request) {
				w.locked(func() { written = append(written, w.store.bytes.Load()) })
			}
		})
		w.finish(w.send("go"))
		require.Len(w, written, 100)
		assert.InEpsilon(
			w,
			written[20]-written[10],
			written[99]-written[89],
			0.05,
			"a late call writes as much as an early one",
		)
	})
}

func TestAServerOfOnesOwnNeedsNoKey(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.Cleanup(w.network.Serve("keyless.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			assert.Empty(w, strings.TrimSpace(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer")))
			r.Header.Set("Authorization", "Bearer "+providerKey)
			w.sim.ServeHTTP(out, r)
		})))
		w.deploy(`"KIND_URL", api_key: "env:PROVIDER_KEY"`, `"http://keyless.invalid/v1"`)
		w.finish(w.send("hi"))
	})
}
