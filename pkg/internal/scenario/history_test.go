package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// conversation reads the messages view in small pages, a line for each message.
func (w *world) conversation(id string) (lines []string) {
	for cursor := new(""); cursor != nil; {
		page := get[api.List[event.Entry]](w, "/v1/sessions/"+id+"/messages?limit=2&cursor="+*cursor)
		for _, entry := range page.Data {
			line := entry.Role + ":"
			for _, part := range entry.Content {
				line += " " + part.Text
			}
			for _, call := range entry.Calls {
				line += fmt.Sprintf(" [%s %s]", call.Name, call.Outcome)
			}
			lines = append(lines, line)
		}
		cursor = page.NextCursor
	}
	return lines
}

// shown is all that the model was given with an input, besides its own session's memory.
func (w *world) shown(input string) string {
	w.Helper()
	for _, turn := range slices.Backward(w.sim.Turns()) {
		if strings.Contains(turn.Prompt.Input, input) {
			return strings.Join(turn.Prompt.Earlier, "\n")
		}
	}
	require.FailNow(w, "the model never saw "+input)
	return ""
}

func (w *world) post(below string, body any, headers ...string) response {
	w.Helper()
	return w.do("POST", "/v1/sessions/s1/"+below, body, headers...)
}

var oneToolTurn = []string{"user: first", "assistant: Let me see. [track ok] [wipe denied]", "assistant: All done now."}

var trackAndWipe = calling(trackCall, agentsim.Call{Name: "wipe", Arguments: "{}"})

func (w *world) shopAwaitsTheRound() {
	w.shopAnswers(func(out http.ResponseWriter, r *http.Request) {
		w.until("the round is whole", func() bool { return w.isWholeRound(w.store.requests.Load()) })
		replying(http.StatusOK, "it worked")(out, r)
	})
}

func TestTheMessagesViewIsTheSameOnEveryDriver(t *testing.T) {
	run(t, trackAndWipe, paced, func(w *world) {
		w.shopAwaitsTheRound()
		w.send("first")
		w.cancel(w.send("never started"))
		w.finish(w.send("first"))
		assert.Equal(w, slices.Concat(oneToolTurn, oneToolTurn), w.conversation(sessionID))
	})
}

func TestAForkKeepsACallThatCameWithoutText(t *testing.T) {
	runTimed(t, inRounds(trackCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("first"))
		w.post("fork", object{"id": "f"})
		assert.Equal(w, []string{"user: first", "assistant: [track ok]", "assistant: All done now."}, w.conversation("f"))
		w.finish(w.sendTo("f", "in the fork"))
		assert.Contains(w, w.shown("in the fork"), "it worked")
	})
}

func TestAForkGoesItsOwnWay(t *testing.T) {
	run(t, trackAndWipe, agentsim.Quirks{}, func(w *world) {
		w.shopAwaitsTheRound()
		w.finish(w.send("first", "user", "u1"))
		afterFirst := get[api.Session](w, "/v1/sessions/s1").LastSeq
		w.finish(w.send("second"))
		w.post("clear", nil)

		fork := decode[api.Session](w, http.StatusCreated, w.post("fork", object{"id": "f", "seq": afterFirst}))
		assert.Equal(w, "u1", *fork.User)
		assert.Equal(w, fork, decode[api.Session](w, http.StatusOK, w.post("fork", object{"id": "f", "seq": afterFirst})))
		assert.Equal(w, oneToolTurn, w.conversation("f"))
		w.finish(w.sendTo("f", "in the fork"))
		assert.Contains(w, w.shown("in the fork"), "it worked")
		assert.NotContains(w, w.shown("in the fork"), "second")
		assert.Empty(w, w.conversation(sessionID))

		midCall := session.CallSeq(payloads[event.ToolRequested](w)[0].CallID)
		w.post("fork", object{"id": "cut", "seq": midCall})
		assert.Equal(w, []string{"user: first", "assistant: Let me see. [track unknown]"}, w.conversation("cut"))
		w.finish(w.sendTo("cut", "go on"))

		w.refused(http.StatusUnprocessableEntity, "invalid_request", w.post("fork", object{"seq": 9999}))
		w.refused(http.StatusConflict, "session_conflict", w.post("fork", object{"id": sessionID}))
		w.refused(http.StatusConflict, "session_conflict", w.post("fork", object{"id": "f", "seq": midCall}))
		assert.Empty(w, w.conversation(decode[api.Session](w, http.StatusCreated, w.post("fork", nil)).ID))
	})
}

