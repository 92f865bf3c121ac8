//go:build !aws

package scenario

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file is about a model that does not stop.

const answerLimit = 8 << 20

// longWord is streamed as one piece.
var longWord = strings.Repeat("a", 64<<10-1) + " "

func wordsOf(bytes int) string { return strings.Repeat(longWord, bytes/len(longWord)) }

// runsOver sends a turn, which must fail at the limit on an answer.
func (w *world) runsOver() api.Turn {
	w.Helper()
	turn := w.send("Go on")
	message := w.fails(turn, event.CodeProvider).Message
	assert.Contains(w, message, "over the limit of 8 MiB")
	assert.Contains(w, message, "max_output_tokens")
	return w.read(turn)
}

func goingOnWith(step agentsim.Step) agentsim.Model {
	return func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "Go on" && prompt.Round == 0 {
			return step
		}
		return sayDone
	}
}

func TestAnAnswerOverTheLimitFailsOnlyItsTurn(t *testing.T) {
	tooMuch := wordsOf(answerLimit + 1<<20)
	// The ACP agent of these tests passes on only text.
	allButACP := slices.Concat(timedKinds, []string{peers.Copilot})
	for name, test := range map[string]struct {
		kinds []string
		step  agentsim.Step
	}{
		"text":      {allKinds, agentsim.Step{Say: []string{tooMuch}}},
		"one event": {hostedKinds, agentsim.Step{Say: []string{strings.Repeat("a", 2*answerLimit+1<<20)}}},
		"arguments": {allButACP, agentsim.Step{Calls: []agentsim.Call{trackOf(`{"q":"` + tooMuch + `"}`)}}},
		"reasoning": {[]string{config.OpenAIAgents, peers.Copilot}, agentsim.Step{Reasoning: tooMuch}},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, test.kinds, goingOnWith(test.step), agentsim.Quirks{}, func(w *world) {
				turn := w.runsOver()
				if !w.hosted() {
					assert.Equal(w, usage.Unknown, turn.Usage.Status)
				}
				assert.Len(w, w.sim.Turns(), 1, "the answer was asked for again")
				assert.Empty(w, w.shopEffects())
				assert.Equal(w, "All done now.", *w.finish(w.send("Hello")).Output)
			})
		})
	}
}

func TestAHostedModelThatRunsOverIsStopped(t *testing.T) {
	model := goingOnWith(agentsim.Step{Say: []string{wordsOf(4 * answerLimit)}})
	runOnEach(t, hostedKinds, model, agentsim.Quirks{DeltaPause: time.Second}, func(w *world) {
		w.runsOver()
		w.lateUsageArrives()
		assert.Equal(w, "cancelled", only(w, w.sim.Turns()).Status)
		w.billedExactly()
	})
}

// An answer comes twice from some providers, and must be counted once.
func TestAnAnswerUnderTheLimitIsWhole(t *testing.T) {
	answer := wordsOf(answerLimit * 5 / 8)
	run(t, goingOnWith(agentsim.Step{Say: []string{answer}}), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("Go on"))
		written := 0
		for _, message := range payloads[event.Message](w) {
			if message.Role == event.AssistantRole {
				written += len(message.Text)
			}
		}
		assert.Equal(w, len(answer), written)
	})
}

// endless is a stream that begins with start, and then repeats a piece. Each # in that becomes the piece's number.
type endless struct {
	kind         string
	start, piece string
}

func (e endless) frame(text string) string {
	if e.kind != config.BedrockConverse {
		return text
	}
	name, payload, _ := strings.Cut(text, " ")
	return agentsim.ConverseFrame("event", name, payload)
}

// answer counts what it sends, and gives up at a size that a bounded reader never gets to.
func (e endless) answer(sent *atomic.Int64, giveUpAt int64) http.HandlerFunc {
	return func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "text/event-stream")
		if e.kind == config.BedrockConverse {
			out.Header().Set("Content-Type", agentsim.ConverseStreamType)
		}
		_, err := io.WriteString(out, e.start)
		for number := 0; err == nil && sent.Load() < giveUpAt; number++ {
			piece := e.frame(strings.ReplaceAll(e.piece, "#", strconv.Itoa(number)))
			sent.Add(int64(len(piece)))
			_, err = io.WriteString(out, piece)
		}
	}
}

