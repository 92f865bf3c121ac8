package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
)

// This file is about what an agent and a provider may set, and about structured output and long conversations.

func (w *world) lastRequest() (request object) {
	decoder := json.NewDecoder(strings.NewReader(w.lastPrompt().Request))
	decoder.UseNumber()
	require.NoError(w, decoder.Decode(&request))
	return request
}

// sent checks some fields of the last model request, which are given as JSON.
func (w *world) sent(fields string) {
	w.Helper()
	var want map[string]json.RawMessage
	require.NoError(w, json.Unmarshal([]byte(fields), &want))
	request := w.lastRequest()
	for name, value := range want {
		got, err := json.Marshal(request[name])
		require.NoError(w, err)
		assert.Equal(w, string(value), string(got), name)
	}
}

func TestSettingsReachEachModelAPIInItsOwnWords(t *testing.T) {
	for kind, test := range map[string]struct{ params, want string }{
		config.OpenAIChat: {
			"{seed: 9007199254740993, temperature: null}",
			`{"temperature":null, "reasoning_effort":"low", "seed":9007199254740993}`,
		},
		config.OpenAIResponses: {
			"{reasoning: {summary: auto}, prompt_cache_key: null}",
			`{"temperature":0, "reasoning":{"effort":"low","summary":"auto"}, "prompt_cache_key":null}`,
		},
		config.AnthropicMessages: {"{top_k: 5}", `{"temperature":0, "output_config":{"effort":"low"}, "top_k":5}`},
	} {
		runOn(t, kind, chat, agentsim.Quirks{}, func(w *world) {
			w.deploy("max_steps: 200", "temperature: 0\n    reasoning_effort: low\n    params: "+test.params)
			w.finish(w.send("hi"))
			w.sent(test.want)
		})
	}
}

func TestAForcedChoiceOfToolHoldsOnlyUntilTheFirstCall(t *testing.T) {
	obedient := func(prompt agentsim.Prompt) agentsim.Step {
		if strings.Contains(strings.ToLower(strings.ReplaceAll(prompt.Request, "_", "")), "toolchoice") {
			return agentsim.Step{Calls: []agentsim.Call{trackCall}}
		}
		return sayDone
	}
	for _, choice := range []string{"required", "track"} {
		runOnEach(t, loopKinds, summarizer(obedient), agentsim.Quirks{}, func(w *world) {
			w.deploy("max_steps: 200", "max_steps: 3\n    tool_choice: "+choice)
			w.finish(w.send("one"))
			w.finish(w.compact())
			w.finish(w.send("two"))
			assert.Len(w, w.shopEffects(), 2)
		})
	}
}

func TestEachChoiceOfToolIsSpeltAsItsAPIWantsIt(t *testing.T) {
	for kind, spellings := range map[string][4]string{
		config.OpenAIChat:        {`null`, `"none"`, `"required"`, `{"function":{"name":"track"},"type":"function"}`},
		config.OpenAIResponses:   {`null`, `"none"`, `"required"`, `{"name":"track","type":"function"}`},
		config.AnthropicMessages: {`null`, `{"type":"none"}`, `{"type":"any"}`, `{"name":"track","type":"tool"}`},
	} {
		runOn(t, kind, chat, agentsim.Quirks{}, func(w *world) {
			for i, choice := range []string{"auto", "none", "required", "track"} {
				w.deploy("max_steps: 200", "tool_choice: "+choice)
				w.finish(w.send(choice))
				w.sent(`{"tool_choice":` + spellings[i] + `}`)
			}
		})
	}
}

