//go:build !aws

package scenario

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/tool"
)

// overhearProvider returns a function that gives the bodies of all requests to the provider so far.
func (w *world) overhearProvider() func() string {
	var bodies strings.Builder
	w.serve("provider.invalid", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.locked(func() { bodies.Write(body) })
		r.Body = io.NopCloser(bytes.NewReader(body))
		w.sim.ServeHTTP(out, r)
	}))
	return func() (all string) {
		w.locked(func() { all = bodies.String() })
		return all
	}
}

// runWithFrontTool runs an AG-UI turn whose front end brings a tool named pick.
func (w *world) runWithFrontTool(parameters string) {
	w.Helper()
	answer := w.do("POST", "/v1/agents/support/ag-ui", `{"threadId": "s1", "runId": "r1",
		"tools": [{"name": "pick", "parameters": `+parameters+`}],
		"messages": [{"id": "m1", "role": "user", "content": "hi"}]}`)
	require.Contains(w, string(answer.body), "RUN_FINISHED")
}

const refundProperties = "{order_id: {type: string}, amount: {type: number}}"

func TestEveryKindOfToolKeepsTheOrderOfItsProperties(t *testing.T) {
	type reasoned struct {
		Why    string `json:"why_go"`
		Answer string `json:"answer"`
	}
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		sent := w.overhearProvider()
		w.compiled = append(w.compiled, tool.New("compiled", "", func(context.Context, tool.Call, reasoned) (string, error) {
			return "", nil
		}))
		w.serveScript(script{tools: `{"name": "ask", "inputSchema":
			{"type": "object", "properties": {"why_mcp": {"type": "string"}, "answer": {"type": "string"}}}}`})
		w.deploy(
			refundProperties, "{why_config: {type: string}, answer: {type: string}}",
			"agents:", "  compiled: {go: true}\nagents:",
			"[refund, track, wipe]", "[refund, compiled, docs]",
			"prices:", "mcp_servers: {docs: {url: http://docs.invalid}}\nprices:",
		)
		w.runWithFrontTool(`{"properties": {"why_front": {"type": "string"}, "answer": {"type": "string"}}}`)
		for _, kind := range []string{"config", "go", "mcp", "front"} {
			assert.Contains(w, sent(), `"properties":{"why_`+kind+`":{"type":"string"},"answer":`)
		}
	})
}

func TestAnOutputSchemaKeepsItsOrderButARepeatNeedNot(t *testing.T) {
	const (
		written = `{"type": "array", "properties": {"why": {}, "answer": {}}, "type": "object"}`
		kept    = `{"type":"object","properties":{"why":{},"answer":{}}}`
		sorted  = `{"properties":{"answer":{},"why":{}},"type":"object"}`
	)
	senders := map[string]func(w *world, schema string){
		"http": func(w *world, schema string) {
			body := `{"agent": "support", "input": "hi", "output_schema": ` + schema + "}"
			assert.Less(w, w.do("POST", turnsPath, body, "Idempotency-Key", "k").StatusCode, 300)
		},
		"producer": func(w *world, schema string) {
			assert.Nil(w, w.submit("k", `{"session_id": "s1", "agent": "support", "input": "hi", "output_schema": `+schema+"}"))
		},
		"client": func(w *world, schema string) {
			request := client.TurnRequest{Agent: "support", Input: client.Text("hi"), IdempotencyKey: "k"}
			request.OutputSchema = json.RawMessage(schema)
			_, err := w.client().Send(w.ctx, sessionID, request)
			assert.NoError(w, err)
		},
	}
	for name, send := range senders {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, alwaysSaying("{}"), func(w *world) {
				sent := w.overhearProvider()
				send(w, written)
				send(w, sorted)
				w.finish(only(w, get[api.List[api.Turn]](w, turnsPath).Data))
				assert.Equal(w, kept, string(only(w, payloads[event.TurnAccepted](w)).OutputSchema))
				assert.Contains(w, strings.ReplaceAll(sent(), `\"`, `"`), `{"why":{},"answer":{}}`)
			})
		})
	}
}

func alwaysSaying(answer string) agentsim.Model {
	return func(agentsim.Prompt) agentsim.Step { return agentsim.Step{Say: []string{answer}} }
}

const notNone = `{"type": "object", "properties": {"q": {"type": "string", "pattern": "^(?!none$).+$"}},
	"patternProperties": {"^(?!q$)": {"type": "integer"}}}`

