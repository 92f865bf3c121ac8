//go:build !aws

package scenario

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is about answers and errors as they come over the wire. The bodies are written out, so that they share no
// code with the simulators.

func chatDelta(delta string) string { return `{"choices":[{"delta":` + delta + `}]}` }
func chatEnd(reason string) string {
	return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}`
}
func chatUsage(usage string) string { return `{"choices":[],"usage":` + usage + `}` }

const (
	done        = "[DONE]"
	someUsage   = `{"prompt_tokens":10,"completion_tokens":5}`
	trackInChat = `{"tool_calls":[{"index":0,"id":"c1","function":{"name":"track","arguments":"{}"}}]}`

	messageStart = `{"type":"message_start","message":{"usage":{"input_tokens":10,"output_tokens":1}}}`
	textStart    = `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`
	messageStop  = `{"type":"message_stop"}`
	trackItem    = `{"type":"response.output_item.done","item":` +
		`{"type":"function_call","call_id":"c1","name":"track","arguments":"{}"}}`
)

func textDelta(text string) string {
	return `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"` + text + `"}}`
}

func messageEnd(reason string) string {
	return `{"type":"message_delta","delta":{"stop_reason":"` + reason + `"},"usage":{"output_tokens":5}}`
}

type wireCase struct {
	kind   string
	answer http.HandlerFunc
}

func onTheWire(t *testing.T, cases map[string]wireCase, test func(*world, http.HandlerFunc)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			runOn(t, c.kind, chat, agentsim.Quirks{}, func(w *world) { test(w, c.answer) })
		})
	}
}

var halfAnswers = func() map[string]wireCase {
	half := []string{chatDelta(`{"content":"Your refund is $1"}`), chatDelta(trackInChat)}
	inChat := func(rest ...string) wireCase {
		return wireCase{config.OpenAIChat, streaming(slices.Concat(half, rest)...)}
	}
	inMessages := func(rest ...string) wireCase {
		start := []string{messageStart, textStart, textDelta("Your refund is $1")}
		return wireCase{config.AnthropicMessages, streaming(slices.Concat(start, rest)...)}
	}
	inResponses := func(last string) wireCase { return wireCase{config.OpenAIResponses, streaming(trackItem, last)} }
	return map[string]wireCase{
		"finish_reason error":    inChat(chatEnd("error"), done),
		"an unknown reason":      inChat(chatEnd("insufficient_system_resource"), chatUsage(someUsage), done),
		"a call that never came": {config.OpenAIChat, streaming(half[0], chatEnd("tool_calls"), done)},
		"a use that never came":  inMessages(messageEnd("tool_use"), messageStop),
		"a cut item": {config.OpenAIResponses, streaming(
			`{"type":"response.output_item.done","item":{"type":"message","status":"incomplete"}}`,
			`{"type":"response.completed"}`,
		)},
		"no reason":              inChat(done),
		"error after stop":       inChat(chatEnd("stop"), `{"error":{"message":"Lost it."}}`),
		"error in a choice":      inChat(`{"choices":[{"delta":{},"finish_reason":"stop","error":{"message":"Lost it."}}]}`),
		"a bare error":           inChat(`{"error":"Lost it."}`),
		"vLLM's error":           inChat(`{"object":"error","message":"Lost it."}`, done),
		"an unknown stop reason": inMessages(messageEnd("pause_turn"), messageStop),
		"no stop reason":         inMessages(messageStop),
		"an unknown error":       inMessages(`{"type":"error","error":{"type":"brand_new"}}`),
		"an unknown cause": inResponses(
			`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"upstream_died"}}}`,
		),
		"completed, but not": inResponses(`{"type":"response.completed","response":{"status":"cancelled"}}`),
		"failed":             inResponses(`{"type":"response.failed","response":{}}`),
	}
}()

func TestAnAnswerThatDoesNotEndCleanlyIsTriedAgainAndNoCallInItRuns(t *testing.T) {
	onTheWire(t, halfAnswers, func(w *world, answer http.HandlerFunc) {
		w.answerFirst(answer)
		assert.Equal(w, 1, w.finish(w.send("hi")).Retries)
		assert.Equal(w, []string{"All done now."}, w.texts())
		assert.Empty(w, w.shopEffects())
	})
}

func TestAnErrorThatIsNotKnownToPassIsTriedOnlyFourTimes(t *testing.T) {
	onTheWire(t, halfAnswers, func(w *world, answer http.HandlerFunc) {
		seen := w.answerFirst(slices.Repeat([]http.HandlerFunc{answer}, 10)...)
		w.fails(w.send("hi"), "provider")
		assert.Equal(w, 4, seen.count())
	})
}

func TestAnErrorThatIsKnownToPassIsTriedUntilItDoes(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"overloaded": streaming(
			`{"type":"error","error":{"type":"service_unavailable_error","code":"server_is_overloaded"}}`,
		),
		"a number as the code": streaming(`{"error":{"code":502,"message":"Bad gateway"}}`),
		"a 200 with an error":  replying(200, `{"error":{"code":503}}`, "Content-Type", "application/json"),
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, wireKinds, chat, agentsim.Quirks{}, func(w *world) {
				w.answerFirst(slices.Repeat([]http.HandlerFunc{answer}, 6)...)
				assert.Equal(w, 6, w.finish(w.send("hi")).Retries)
			})
		})
	}
}

func TestNoPieceOfAnAnswerIsLost(t *testing.T) {
	const want = "Do not send it back. 😀 \\ud83d"
	pieces := []string{"Do not ", `send it back. \ud83d`, `\ude00 \\ud83d`}
	outputText := func(text string) string { return `{"type":"response.output_text.delta","delta":"` + text + `"}` }
	onTheWire(t, map[string]wireCase{
		"chat": {config.OpenAIChat, streaming(
			chatDelta(`{"content":[{"type":"text","text":"`+pieces[0]+`"}]}`),
			chatDelta(`{"content":"`+pieces[1]+`"}`),
			chatDelta(`{"content":{"type":"text","text":"`+pieces[2]+`"}}`),
			chatEnd("stop"), done,
		)},
		"messages": {config.AnthropicMessages, streaming(
			messageStart, textDelta(pieces[0]), textDelta(pieces[1]), textDelta(pieces[2]), messageEnd("end_turn"),
		)},
		"responses": {config.OpenAIResponses, streaming(
			outputText(pieces[0]), outputText(pieces[1]), outputText(pieces[2]), `{"type":"response.completed"}`,
		)},
	}, func(w *world, answer http.HandlerFunc) {
		w.answerFirst(answer)
		assert.Equal(w, want, *w.finish(w.send("hi", "stream", true)).Output)
		streamed := ""
		w.listen("", "", func(frame frame) bool {
			if frame.Delta != nil {
				streamed += frame.Delta.Text
			}
			return frame.Event == nil || !frame.Event.EndsTurn()
		})
		assert.Equal(w, want, streamed)
	})
}

func TestACharacterThatIsSplitInACallsArgumentsReachesTheTool(t *testing.T) {
	piece := func(arguments string) string {
		return chatDelta(`{"tool_calls":[{"index":0,"function":{"name":"track","arguments":"` + arguments + `"}}]}`)
	}
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.answerFirst(streaming(piece(`{\"note\":\"\ud83d`), piece(`\ude00\"}`), chatEnd("tool_calls"), done))
		w.finish(w.send("hi"))
		assert.Equal(w, `{"note":"😀"}`, only(w, w.shopEffects()).body)
	})
}