func TestAProvidersHeadersAndQueryGoWithEveryRequest(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		seen := w.answerFirst()
		w.setEnv("ADDRESS", " "+w.wireURL()+"/?api-version=7&b=%2F\n")
		w.setEnv("TEAM", "canary-team")
		w.deploy(`"KIND_URL"`, `"env:ADDRESS", headers: {x-team: "env:TEAM", X-Shop: north}`)
		w.finish(w.send("hi"))
		w.lateUsageArrives()
		require.GreaterOrEqual(w, seen.count(), 2)
		for _, request := range seen.requests {
			assert.True(w, strings.HasPrefix(request.URL.RawQuery, "api-version=7&b=%2F"), request.URL)
			assert.Equal(
				w,
				[]string{"canary-team", "north"},
				[]string{request.Header.Get("X-Team"), request.Header.Get("X-Shop")},
			)
		}
		w.neverSaw("canary-team")

		w.setEnv("ADDRESS", "canary-address")
		assert.Contains(w, w.fails(w.send("hi"), "config").Message, "env:ADDRESS: this is not a URL")
		w.neverSaw("canary-address")
	})
}

func TestAnAgentMadeThroughTheAPIHasSettingsButOnlyTheParamsThatAreAllowed(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		w.deploy("kind: KIND,", "kind: KIND, allow_params: [seed, model],")
		create := func(keys string) response {
			body := `{"name": "own", "provider": "main", "model": "test-model", ` + keys + `}`
			return w.do("POST", "/v1/agents", json.RawMessage(body))
		}
		for keys, message := range map[string]string{
			`"params": {"top_p": 1}`:                                       "allow_params",
			`"params": {"model": "big"}`:                                   "cannot set or remove the model",
			`"fallback": [{"provider": "main", "model": "m", "bogus": 1}]`: "bogus",
			`"temperature": 3`:                                             "from 0 to 2",
			`"fallback": [{"provider": "main", "model": "m", "params": {"top_p": 1}}]`: "allow_params",
		} {
			refused := create(keys)
			assert.Equal(w, http.StatusUnprocessableEntity, refused.StatusCode)
			assert.Contains(w, string(refused.body), message)
		}
		made := create(`"temperature": 0, "output_retries": 0, "params": {"seed": 9007199254740993}, ` +
			`"fallback": [{"provider": "main", "model": "m", "temperature": 0.5}]`)
		require.Equal(w, http.StatusCreated, made.StatusCode, string(made.body))
		assert.Contains(w, string(made.body), `"output_retries":0`)
		w.finish(w.send("hi", "agent", "own"))
		w.sent(`{"temperature":0, "seed":9007199254740993}`)
	})
}

var closedSchema = json.RawMessage(
	`{"type":"object","properties":{"total":{"type":"number"}},"required":["total"],"additionalProperties":false}`,
)

func isConstrained(prompt agentsim.Prompt) bool {
	return strings.Contains(prompt.Request, `"json_schema"`)
}

var sayTotal = agentsim.Script(agentsim.Step{Say: []string{`{"total":1}`}})

func TestAnOutputSchemaConstrainsDecodingWhereItCan(t *testing.T) {
	runOnEach(t, loopKinds, sayTotal, agentsim.Quirks{}, func(w *world) {
		w.deploy("tools: [refund, track, wipe]", "tools: []")
		w.finish(w.send("total?", "output_schema", closedSchema))
		assert.True(w, isConstrained(w.lastPrompt()))
		assert.NotContains(w, w.lastPrompt().Request, `"strict":false`)
		w.finish(w.send("plain"))
		assert.False(w, isConstrained(w.lastPrompt()))
		assert.Equal(w, 2, w.sim.Requests(agentsim.CallModel))
	})
}

func TestASchemaOrAServerThatCannotBeConstrainedFallsBackOnThePrompt(t *testing.T) {
	model := agentsim.Script(agentsim.Step{Calls: []agentsim.Call{trackCall}}, agentsim.Step{Say: []string{"[1]"}})
	for _, quirks := range []agentsim.Quirks{{}, {NoFormat: true}} {
		runOnEach(t, loopKinds, model, quirks, func(w *world) {
			turn := w.finish(w.send("list?", "output_schema", object{"type": "array"}))
			assert.Equal(w, "[1]", string(turn.OutputJSON))
			assert.LessOrEqual(w, w.sim.Requests(agentsim.CallModel), 3, "it is refused at most once in a turn")
			assert.Contains(w, w.lastPrompt().Input, `{"type":"array"}`)
			w.billedExactly()
		})
	}
}

