package scenario

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file is promise 8: whatever a strict server refuses in a history, the next plain turn completes.

const banned = "forbidden"

var (
	filterForms = []string{"", "unknown words", "403", "404", "451", "500", "empty stream"}
	goodImage   = object{"type": "image", "media_type": "image/png", "data": "aGk="}
)

// recovers sends a plain turn, and checks that it is answered with at most some extra model calls, and that the turn
// after it needs none.
func (w *world) recovers(extraCalls int) {
	w.Helper()
	for _, allowed := range []int{extraCalls, 0} {
		before := w.sim.Requests(agentsim.CallModel)
		turn := w.finish(w.send("Hello"))
		assert.Equal(w, []string{"end_turn", "You said: Hello"}, []string{*turn.StopReason, *turn.Output})
		assert.LessOrEqual(w, w.sim.Requests(agentsim.CallModel)-before-1, allowed, "extra model calls")
	}
}

// omitted lists what the ledger says was left out.
func (w *world) omitted() (all []event.Omittable) {
	for _, omitted := range payloads[event.HistoryOmitted](w) {
		assert.NotEmpty(w, omitted.Reason)
		for _, omission := range omitted.Omissions {
			all = append(all, omission.What)
		}
	}
	return slices.Compact(all)
}

// lastSent is the text of the last conversation that a model took.
func (w *world) lastSent() string {
	prompt := w.lastPrompt()
	return fmt.Sprint(prompt.Earlier, prompt.Input, prompt.Results)
}

// echoing makes some calls if the input starts with "call", and otherwise repeats the input's last line.
func echoing(calls ...agentsim.Call) agentsim.Model {
	return summarizer(func(prompt agentsim.Prompt) agentsim.Step {
		if strings.HasPrefix(prompt.Input, "call") && prompt.Round == 0 {
			return agentsim.Step{Reasoning: "Let me see.", Calls: calls}
		}
		lines := strings.Split(prompt.Input, "\n")
		return agentsim.Step{Reasoning: "Easy.", Say: []string{"You said: " + lines[len(lines)-1]}}
	})
}

func eachForm(t *testing.T, forms []string, test func(t *testing.T, form string)) {
	for _, form := range sample(t, forms) {
		t.Run(cmp.Or(form, "the vendor's way"), func(t *testing.T) { test(t, form) })
	}
}

func TestAnInputThatAFilterRefusesIsLeftOutAndNothingElseIs(t *testing.T) {
	eachForm(t, filterForms, func(t *testing.T, form string) {
		runOnEach(t, loopKinds, echoing(trackCall), agentsim.Quirks{Filter: banned, FilterAs: form}, func(w *world) {
			w.finish(w.send("call about fact-1"))
			refused := w.settle(w.send("something " + banned))
			assert.NotEqual(w, "end_turn", *refused.StopReason)
			assert.Empty(w, w.omitted(), "a turn that is refused changes nothing")

			w.recovers(cmp.Or(map[string]int{"": 1, "500": 9, "empty stream": 9}[form], 5))
			assert.Equal(w, []event.Omittable{event.OmitContent}, w.omitted())
			assert.Contains(w, w.lastSent(), "fact-1")
			assert.Contains(w, w.lastSent(), "it worked")
			assert.Contains(w, w.conversation(sessionID), "user: something "+banned, "readers still see it")
			w.billedAfterALoss()
		})
	})
}

func TestASessionThatHasFailedForLongRecoversWithOnlyTheCauseLeftOut(t *testing.T) {
	runOnEach(t, loopKinds, echoing(), agentsim.Quirks{Filter: banned, FilterAs: "unknown words"}, func(w *world) {
		w.settle(w.send(banned))
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 401, Times: 12})
		for n := range 12 {
			w.fails(w.send(fmt.Sprint("fact-", n)), "auth")
		}
		w.recovers(3)
		assert.Len(w, facts.FindAllString(w.lastSent(), -1), 12)
	})
}