func TestContentThatIsNotTextIsNotDroppedInSilence(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.answerFirst(streaming(chatDelta(`{"content":[{"type":"image_url"}]}`), chatEnd("stop"), done))
		assert.Contains(w, w.fails(w.send("hi"), "provider").Message, "image_url")
	})
}

func TestUsageIsCheckedAgainstTheServersOwnTotal(t *testing.T) {
	const reasoned = `"completion_tokens_details":{"reasoning_tokens":4000}`
	for name, test := range map[string]struct {
		usage  string
		status usage.Status
		cost   string
	}{
		"reasoning beside": {`1000,"completion_tokens":50,"total_tokens":5050,` + reasoned, "final", "0.0425"},
		"reasoning inside": {`1000,"completion_tokens":4050,"total_tokens":5050,` + reasoned, "final", "0.0425"},
		"unnamed":          {`1000,"completion_tokens":50,"total_tokens":5050`, "final", "0.0425"},
		"no total":         {`1000,"completion_tokens":50,` + reasoned, "final", "0.0425"},
		"cache beside": {
			`1000,"completion_tokens":50,"total_tokens":4050,"prompt_tokens_details":{"cached_tokens":3000}`,
			"final", "0.0055",
		},
		"a total too small": {`1000,"completion_tokens":50,"total_tokens":60`, "unknown", "0.0025"},
		"no output":         {`1000`, "unknown", "0.002"},
		"all zeros":         {`0,"completion_tokens":0,"total_tokens":0`, "unknown", "0"},
		"absurd output":     {`1000,"completion_tokens":9223372036854775807`, "unknown", "0.002"},
		"negative output":   {`1000,"completion_tokens":-50`, "unknown", "0.002"},
		"negative input":    {`-1000,"completion_tokens":50`, "unknown", "0.0005"},
		"at the tier":       {`272000,"completion_tokens":100`, "final", "0.545"},
		"past the tier":     {`400000,"completion_tokens":100`, "final", "1.6015"},
		"past it if cached": {
			`400000,"completion_tokens":0,"prompt_tokens_details":{"cached_tokens":300000}`, "final", "1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
				figures := chatUsage(`{"prompt_tokens":` + test.usage + `}`)
				w.answerFirst(streaming(chatDelta(`{"content":"Hi"}`), chatEnd("stop"), figures, done))
				w.deploy("KIND_URL", w.wireURL(), "{input: 1.25, cache_read: 0.125, output: 10}",
					"{input: 2, cache_read: 1, output: 10, long_context: {over: 272000, input: 4, cache_read: 2, output: 15}}")
				billed := w.finish(w.send("hi")).Usage
				assert.Equal(w, []any{test.status, test.cost}, []any{billed.Status, *billed.CostUSD})
			})
		})
	}
}