func TestClearAndContextChangeWhatTheModelSeesAndNotTheLedger(t *testing.T) {
	run(t, slowIf("slow"), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("a secret"))
		w.lateUsageArrives()
		earlier := w.ledgerOf(sessionID)
		w.post("clear", nil)
		for range 2 {
			decode[api.Session](w, http.StatusOK, w.post("context", object{"messages": []object{
				{"role": "user", "content": "I am in Oslo."}, {"role": "assistant", "content": "Noted."},
			}}, "Idempotency-Key", "k"))
		}
		w.lateUsageArrives()
		assert.Len(w, w.sim.Turns(), 1, "no turn was started")
		assert.Equal(w, []string{"user: I am in Oslo.", "assistant: Noted."}, w.conversation(sessionID))

		w.finish(w.send("Where am I?"))
		assert.Contains(w, w.shown("Where am I?"), "Oslo")
		assert.NotContains(w, w.shown("Where am I?"), "secret")
		assert.Equal(w, earlier, w.ledgerOf(sessionID)[:len(earlier)])

		w.send("slow")
		w.refused(http.StatusConflict, "session_busy", w.post("clear", nil))
		problem := w.refused(
			http.StatusUnprocessableEntity,
			"invalid_request",
			w.post("context", object{"messages": []object{{"role": "user", "content": ""}}}),
		)
		assert.Contains(w, problem.Detail, "messages[0].content")
	})
}

var facts = regexp.MustCompile(`fact-\d+`)

// summarizer keeps the facts when it is asked for a summary, and otherwise is the given model.
func summarizer(model agentsim.Model) agentsim.Model {
	return func(prompt agentsim.Prompt) agentsim.Step {
		if !strings.HasPrefix(prompt.Instructions, "You write the summary") {
			return model(prompt)
		}
		if len(prompt.Tools) > 0 || strings.Contains(prompt.Input, "poison") {
			return agentsim.Step{FailWith: "invalid_prompt"}
		}
		return agentsim.Step{Think: time.Second, Say: []string{fmt.Sprint("Facts: ", facts.FindAllString(prompt.Input, -1))}}
	}
}

func (w *world) compact() api.Turn {
	w.Helper()
	var turn api.Turn
	require.NoError(w, json.Unmarshal(w.post("compact", nil).body, &turn))
	return turn
}

// padded is a long message that holds one fact.
func padded(fact int) string { return fmt.Sprint("fact-", fact, " ", strings.Repeat("x", 2000)) }

func TestCompactWorksInChunksThatFitTheModel(t *testing.T) {
	runTimed(t, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		for fact := range 8 {
			w.finish(w.send(padded(fact)))
		}
		w.sim.Adjust(func(q *agentsim.Quirks) { q.ContextBytes = 5000 })
		turn := w.finish(w.compact())
		const summary = "Facts: [fact-0 fact-1 fact-2 fact-3 fact-4 fact-5 fact-6 fact-7]"
		assert.Equal(w, []any{event.CompactionTurn, summary}, []any{turn.Kind, *turn.Output})
		assert.Len(w, payloads[event.CompactionAdvanced](w), 3)
		assert.Equal(w, []string{"user: " + summary}, w.conversation(sessionID))

		w.finish(w.send("next"))
		assert.Contains(w, w.shown("next"), summary)
		assert.NotContains(w, w.shown("next"), "xxx")
		pass(time.Minute)
		w.billedExactly()
	})
}