func TestAResultThatAFilterRefusesIsLeftOutAndItsToolDoesNotRunAgain(t *testing.T) {
	eachForm(t, []string{"", "unknown words", "500"}, func(t *testing.T, form string) {
		model := echoing(trackOf(`{"n":1}`), trackOf(`{"n":2}`))
		runOnEach(t, loopKinds, model, agentsim.Quirks{Filter: banned, FilterAs: form}, func(w *world) {
			w.shopAnswers(replying(200, "fact-1"), replying(200, banned))
			assert.Equal(w, "end_turn", *w.finish(w.send("call")).StopReason)
			w.recovers(0)
			assert.Len(w, w.shopEffects(), 2)
			assert.Contains(w, w.lastSent(), "fact-1")
			assert.Contains(w, w.lastSent(), "The call ended with the outcome ok.")
			assert.Equal(w, []event.Omittable{event.OmitContent}, w.omitted())
			w.billedExactly()
		})
	})
}

func TestAnOlderMessageThatAFilterNowRefusesIsLeftOutOfASummary(t *testing.T) {
	runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		for _, input := range []string{"fact-1", "fact-2", banned, "fact-3", "fact-4", "fact-5"} {
			w.finish(w.send(input))
		}
		w.sim.Adjust(func(q *agentsim.Quirks) {
			q.Filter = banned
			q.FilterAs = "unknown words"
		})
		before := w.sim.Requests(agentsim.CallModel)
		w.finish(w.send("Hello"))
		assert.LessOrEqual(w, w.sim.Requests(agentsim.CallModel)-before, 16)
		assert.Contains(w, w.conversation(sessionID)[0], "[fact-1 fact-2 fact-3 fact-4 fact-5]\n[Part of the conversation")
		assert.Equal(w, []event.Omittable{event.OmitTranscript}, w.omitted())
		w.billedExactly()
	})
}

func TestACompactionGetsPastARefusalThatLooksLikeAnotherError(t *testing.T) {
	eachForm(t, []string{"403", "500"}, func(t *testing.T, form string) {
		runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{}, func(w *world) {
			w.finish(w.send(banned))
			w.finish(w.send(padded(1)))
			w.sim.Adjust(func(q *agentsim.Quirks) {
				q.Filter = banned
				q.FilterAs = form
				q.ContextBytes = 3000
			})
			w.finish(w.send(padded(2)))
			assert.Contains(w, w.conversation(sessionID)[0], "fact-1")
			w.billedExactly()
		})
	})
}

func TestARefusalThatIsNotAboutTheConversationCostsItNothing(t *testing.T) {
	runOnEach(t, loopKinds, echoing(trackCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("call about fact-1"))
		w.finish(w.send([]object{goodImage}))
		w.deploy("max_steps: 200", "params: {no_such_field: 1}")
		for range 3 {
			before := w.sim.Requests(agentsim.CallModel)
			assert.Contains(w, w.fails(w.send("fact-2"), "provider").Message, "no_such_field")
			assert.LessOrEqual(w, w.sim.Requests(agentsim.CallModel)-before, 14)
		}
		w.deploy()
		w.recovers(0)
		assert.Empty(w, w.omitted())
		assert.Empty(w, payloads[event.HistoryCompacted](w))
		w.billedExactly()
	})
}

func TestAnImageThatCannotBeReadIsLeftOutThoughItsTurnWasCancelled(t *testing.T) {
	runOnEach(t, loopKinds, echoing(), agentsim.Quirks{BadImage: "YmFk"}, func(w *world) {
		w.finish(w.send([]object{goodImage}))
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 503})
		turn := w.send(
			[]object{{"type": "image", "media_type": "image/png", "data": "YmFk"}, {"type": "text", "text": "fact-1"}},
		)
		pass(0)
		w.cancel(turn)

		w.recovers(1)
		assert.Equal(w, []event.Omittable{event.OmitAttachments}, w.omitted())
		assert.Contains(w, w.lastSent(), "fact-1")
		assert.Contains(w, w.lastPrompt().Request, "aGk=", "the good image stays")
	})
}

func TestARefusedMessageIsFoundBehindAnImageThatCannotBeRead(t *testing.T) {
	runOnEach(t, loopKinds, echoing(), agentsim.Quirks{Filter: banned, BadImage: "YmFk"}, func(w *world) {
		w.finish(w.send("fact-1"))
		w.settle(w.send(banned))
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 503})
		turn := w.send([]object{{"type": "image", "media_type": "image/png", "data": "YmFk"}})
		pass(0)
		w.cancel(turn)

		w.recovers(12)
		assert.Contains(w, w.lastSent(), "fact-1")
	})
}