func TestAMessageWhoseLastUsageHasNoOutputIsNotBilledAsItsFirstToken(t *testing.T) {
	runOn(t, config.AnthropicMessages, chat, agentsim.Quirks{}, func(w *world) {
		end := `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`
		w.answerFirst(streaming(messageStart, textStart, textDelta("Hi"), end, messageStop))
		assert.Equal(w, usage.Unknown, w.finish(w.send("hi")).Usage.Status)
	})
}

func TestEveryDriverBillsALongCallAtItsTierAndTwoShortOnesNot(t *testing.T) {
	for over, want := range map[int]string{999: "0.0021", 1000: "0.00105"} {
		runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
			price := fmt.Sprintf("{input: 1, output: 1, long_context: {over: %d, input: 2, output: 2}}", over)
			w.deploy("{input: 1.25, cache_read: 0.125, output: 10}", price)
			turn := w.finish(w.send("hi"))
			w.lateUsageArrives()
			assert.Equal(w, want, *w.read(turn).Usage.CostUSD)
		})
	}
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		price := "{input: 1, output: 1, long_context: {over: 1500, input: 2, output: 2}}"
		w.deploy("{input: 1.25, cache_read: 0.125, output: 10}", price)
		turn := w.finish(w.send("hi"))
		w.lateUsageArrives()
		assert.Equal(w, "0.0021", *w.read(turn).Usage.CostUSD)
	})
}

func TestAResponseThatUsedItsWholeLimitIsTakenAsCut(t *testing.T) {
	runOn(t, config.OpenAIResponses, chat, agentsim.Quirks{}, func(w *world) {
		end := `{"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":16}}}`
		w.answerFirst(streaming(`{"type":"response.output_text.delta","delta":"Your refund is $1"}`, end))
		w.deploy("KIND_URL", w.wireURL(), "max_steps: 200", "max_output_tokens: 16")
		assert.Equal(w, "max_tokens", *w.finish(w.send("hi")).StopReason)
	})
}