func TestCompactReplacesTheConversationAndIsBilled(t *testing.T) {
	run(t, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send(padded(1)))
		assert.Equal(w, "Facts: [fact-1]", *w.finish(w.compact()).Output)
		w.finish(w.send("next"))
		assert.Contains(w, w.shown("next"), "Facts: [fact-1]")
		assert.NotContains(w, w.shown("next"), "xxx")
		w.lateUsageArrives()
		w.billedExactly()
	})
}

func TestCompactAcceptsAnEmptyHistory(t *testing.T) {
	run(t, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		assert.Empty(w, *w.finish(w.compact()).Output)
		assert.Empty(w, w.sim.Turns())
		w.finish(w.send("hi"))
	})
}

func TestACompactionThatFailsOrIsCancelledLeavesEverythingIntact(t *testing.T) {
	runTimed(t, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("fact-1"))
		cancelled := w.compact()
		pass(500 * time.Millisecond)
		w.cancel(cancelled)
		w.finish(w.send("poison"))
		intact := w.conversation(sessionID)
		w.fails(w.compact(), "provider")
		assert.Equal(w, intact, w.conversation(sessionID))
		assert.Len(w, intact, 4)

		w.finish(w.send("next"))
		pass(12 * time.Hour)
		if sessions := w.sim.Sessions(); w.hosted() {
			assert.Len(w, sessions[0].Turns, 3, "the provider session is kept too")
			assert.Equal(w, []bool{false, true, true}, []bool{sessions[0].Deleted, sessions[1].Deleted, sessions[2].Deleted})
		}
		w.billedAfterALoss()
	})
}

func TestOurLoopCompactsByItselfWhenTheContextOverflows(t *testing.T) {
	t.Run("between turns", func(t *testing.T) {
		runOnEach(t, loopKinds, summarizer(slowIf("")), agentsim.Quirks{ContextBytes: 9000}, func(w *world) {
			for fact := range 3 {
				w.finish(w.send(padded(fact)))
			}
			assert.Equal(
				w,
				[]string{"user: Facts: [fact-0 fact-0 fact-1 fact-1]", "user: " + padded(2), "assistant: You said: " + padded(2)},
				w.conversation(sessionID),
			)
			w.billedExactly()

			assert.Contains(w, w.fails(w.send(strings.Repeat("y", 10_000)), "context_length").Message, "context")
			w.finish(w.send("small"))
		})
	})
	t.Run("in the middle of a turn", func(t *testing.T) {
		model := func(prompt agentsim.Prompt) agentsim.Step {
			if strings.Contains(prompt.Input, "Facts:") {
				return sayDone
			}
			return agentsim.Step{Reasoning: "More.", Calls: []agentsim.Call{trackCall}}
		}
		runOnEach(t, loopKinds, summarizer(model), agentsim.Quirks{ContextBytes: 5000}, func(w *world) {
			w.tune(func(k *knobs) {
				k.shop = func(out http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(out, padded(7)) }
			})
			w.finish(w.send("track"))
			assert.Equal(
				w,
				[]string{"user: track", "user: Facts: [fact-7 fact-7 fact-7]", "assistant: All done now."},
				w.conversation(sessionID),
			)
			assert.Len(w, w.shopEffects(), 3)
		})
	})
}

func TestAHostedSessionThatOverflowsIsNotUsedAgain(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{ContextBytes: 20_000}, func(w *world) {
		w.fails(w.send(strings.Repeat("y", 30_000)), "context_length")
		w.finish(w.send("small"))
		assert.Len(w, w.sim.Sessions(), 2)
	})
}

func TestASessionMovesThroughEveryProvider(t *testing.T) {
	runOn(t, timedKinds[0], thinker, agentsim.Quirks{}, func(w *world) {
		route := slices.Concat(timedKinds, loopKinds[:2], hostedKinds)
		for i, kind := range route {
			w.kind = kind
			w.deploy()
			input := fmt.Sprint("stop ", i, ".")
			w.finish(w.send(input))
			if i > 0 {
				assert.Contains(w, w.shown(input), fmt.Sprint("stop ", i-1, "."))
				assert.Contains(w, w.shown(input), "it worked")
			}
		}
		pass(time.Minute)
		w.billedExactly()
	})
}