func TestImagesAreLeftOutOnlyForTheModelThatTakesNone(t *testing.T) {
	runOnEach(t, loopKinds, echoing(), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send([]object{goodImage}))
		w.finish(w.send("fact-1"))
		w.deploy("model: test-model", "model: blind-model")
		w.sim.Adjust(func(q *agentsim.Quirks) { q.BadImage = "data:" })
		w.recovers(1)
		assert.Equal(w, []event.Omittable{event.OmitAttachments}, w.omitted())

		w.deploy()
		w.sim.Adjust(func(q *agentsim.Quirks) { q.BadImage = "" })
		w.recovers(0)
		assert.Contains(w, w.lastPrompt().Request, "aGk=")
	})
}

func TestACallThatItsOwnServerWouldRefuseIsMadeFitToGoBack(t *testing.T) {
	for name, call := range map[string]agentsim.Call{
		"cut arguments":  {Name: "refund", Arguments: `{"order_id": "A`},
		"made-up name":   {Name: "several.at_once", Arguments: `{}`},
		"long name":      {Name: strings.Repeat("x", 80), Arguments: `{}`},
		"listed numbers": {Name: "track", Arguments: `[1, 2]`},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, loopKinds, echoing(call), agentsim.Quirks{}, func(w *world) {
				w.finish(w.send("call"))
				w.deploy("You help with orders.", "You help.")
				w.recovers(0)
				assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel), "no request was refused")
				assert.Empty(w, w.shopEffects())
			})
		})
	}
}

func TestAnOverflowIsCompactedHoweverItIsWorded(t *testing.T) {
	forms := []string{"", "bare message", "array", "unknown words", "429", "429 in unknown words"}
	eachForm(t, forms, func(t *testing.T, form string) {
		runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{ContextBytes: 9000, OverflowAs: form}, func(w *world) {
			for fact := range 4 {
				w.finish(w.send(padded(fact)))
			}
			w.finish(w.send(strings.Repeat("y", 1500)))
			assert.Contains(w, w.conversation(sessionID)[0], "Facts: [fact-0 fact-1 fact-2 fact-3]")
			assert.Empty(w, w.omitted())
			w.billedExactly()
		})
	})
}

func TestACompactionThatIsAskedForFindsItsChunkSizeHoweverAnOverflowIsWorded(t *testing.T) {
	eachForm(t, []string{"bare message", "array", "unknown words", "429"}, func(t *testing.T, form string) {
		runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{OverflowAs: form}, func(w *world) {
			for fact := range 4 {
				w.finish(w.send(padded(fact)))
			}
			w.sim.Adjust(func(q *agentsim.Quirks) { q.ContextBytes = 5000 })
			assert.Equal(w, "Facts: [fact-0 fact-1 fact-2 fact-3]", *w.finish(w.compact()).Output)
		})
	})
}

// forgetful calls its tool unless the conversation shows that it has.
func forgetful(prompt agentsim.Prompt) agentsim.Step {
	if len(prompt.Tools) == 0 || prompt.Round > 0 || strings.Contains(prompt.Input, "track") {
		return sayDone
	}
	return agentsim.Step{Calls: []agentsim.Call{trackCall}}
}

func TestAToolDoesNotRunAgainWhenACompactionSkipsItsResult(t *testing.T) {
	// The second filter also refuses the note that names the tool.
	for _, filter := range []string{banned, "track"} {
		runOnEach(t, loopKinds, summarizer(forgetful), agentsim.Quirks{Filter: filter, FilterAs: "400"}, func(w *world) {
			w.deploy("max_steps: 200", "max_steps: 3\n    context_tokens: 1000")
			w.shopAnswers(replying(200, strings.Repeat(banned+" ", 600)))
			w.finish(w.send("go"))
			assert.Len(w, w.shopEffects(), 1)
			assert.Contains(w, w.omitted(), event.OmitTranscript)
		})
	}
}

func TestAServerThatRefusesEverySummaryCostsTheConversationNothing(t *testing.T) {
	runOn(t, config.OpenAIChat, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		var refuses atomic.Value
		picky := func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			if bytes.Contains(body, []byte(refuses.Load().(string))) && !bytes.Contains(body, []byte(`"tools"`)) {
				replying(400, "Only allowed with tools.")(out, r)
				return
			}
			w.sim.ServeHTTP(out, r)
		}
		w.answerFirst(slices.Repeat([]http.HandlerFunc{picky}, 100)...)
		w.deploy("KIND_URL", w.wireURL(), "max_steps: 200", "params: {seed: 1}\n    context_tokens: 1040")
		refuses.Store(`"model"`)
		w.finish(w.send("fact-1"))
		assert.Contains(w, w.fails(w.send("fact-2"), "provider").Message, "refuses to write any summary")

		refuses.Store(`"seed"`)
		w.finish(w.send("Hello"))
		assert.Equal(w, "user: Facts: [fact-1 fact-2]", w.conversation(sessionID)[0])
		assert.Empty(w, w.omitted())
	})
}