func TestASilentConnectionIsGivenUpAfterAnIdleTimeoutThatDoubles(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{}, func(w *world) {
		seen := w.answerFirst(thenSilent(nil), thenSilent(streaming(`{"type":"ping"}`)))
		turn := w.send("hi")
		pass(5*time.Minute - time.Second)
		assert.Equal(w, 1, seen.count())
		assert.Equal(w, w.read(turn).StartedAt, w.read(turn).LastHeardAt)

		pass(2 * time.Minute)
		assert.Equal(w, 2, seen.count())
		assert.WithinDuration(w, turn.CreatedAt.Add(5*time.Minute), *w.read(turn).LastHeardAt, 3*time.Second)
		pass(7 * time.Minute)
		assert.Equal(w, 2, seen.count())

		turn = w.finish(turn)
		assert.Equal(w, []any{2, usage.Unknown}, []any{turn.Retries, turn.Usage.Status})
		assert.Nil(w, turn.LastHeardAt)
	})
}

func TestASilentProvidersErrorStaysOnTheTurn(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.answerFirst(thenSilent(nil), thenSilent(nil))
		w.deploy(`"KIND_URL"`, `"`+w.wireURL()+`", idle_timeout: 40s`)
		turn := w.send("hi")
		pass(100 * time.Second)
		assert.Contains(w, w.read(turn).LastError.Message, "sent nothing for 40s")
		w.finish(turn)
	})
}

func TestAnAnswerThatKeepsComingIsNotGivenUp(t *testing.T) {
	runOnEach(t, loopKinds, chat, agentsim.Quirks{DeltaPause: 4 * time.Minute}, func(w *world) {
		w.tune(func(k *knobs) { k.timeLimit = time.Hour })
		turn := w.send("hi")
		pass(9 * time.Minute)
		assert.WithinDuration(w, turn.CreatedAt.Add(8*time.Minute), *w.read(turn).LastHeardAt, time.Second)
		assert.Zero(w, w.finish(turn).Retries)
	})
}

func TestAWholeAnswerIsKeptIfItsStreamNeverCloses(t *testing.T) {
	onTheWire(t, map[string]wireCase{
		"chat":     {config.OpenAIChat, streaming(chatDelta(`{"content":"Hi"}`), chatEnd("stop"), chatUsage(someUsage))},
		"messages": {config.AnthropicMessages, streaming(messageStart, textStart, textDelta("Hi"), messageEnd("end_turn"))},
	}, func(w *world, answer http.HandlerFunc) {
		w.answerFirst(thenSilent(answer))
		turn := w.send("hi")
		pass(11 * time.Second)
		turn = w.read(turn)
		assert.Equal(w, []any{session.Completed, "Hi", usage.Final}, []any{turn.Status, *turn.Output, turn.Usage.Status})
	})
}

func TestAModelIsToldOfACallThatItsServerThrewAway(t *testing.T) {
	const failed = `{"error":{"code":"tool_use_failed","type":"invalid_request_error","message":"order_id is missing"}}`
	onTheWire(t, map[string]wireCase{
		"in a stream": {config.OpenAIChat, streaming(failed)},
		"as a 400":    {config.OpenAIChat, replying(400, failed)},
	}, func(w *world, answer http.HandlerFunc) {
		seen := w.answerFirst(answer, w.sim.ServeHTTP, answer, answer, answer, answer, answer)
		assert.Equal(w, usage.Unknown, w.finish(w.send("hi")).Usage.Status)
		assert.Contains(w, w.lastPrompt().Input, "order_id is missing")
		assert.Len(w, payloads[event.AnswerRejected](w), 1)

		assert.Contains(w, w.fails(w.send("again"), "provider").Message, "order_id is missing")
		assert.Equal(w, 6, seen.count())
	})
}