func TestALookaheadIsCheckedInEveryKindOfTool(t *testing.T) {
	for name, start := range map[string]func(*world){
		"track": func(w *world) {
			w.deploy("timeout: 5m", "parameters: "+strings.Join(strings.Fields(notNone), " "))
			w.finish(w.send("go"))
		},
		"docs__ask": func(w *world) {
			w.serveScript(script{tools: `{"name": "ask", "inputSchema": ` + notNone + "}", result: `{"content": []}`})
			w.withDocs("")
			w.finish(w.send("go"))
		},
		"pick": func(w *world) { w.runWithFrontTool(notNone) },
	} {
		var calls []agentsim.Call
		for _, arguments := range []string{`{"q":"none"}`, `{"other":"x"}`, `{"q":"nonesuch","other":1}`} {
			calls = append(calls, agentsim.Call{Name: name, Arguments: arguments})
		}
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(calls...), func(w *world) {
				start(w)
				// A front end's call has no outcome until the front end runs it.
				assert.Regexp(w, "^error error (ok|asks)$", strings.Join(w.verdicts(), " "))
			})
		})
	}
}

func TestALookaheadIsCheckedInAnOutputSchema(t *testing.T) {
	runOnOne(t, alwaysSaying(`"none"`), func(w *world) {
		w.finish(w.send("hi", "output_schema", object{"pattern": "^(?!some$).+$"}))
		failure := w.fails(w.send("hi", "output_schema", object{"pattern": "^(?!none$).+$"}), event.CodeInvalidOutput)
		assert.Contains(w, failure.Message, "does not match pattern")
	})
}

func TestAPatternThatTakesTooLongStopsTheCall(t *testing.T) {
	call := agentsim.Call{Name: "track", Arguments: fmt.Sprintf(`{"q":"%s!"}`, strings.Repeat("a", 60))}
	runOnOne(t, calling(call), func(w *world) {
		w.deploy("timeout: 5m", `parameters: {type: object, properties: {q: {not: {pattern: "^(?=a)(a|aa)+$"}}}}`)
		w.finish(w.send("go"))
		assert.Empty(w, w.shopEffects())
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, "takes too long")
	})
}

func TestAnOutputSchemaThatCostsTooMuchIsRefused(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		levels := object{"0": true}
		for i := range 30 {
			inner := object{"$ref": fmt.Sprint("#/$defs/", i)}
			levels[fmt.Sprint(i+1)] = object{"allOf": []object{inner, inner}}
		}
		request := object{"agent": "support", "input": "hi", "output_schema": object{"$ref": "#/$defs/30", "$defs": levels}}
		answer := w.do("POST", sessionPath(sessionID, "turns"), request)
		problem := w.refused(http.StatusUnprocessableEntity, "invalid_request", answer)
		assert.Contains(w, problem.Detail, "use fewer levels of allOf")
	})
}

func TestARuleThatCostsTooMuchToCheckDeniesTheCall(t *testing.T) {
	const inner = `{additionalProperties: {$ref: "#"}}`
	call := trackOf(strings.Repeat(`{"a":`, 30) + "1" + strings.Repeat("}", 30))
	runOnOne(t, calling(call), func(w *world) {
		w.deploy("timeout: 5m", "approval: {rules: [{when: {allOf: ["+inner+", "+inner+"]}, then: allow}]}")
		w.finish(w.send("go"))
		assert.Equal(w, []event.Outcome{event.OutcomeDenied}, w.outcomes())
	})
}

func TestTheGateChecksTheSchemaThatWasWrittenAndNotTheOneThatIsOffered(t *testing.T) {
	calls := []agentsim.Call{{Name: "docs__find", Arguments: `{}`}, {Name: "docs__find", Arguments: `{"id":1}`}}
	runTimed(t, calling(calls...), agentsim.Quirks{}, func(w *world) {
		w.serveScript(script{result: `{"content": []}`, tools: `{"name": "find", "inputSchema": {"type": "object", "anyOf": [
			{"properties": {"id": {"type": "integer"}}, "required": ["id"]},
			{"properties": {"tags": {"type": "array"}}, "required": ["tags"]}]}}`})
		w.withDocs("")
		w.finish(w.send("go"))
		assert.Equal(w, []string{"error", "ok"}, w.verdicts())
	})
}

func TestEveryDriverOffersAToolWithoutItsBoundArguments(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		heard := w.overhearProvider()
		w.deploy(refundParameters, withCustomer, "approval: ask", "bind: {customer: user}")
		w.finish(w.send("hi", "user", "ann"))
		require.Contains(w, heard(), "order_id")
		assert.NotContains(w, heard(), "customer")
	})
}