func TestACompatibleChatServerIsConstrainedOnlyWhereThatCannotStopACall(t *testing.T) {
	// Like llama.cpp, this model can call no tool while it is constrained.
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if isConstrained(prompt) {
			return sayTotal(prompt)
		}
		return calling(trackCall)(prompt)
	}
	runOn(t, config.OpenAIChat, model, agentsim.Quirks{}, func(w *world) {
		assert.Equal(w, `{"total":1}`, string(w.finish(w.send("total?", "output_schema", closedSchema)).OutputJSON))
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAnAnswerThatDoesNotMatchGoesBackWithTheReason(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		told := fmt.Sprint(prompt.Earlier, prompt.Input)
		switch {
		case strings.Contains(told, "at '/total': got string, want number"):
			return sayTotal(prompt)
		case prompt.Round == 0:
			return agentsim.Step{Calls: []agentsim.Call{trackCall}}
		default:
			return agentsim.Step{Say: []string{`{"total":"all"}`}}
		}
	}
	run(t, model, agentsim.Quirks{}, func(w *world) {
		turn := w.finish(w.send("total?", "output_schema", closedSchema))
		assert.Equal(w, `{"total":1}`, string(turn.OutputJSON))
		assert.Len(w, payloads[event.AnswerRejected](w), 1)
		assert.Len(w, w.shopEffects(), 1)
		w.lateUsageArrives()
		w.billedExactly()
	})
}

func TestOutputRetriesBoundsHowOftenAnAnswerGoesBack(t *testing.T) {
	for keys, want := range map[string]int{"max_steps: 200": 2, "output_retries: 0": 0, "output_retries: 3": 3} {
		runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
			w.deploy("max_steps: 200", keys)
			w.fails(w.send("total?", "output_schema", closedSchema), "invalid_output")
			assert.Len(w, payloads[event.AnswerRejected](w), want)
			assert.Len(w, w.sim.Turns(), want+1)
			w.lateUsageArrives()
			w.billedExactly()
		})
	}
}

func TestContextTokensCompactsBeforeAServerCutsThePromptInSilence(t *testing.T) {
	var longest atomic.Int64
	model := func(prompt agentsim.Prompt) agentsim.Step {
		longest.Store(max(longest.Load(), int64(len(fmt.Sprint(prompt.Earlier, prompt.Input)))))
		return summarizer(chat)(prompt)
	}
	// The simulator reports 1,000 tokens for any prompt, as a server that truncates does.
	runOnEach(t, loopKinds, model, agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "context_tokens: 2000")
		for fact := range 8 {
			w.finish(w.send(padded(fact)))
		}
		assert.Less(w, longest.Load(), int64(8000))
		assert.Len(w, facts.FindAllString(w.lastSent(), -1), 8)
		assert.Len(w, payloads[event.HistoryCompacted](w), 2)

		assert.Contains(w, w.fails(w.send(strings.Repeat("y", 9000)), "context_length").Message, "context_tokens is 2000")
		assert.Len(w, payloads[event.HistoryCompacted](w), 2, "no compaction could have helped")
		w.finish(w.send("small"))
		assert.Less(w, longest.Load(), int64(8000))
		w.billedExactly()
	})
}

func TestContextTokensGoesByTheServersCountIfThatIsHigher(t *testing.T) {
	runOnEach(t, loopKinds, summarizer(chat), agentsim.Quirks{}, func(w *world) {
		w.deploy("max_steps: 200", "context_tokens: 1040")
		w.finish(w.send("fact-1"))
		w.finish(w.send("next"))
		assert.Equal(w, "Facts: [fact-1]", only(w, payloads[event.HistoryCompacted](w)).Summary)
	})
}