func TestARefusalThatWaitingCannotCureIsNotRetried(t *testing.T) {
	for name, test := range map[string]struct {
		answer        http.HandlerFunc
		code, message string
	}{
		"a spend limit": {
			replying(429, `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`),
			"quota", "billing",
		},
		"not a stream": {
			replying(200, `{"choices":[{"message":{"content":"Hi"}}]}`, "Content-Type", "application/json"),
			"provider", "application/json, and not with the stream",
		},
		"a login page": {replying(200, "<html>Sign in</html>", "Content-Type", "text/html"), "provider", "text/html"},
		"a request id": {
			replying(400, `{"error":{"message":"No."}}`, "X-Request-Id", "req_1"), "provider", "No. (request req_1)",
		},
		"a reason from upstream": {
			replying(400, `{"error":{"message":"Provider returned error","metadata":{"raw":"{\"error\":\"Bad block.\"}"}}}`),
			"provider", "Provider returned error: Bad block.",
		},
		"a string":   {replying(400, `{"code":"invalid","error":"Too warm."}`), "provider", "Too warm."},
		"a detail":   {replying(422, `{"detail":[{"loc":["body","t"],"msg":"Too warm"}]}`), "provider", "warm at [body t]"},
		"plain text": {replying(400, "Too\nwarm."), "provider", "Too warm."},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, wireKinds, chat, agentsim.Quirks{}, func(w *world) {
				seen := w.answerFirst(test.answer)
				assert.Contains(w, w.fails(w.send("hi"), test.code).Message, test.message)
				assert.Equal(w, 1, seen.count())
			})
		})
	}
}

func TestAVendorsMessageKeepsNoPartOfASecret(t *testing.T) {
	const key, header = "Zx81QmPq77LtRw55KdVb", "Hh42Tt19Yy63Uu08"
	echo := `{"error":{"message":"Odd: Zx81Qm****KdVb, Pq77LtRw55, ending in Uu08, ` + strings.ToUpper(header) +
		`, xxxxKdVb, ` + base64.StdEncoding.EncodeToString([]byte(key)) + `, gsk_other123."}}`
	for status, want := range map[int]string{400: "Odd: [redacted]", 401: "HTTP 401;", 403: "HTTP 403;"} {
		runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
			w.setEnv("PROVIDER_KEY", key)
			w.setEnv("TEAM", header)
			w.answerFirst(replying(status, echo), replying(status, echo))
			w.deploy(`"KIND_URL"`, `"`+w.wireURL()+`", headers: {X-Team: "env:TEAM"}`)
			assert.Contains(w, w.await(w.send("hi"), session.Failed).Error.Message, want)
			for _, part := range []string{"Zx81", "KdVb", "77Lt", "Uu08", "HH42", "Wng4", "other123"} {
				w.neverSaw(part)
			}
		})
	}
}

func TestTheOutputLimitHoldsUnderEitherName(t *testing.T) {
	for host, want := range map[string]string{"azure": `"max_completion_tokens":7`, "mistral": `"max_tokens":7`} {
		runOn(t, config.OpenAIChat, chat, agentsim.Quirks{ChatHost: host}, func(w *world) {
			w.deploy("max_steps: 200", "max_output_tokens: 7")
			w.finish(w.send("one"))
			before := w.sim.Requests(agentsim.CallModel)
			w.finish(w.send("two"))
			assert.Contains(w, w.lastPrompt().Request, want)
			assert.Equal(w, before+1, w.sim.Requests(agentsim.CallModel), "the name is remembered")
			w.billedExactly()
		})
	}
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.answerFirst(replying(400, "Nein."))
		w.deploy("KIND_URL", w.wireURL(), "max_steps: 200", "max_output_tokens: 7")
		w.finish(w.send("in unknown words"))
		assert.Contains(w, w.lastPrompt().Request, `"max_completion_tokens":7`)
	})
}

func TestAServerThatRefusesStreamOptionsWithoutNamingThemFailsOnlyOneTurn(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		seen := w.answerFirst(replying(400, "Unknown field."), replying(400, "Unknown field."))
		w.fails(w.send("one"), "provider")
		w.finish(w.send("two"))
		w.finish(w.send("three"))
		assert.Equal(w, 4, seen.count())
		assert.NotContains(w, w.lastPrompt().Request, "stream_options")
	})
}

func TestConstrainedDecodingIsDroppedIfTheServerChokesOnIt(t *testing.T) {
	runOnOne(t, sayTotal, func(w *world) {
		choke := replying(501, "")
		w.answerFirst(choke, choke, choke, w.sim.ServeHTTP, choke)
		w.finish(w.send("total?", "output_schema", closedSchema))
		assert.Equal(w, []event.Omittable{event.OmitOutputSchema}, w.omitted())
	})
}