func TestAModelThatWritesNoSummaryIsAskedOnceAndTheEndIsKept(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if strings.HasPrefix(prompt.Instructions, "You write the summary") {
			return agentsim.Step{}
		}
		return agentsim.Step{Say: []string{"fact-9"}}
	}
	runOnEach(t, loopKinds, model, agentsim.Quirks{ContextBytes: 4000}, func(w *world) {
		w.finish(w.send(padded(1)))
		w.finish(w.send(padded(2)))
		assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel))
		assert.Contains(w, w.conversation(sessionID)[0], "fact-9")
		assert.Equal(w, []event.Omittable{event.OmitTranscript}, w.omitted())
	})
}

func TestAPassingRefusalLeadsToNoCompaction(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.finish(w.send("one"))
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 400, Times: 2})
		w.finish(w.send("two"))
		assert.Empty(w, payloads[event.HistoryCompacted](w))
		assert.Empty(w, w.omitted())
	})
}

func TestASummaryThatNeverEndsIsCutAndTheTurnGoesOn(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if strings.HasPrefix(prompt.Instructions, "You write the summary") {
			return agentsim.Step{Say: []string{"fact-1 " + strings.Repeat("again", 900)}, Truncated: true}
		}
		return sayDone
	}
	runOnEach(t, loopKinds, model, agentsim.Quirks{ContextBytes: 4000}, func(w *world) {
		w.finish(w.send(padded(1)))
		w.finish(w.send(padded(2)))
		assert.Equal(w, 4, w.sim.Requests(agentsim.CallModel))
		assert.Contains(w, w.lastSent(), "fact-1")
		assert.Equal(w, []event.Omittable{event.OmitTranscript}, w.omitted())
	})
}

func TestAnInputThatIsTooLongByItselfFailsOnlyItsOwnTurn(t *testing.T) {
	eachForm(t, []string{"", "unknown words"}, func(t *testing.T, form string) {
		// The context is smaller than the smallest chunk of a compaction.
		runOnEach(t, loopKinds, echoing(), agentsim.Quirks{ContextBytes: 400, OverflowAs: form}, func(w *world) {
			w.finish(w.send("fact-1"))
			w.await(w.send(strings.Repeat("y", 900)), session.Failed)
			w.recovers(8)
			assert.Contains(w, w.lastSent(), "fact-1")
			assert.NotEmpty(w, w.omitted())
		})
	})
}

func TestWhatEachChatHostStreamsGoesBackAsItWantsIt(t *testing.T) {
	eachForm(t, []string{"groq", "openrouter", "mistral", "deepseek", "xai"}, func(t *testing.T, host string) {
		runOn(t, config.OpenAIChat, echoing(refundCall), agentsim.Quirks{ChatHost: host}, func(w *world) {
			w.finish(w.send("call one"))
			w.cancel(w.await(w.send("call two"), session.Waiting))
			w.recovers(0)
			w.deploy("You help with orders.", "You help.")
			w.recovers(0)
			assert.Equal(w, 7, w.sim.Requests(agentsim.CallModel), "no request was refused")
			assert.Equal(w, "Let me see.", payloads[event.Reasoning](w)[0].Text)
			w.billedExactly()
		})
	})
}

func TestAFieldThatNobodyHasHeardOfIsLeftOutOnceItIsRefused(t *testing.T) {
	runOn(t, config.OpenAIChat, echoing(trackCall), agentsim.Quirks{ChatHost: "unknown field"}, func(w *world) {
		w.finish(w.send("call"))
		w.finish(w.send("Hello"))
		assert.Equal(w, 5, w.sim.Requests(agentsim.CallModel))
		assert.Equal(w, []event.Omittable{event.OmitReasoning}, w.omitted())
		assert.Contains(w, w.lastSent(), "it worked")
	})
}