func TestAnAnswerMustMatchItsOutputSchema(t *testing.T) {
	wanted := object{
		"type":       "object",
		"required":   []string{"total"},
		"properties": object{"total": object{"type": "number"}},
	}
	for answer, want := range map[string]string{
		`{"total": 59.90}`: `{"total":59.90}`, "```json\n{\"total\": 1}\n```\n": `{"total":1}`,
		`{"total": "all"}`: "/total", "It is 59.90.": "not JSON",
	} {
		run(
			t,
			agentsim.Script(agentsim.Step{Calls: []agentsim.Call{trackCall}}, agentsim.Step{Say: []string{answer}}),
			agentsim.Quirks{},
			func(w *world) {
				turn := w.settle(w.send("total?", "output_schema", wanted))
				assert.Contains(w, w.sim.Turns()[0].Prompt.Input, `"required":["total"]`)
				assert.Equal(w, answer, *turn.Output)
				if strings.HasPrefix(want, "{") {
					assert.Equal(w, want, string(w.await(turn, session.Completed).OutputJSON))
				} else {
					assert.Contains(w, w.fails(turn, "invalid_output").Message, want)
				}
				assert.Equal(w, "null", string(w.finish(w.send("plain")).OutputJSON))
			},
		)
	}
}

func TestWhatWasSaidBeforeAToolIsNotStructuredOutput(t *testing.T) {
	model := agentsim.Script(
		agentsim.Step{Say: []string{`{"total":0}`}, Calls: []agentsim.Call{trackCall}},
		agentsim.Step{},
	)
	run(t, model, agentsim.Quirks{}, func(w *world) {
		w.fails(w.send("total?", "output_schema", object{"type": "object"}), "invalid_output")
	})
}

func TestAnAttachmentThatWasRefusedIsNotSentAgain(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: 400})
		w.fails(w.send([]object{{"type": "image", "media_type": "image/png", "data": "aGk="}}), "provider")
		w.finish(w.send("next"))
		assert.Contains(w, w.shown("next"), "[image that the model could not take]")
	})
}

func TestOtherFormsOfOverflowAreCompactedToo(t *testing.T) {
	for _, fault := range []agentsim.Fault{{Status: 413}, {Status: 400, Message: "input length and max_tokens exceed " +
		"context limit"}} {
		runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{}, func(w *world) {
			w.finish(w.send("fact-1"))
			fault.Op = agentsim.CallModel
			w.sim.Inject(fault)
			w.finish(w.send("next"))
			assert.Len(w, payloads[event.HistoryCompacted](w), 1)
		})
	}
}

func TestAcceptingATurnCostsTheSameAfterTenThousandEvents(t *testing.T) {
	wipes := slices.Repeat([]agentsim.Call{{Name: "wipe", Arguments: "{}"}}, 5000)
	runOn(t, loopKinds[1], func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "grow" && prompt.Round == 0 {
			return agentsim.Step{Calls: wipes}
		}
		return sayDone
	}, agentsim.Quirks{}, func(w *world) {
		cost := func(atLeast int64) [2]int64 {
			require.GreaterOrEqual(w, get[api.Session](w, "/v1/sessions/s1").LastSeq, atLeast)
			w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 0 } })
			reads := w.store.reads.Load()
			commits := w.store.commits.Load()
			turn := w.send("hi")
			operations := [2]int64{w.store.reads.Load() - reads, w.store.commits.Load() - commits}
			w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
			w.cancel(turn)
			return operations
		}
		w.finish(w.send("one"))
		w.finish(w.send("two"))
		pass(time.Minute)
		early := cost(10)
		w.finish(w.send("grow"))
		assert.Equal(w, [2]int64{4, 1}, early)
		assert.Equal(w, early, cost(10_000))
	})
}