func endlessStreams() map[string]endless {
	data := func(json string) string { return "data: " + json + "\n\n" }
	inChat := func(delta string) endless { return endless{config.OpenAIChat, "", data(chatDelta(delta))} }
	inResponses := func(fields string) endless {
		return endless{config.OpenAIResponses, "", data(`{"type":"response.` + fields + "}")}
	}
	inMessages := func(json string) endless {
		return endless{config.AnthropicMessages, data(messageStart) + data(textStart), data(json)}
	}
	inBlock := func(delta string) endless {
		return inMessages(`{"type":"content_block_delta","index":0,"delta":` + delta + "}")
	}
	inConverse := func(index, delta string) endless {
		payload := `{"contentBlockIndex":` + index + `,"delta":` + delta + "}"
		return endless{config.BedrockConverse, "", "contentBlockDelta " + payload}
	}
	inCall := func(fields string) endless { return inChat(`{"tool_calls":[{` + fields + "}]}") }
	word := strconv.Quote(longWord)
	streams := map[string]endless{
		"chat reasoning":      inChat(`{"reasoning_content":` + word + "}"),
		"chat arguments":      inCall(`"index":0,"function":{"name":"track","arguments":"[` + longWord + `"}`),
		"chat calls":          inCall(`"index":#,"id":"c#","function":{"name":"track","arguments":"{}"}`),
		"chat fields":         inChat(`{"a#":1,"b#":"b","c#":[1]}`),
		"chat list items":     inChat(`{"reasoning_details":[{"index":#}]}`),
		"chat loose items":    inChat(`{"reasoning_details":[{"text":` + word + "}]}"),
		"responses reasoning": inResponses(`reasoning_text.delta","delta":` + word),
		"responses arguments": inResponses(`function_call_arguments.delta","delta":` + word),
		"responses messages":  inResponses(`output_text.delta","output_index":#,"delta":"a"`),
		"responses items":     inResponses(`output_item.done","item":{}`),
		"messages reasoning":  inBlock(`{"thinking":` + word + "}"),
		"messages signature":  inBlock(`{"signature":` + word + "}"),
		"messages blocks":     inMessages(`{"type":"content_block_start","index":#,"content_block":{}}`),
		"converse reasoning":  inConverse("0", `{"reasoningContent":{"text":`+word+"}}"),
		"converse blocks":     inConverse("#", "{}"),
		"converse frame":      inConverse("0", `{"text":"`+wordsOf(2*answerLimit)+`"}`),
	}
	for _, kind := range wireKinds {
		streams[kind+" line"] = endless{kind, `data: {"a":"`, longWord}
		streams[kind+" event"] = endless{kind, "", "data: " + longWord + "\n"}
	}
	return streams
}

func TestAStreamWithoutEndIsCutOff(t *testing.T) {
	const tooFar = 5 * answerLimit
	for name, stream := range endlessStreams() {
		t.Run(name, func(t *testing.T) {
			runOn(t, stream.kind, chat, agentsim.Quirks{}, func(w *world) {
				var sent atomic.Int64
				provider := w.answerFirst(stream.answer(&sent, tooFar))

				turn := w.runsOver()

				assert.Less(w, sent.Load(), int64(tooFar))
				assert.Equal(w, 1, provider.count())
				assert.Equal(w, usage.Unknown, turn.Usage.Status)
				assert.Nil(w, turn.Usage.Output)
				w.finish(w.send("Hello"))
			})
		})
	}
}

func TestTwoThousandCallsAreWithinTheLimit(t *testing.T) {
	calls := make([]agentsim.Call, 2000)
	for i := range calls {
		calls[i] = agentsim.Call{Name: "wipe", Arguments: fmt.Sprintf(`{"number":%d}`, i)}
	}
	runOnEach(t, loopKinds, calling(calls...), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("Go on"))
		var requested []agentsim.Call
		for _, call := range payloads[event.ToolRequested](w) {
			requested = append(requested, agentsim.Call{Name: call.Name, Arguments: string(call.Arguments)})
		}
		assert.Equal(w, calls, requested)
	})
}
