//go:build !aws

package scenario

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/tool"
)

// This file is about what a hosted provider is told of an agent.

func TestReasoningEffortReachesAHostedSession(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("hi"))
		w.deploy("max_steps: 200", "reasoning_effort: low")
		w.finish(w.send("again"))

		sessions := w.sim.Sessions()
		require.Len(w, sessions, 2, "the setting is fixed when a session is made")
		assert.Contains(w, sessions[0].Setup, `"model":"test-model"`)
		assert.NotRegexp(w, "effort|reasoning", sessions[0].Setup)
		want := map[string]string{
			config.OpenAIAgents:      `"reasoning":{"effort":"low"}`,
			config.AnthropicSessions: `"model":{"effort":"low","id":"test-model"}`,
		}
		assert.Contains(w, sessions[1].Setup, want[w.kind])
	})
}

func TestReasoningEffortIsImportedAndExported(t *testing.T) {
	runOn(t, config.AnthropicSessions, chat, agentsim.Quirks{}, func(w *world) {
		importing := func(name string, reasoning any) api.Import {
			body := object{"agent": object{"model": "test-model", "instructions": "i", "reasoning": reasoning}}
			answer := w.do("POST", "/v1/agents/import", object{"name": name, "provider": "main", "config": body})
			return decode[api.Import](w, http.StatusCreated, answer)
		}
		imported := importing("whole", object{"effort": "high", "summary": nil})
		assert.Empty(w, imported.Warnings)
		assert.Equal(w, "high", imported.Agent.ReasoningEffort)
		exported := get[object](w, "/v1/agents/whole/export")["agent"].(object)
		assert.Equal(w, object{"effort": "high"}, exported["reasoning"])

		imported = importing("summary", object{"effort": "low", "summary": "auto"})
		assert.Equal(w, "low", imported.Agent.ReasoningEffort)
		assert.Contains(w, only(w, imported.Warnings), "reasoning.summary")

		for name, reasoning := range map[string]any{
			"unknown": object{"effort": "some"}, "refused": object{"effort": "minimal"}, "misshapen": "low",
		} {
			imported = importing(name, reasoning)
			assert.Empty(w, imported.Agent.ReasoningEffort, name)
			assert.Contains(w, only(w, imported.Warnings), "left out", name)
		}
	})
}

// unsortedProperties has its keys out of order, and a number that a float would round.
const unsortedProperties = `"properties":{"why":{"type":"string"},` +
	`"answer":{"type":"integer","maximum":9007199254740993}}`

// withUnsortedTool has the next deploy compile in a tool called judge. It returns the edits that give it to the agent.
func (w *world) withUnsortedTool() []string {
	judge := tool.New("judge", "Judge", func(context.Context, tool.Call, struct{}) (string, error) { return "", nil })
	judge.Parameters = json.RawMessage(`{"type":"object",` + unsortedProperties + `}`)
	w.compiled = []tool.Extension{judge}
	return []string{"[refund, track, wipe]", "[judge]", "  wipe: {", "  judge: {go: true}\n  wipe: {"}
}

func TestAHostedSessionGetsASchemaInItsOwnOrder(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{}, func(w *world) {
		w.deploy(w.withUnsortedTool()...)
		w.finish(w.send("hi"))
		assert.Contains(w, only(w, w.sim.Sessions()).Setup, unsortedProperties)
	})
}

func TestAnthropicsWebToolsReachTheWebAndBashDoesNotUnasked(t *testing.T) {
	model := calling(builtin("web_search", "allow"), builtin("web_fetch", "allow"))
	onAnthropic(t, model, agentsim.Quirks{}, func(w *world) {
		w.deploy("kind: KIND,", "kind: KIND, bypass_gate: [builtin_tools, environment],")
		create := func(name string, agent object) response {
			agent["name"] = name
			agent["provider"] = "main"
			agent["model"] = "test-model"
			return w.do("POST", "/v1/agents", agent)
		}
		results := func(name string, agent object) (texts []string) {
			decode[api.Agent](w, http.StatusCreated, create(name, agent))
			w.finish(w.sendTo(name, "go", "agent", name))
			for _, result := range w.lastPrompt().Results {
				texts = append(texts, result.Text)
			}
			return texts
		}
		found := []string{"web_search ran at the provider", "web_fetch ran at the provider"}
		assert.Equal(w, found, results("searcher", object{"builtin_tools": []string{"web_search"}}))
		w.finish(w.sendTo("searcher", "again", "agent", "searcher"))
		w.onOneSession()
		assert.Equal(w, found, results("reader", object{"builtin_tools": []string{"web_fetch", "read"}}))
		assert.Contains(w, results("shell", object{"builtin_tools": []string{"bash"}}), "No results.")

		both := object{"builtin_tools": []string{"bash", "web_search"}}
		problem := w.refused(http.StatusUnprocessableEntity, "invalid_request", create("both", both))
		assert.Contains(w, problem.Detail, "environment: cloud")
		both["environment"] = "cloud"
		assert.Equal(w, found, results("both", both))
	})
}