func TestCallsThatAnotherModelMadeGoAsTextToAServerThatWantsTheirReasoning(t *testing.T) {
	runOn(t, config.AnthropicMessages, echoing(trackCall), agentsim.Quirks{ChatHost: "deepseek"}, func(w *world) {
		w.finish(w.send("call"))
		w.kind = config.OpenAIChat
		w.deploy()
		w.recovers(1)
		assert.Equal(w, []event.Omittable{event.OmitForm}, w.omitted())
		assert.Contains(w, w.lastSent(), "it worked")
	})
}

func TestAForkDoesNotCopyWhatWasRefused(t *testing.T) {
	runOn(t, config.OpenAIChat, echoing(), agentsim.Quirks{Filter: banned}, func(w *world) {
		w.fails(w.send(banned), "provider")
		w.recovers(1)
		require.Less(w, w.post("fork", object{"id": "copy"}).StatusCode, 300)
		before := w.sim.Requests(agentsim.CallModel)
		w.finish(w.sendTo("copy", "Hello"))
		assert.Equal(w, before+1, w.sim.Requests(agentsim.CallModel))
	})
}

func TestAProviderSessionThatHoldsARefusedInputIsReplacedWithoutIt(t *testing.T) {
	kinds := slices.Concat(hostedKinds, []string{peers.Copilot})
	runOnEach(t, kinds, echoing(), agentsim.Quirks{Filter: banned}, func(w *world) {
		w.finish(w.send("fact-1"))
		w.fails(w.send(banned), "provider")
		for range 2 {
			assert.Equal(w, "You said: Hello", *w.finish(w.send("Hello")).Output)
		}
		assert.Equal(w, []event.Omittable{event.OmitContent}, w.omitted())
		assert.Contains(
			w,
			fmt.Sprint(w.sim.Turns()[len(w.sim.Turns())-2].Prompt),
			"fact-1",
			"the new provider session has the rest",
		)
		w.lateUsageArrives()
		w.billedAfterALoss()
	})
}

func TestAProviderThatNowRefusesAnOlderMessageGetsASessionWithNoSeed(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send(banned))
		w.sim.Adjust(func(q *agentsim.Quirks) { q.Filter = banned })
		w.fails(w.send("one"), "provider")
		w.finish(w.send("two"))
		w.finish(w.send("three"))
		assert.Equal(w, []event.Omittable{event.OmitContent, event.OmitTranscript}, w.omitted())
	})
}

func TestANewProviderSessionGoesOnWithoutARefusedInputThatTheOldOneNeverGot(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{Filter: banned}, func(w *world) {
		w.finish(w.send("fact-1"))
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendMessage, Status: 429})
		turn := w.send(banned)
		pass(0)
		w.cancel(turn)
		w.finish(w.send("fact-2"))
		require.Empty(w, w.omitted())

		w.deploy("You help with orders.", "You help with returns.")
		w.finish(w.send("Hello"))
		assert.Equal(w, []event.Omittable{event.OmitContent}, w.omitted())
		assert.Len(w, facts.FindAllString(w.lastSent(), -1), 2)
	})
}

func TestRefusedInputsInARowDoNotCostAProviderTheConversation(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{Filter: banned}, func(w *world) {
		w.finish(w.send("fact-1"))
		w.fails(w.send(banned), "provider")
		w.fails(w.send(banned), "provider")
		w.finish(w.send("Hello"))
		assert.Contains(w, w.lastSent(), "fact-1")
	})
}

func TestImportedMessagesThatAFilterRefusesDoNotFailTheFirstTurn(t *testing.T) {
	runOnEach(t, loopKinds, echoing(), agentsim.Quirks{Filter: banned}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		w.post("context", object{"messages": []object{
			{"role": "user", "content": banned}, {"role": "assistant", "content": "No."},
			{"role": "user", "content": "fact-1"}, {"role": "assistant", "content": "Yes."},
		}})
		w.recovers(9)
		assert.Contains(w, w.lastSent(), "fact-1")
	})
}

func TestAProviderSessionIsKeptThroughAnOutage(t *testing.T) {
	model := agentsim.Script(agentsim.Step{FailWith: "server_error", FailMessage: "Sorry."})
	runOnEach(t, hostedKinds, model, agentsim.Quirks{}, func(w *world) {
		w.fails(w.send("one"), "provider")
		w.fails(w.send("two"), "provider")
		assert.Empty(w, w.omitted())
		w.onOneSession()
	})
}
