package scenario

import (
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func salesAgent(changes object) object {
	agent := object{
		"name":         "sales",
		"provider":     "main",
		"model":        "test-model",
		"instructions": "First: \"words\"\n\t# 🌍",
		"tools":        []string{"refund"},
	}
	maps.Copy(agent, changes)
	return agent
}

func TestAnAgentsUpdateAppliesFromTheNextTurn(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		created := decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", salesAgent(nil)))
		assert.Equal(w, created, get[api.Agent](w, "/v1/agents/sales"))
		turn := w.await(w.send("one", "agent", "sales"), session.Waiting)

		edited := created
		edited.Instructions = "Second."
		assert.EqualValues(w, 2, decode[api.Agent](w, http.StatusOK, w.do("PUT", "/v1/agents/sales", edited)).Revision)
		w.refused(http.StatusConflict, "revision_conflict", w.do("PUT", "/v1/agents/sales", edited))
		w.finish(turn)
		assert.Equal(w, created.Instructions, w.lastPrompt().Instructions)
		turn = w.await(w.send("two", "agent", "sales"), session.Waiting)
		assert.Equal(w, "Second.", w.lastPrompt().Instructions)

		decode[api.Agent](w, http.StatusOK, w.do("DELETE", "/v1/agents/sales", nil))
		w.finish(turn)
		assert.Len(w, w.shopEffects(), 1, "a deleted agent starts no tool")
		w.refused(http.StatusUnprocessableEntity, "unknown_agent", w.do("POST", turnsPath, object{"input": "three"}))
		assert.EqualValues(
			w,
			4,
			decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", salesAgent(nil))).Revision,
		)
	})
}

func TestAgentsBelongToTheirTenantAndTheConfigsToNobody(t *testing.T) {
	runOn(t, config.OpenAIChat, chat, agentsim.Quirks{}, func(w *world) {
		for _, name := range []string{"a", "a.b", "gone", "sales", "zed", "zed"} {
			decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", salesAgent(object{"name": name})))
		}
		w.do("DELETE", "/v1/agents/gone", nil)
		list := func(headers ...string) (names []string) {
			for cursor := new(""); cursor != nil; {
				page := get[api.List[api.Agent]](w, "/v1/agents?limit=1&cursor="+*cursor, headers...)
				for _, agent := range page.Data {
					names = append(names, agent.Name)
				}
				cursor = page.NextCursor
			}
			return names
		}
		acme := []string{"Turnbook-Tenant", "acme"}
		assert.Equal(w, []string{"a", "a.b", "sales", "support", "zed"}, list())
		assert.Equal(w, []string{"support"}, list(acme...))
		w.refused(http.StatusNotFound, "agent_not_found", w.do("GET", "/v1/agents/sales", nil, acme...))
		w.refused(
			http.StatusUnprocessableEntity,
			"unknown_agent",
			w.do("POST", turnsPath, object{"agent": "sales", "input": "hi"}, acme...),
		)
		w.refused(http.StatusConflict, "agent_exists", w.do("POST", "/v1/agents", salesAgent(object{"model": "other"})))
		w.refused(
			http.StatusConflict,
			"agent_read_only",
			w.do("PUT", "/v1/agents/support", get[api.Agent](w, "/v1/agents/support")),
		)
		w.refused(http.StatusConflict, "agent_read_only", w.do("DELETE", "/v1/agents/support", nil))

		for field, bad := range map[string]any{
			"provider": "mian", "tools": []string{"nope"}, "turn_timeout": "soon", "name": "a b", "modle": "x",
		} {
			problem := w.refused(
				http.StatusUnprocessableEntity,
				"invalid_request",
				w.do("POST", "/v1/agents", salesAgent(object{"name": "new", field: bad})),
			)
			assert.Contains(w, problem.Errors[0].Field, field)
		}
		w.deploy("  refund:", "  repay:", "[refund, track", "[repay, track")
		assert.Contains(
			w,
			w.refused(
				http.StatusUnprocessableEntity,
				"unknown_agent",
				w.do("POST", turnsPath, object{"agent": "sales", "input": "hi"}),
			).Detail,
			"no longer fits",
		)
	})
}

const mcpServers = `mcp_servers:
  docs: {url: "https://docs.example.com/mcp", allow: [search]}
  plain: {url: "http://docs.example.com/mcp", allow: [search]}
  open: {url: "https://docs.example.com/mcp"}
prices:`

func TestWhatBypassesTheGateNeedsTheOperatorsOptIn(t *testing.T) {
	runOnEach(t, hostedKinds, chat, agentsim.Quirks{}, func(w *world) {
		bypasses := object{"builtin_tools": []string{"web_search"}, "direct_mcp": []string{"docs"}, "environment": "cloud"}
		sent := []string{"web_search", "https://docs.example.com/mcp", `"search"`, "unrestricted"}
		if w.kind == config.OpenAIAgents {
			bypasses["environment"] = "openai_hosted"
			bypasses["subagents"] = true
			sent = append(sent[:3], "openai_hosted", `"multi_agent":{"enabled":true}`)
		}
		refusal := func(changes object) string {
			return w.refused(
				http.StatusUnprocessableEntity,
				"invalid_request",
				w.do("POST", "/v1/agents", salesAgent(changes)),
			).Detail
		}
		w.deploy("prices:", mcpServers)
		for key, value := range bypasses {
			assert.Contains(w, refusal(object{key: value}), "bypasses Turnbook's gate")
		}
		w.finish(w.sendTo("plain", "hi"))

		w.deploy(
			"prices:",
			mcpServers,
			"kind: KIND,",
			"kind: KIND, bypass_gate: [builtin_tools, direct_mcp, environment, subagents],",
		)
		for _, server := range []string{"plain", "open"} {
			assert.Contains(w, refusal(object{"direct_mcp": []string{server}}), "https URL and a list of allowed tools")
		}
		decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", salesAgent(bypasses)))
		w.finish(w.send("hi", "agent", "sales"))
		for _, text := range sent {
			assert.NotContains(w, w.sim.Sessions()[0].Setup, text)
			assert.Contains(w, w.sim.Sessions()[1].Setup, text)
		}
		assert.NotContains(w, w.sim.Sessions()[1].Setup, "canary")

		w.deploy("prices:", mcpServers)
		assert.Contains(
			w,
			w.refused(http.StatusUnprocessableEntity, "unknown_agent", w.do("POST", turnsPath, object{"input": "hi"})).Detail,
			"bypasses",
		)
	})
}

func TestAnOpenAISessionConfigIsImportedAndExported(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		importing := func(body any) response {
			return w.do("POST", "/v1/agents/import", object{"name": "copy", "provider": "main", "config": body})
		}
		for _, missing := range []string{"model", "instructions"} {
			agent := object{"model": "m", "instructions": "i"}
			delete(agent, missing)
			assert.Contains(
				w,
				w.refused(http.StatusUnprocessableEntity, "invalid_request", importing(object{"agent": agent})).Detail,
				"agent."+missing,
			)
		}
		exported := get[object](w, "/v1/agents/support/export")
		require.Empty(w, decode[api.Import](w, http.StatusCreated, importing(exported)).Warnings)
		assert.Equal(w, exported, get[object](w, "/v1/agents/copy/export"))
		w.finish(w.send("hi", "agent", "copy"))
	})
}

func TestProvidersAreListedWithTheirCapabilities(t *testing.T) {
	run(t, chat, agentsim.Quirks{}, func(w *world) {
		answer := w.do("GET", "/v1/providers", nil)
		listed := only(w, decode[api.List[api.Provider]](w, http.StatusOK, answer).Data)
		assert.Equal(w, []any{"main", w.kind, w.hosted()}, []any{listed.Name, listed.Kind, listed.Capabilities.HostedLoop})
		assert.NotRegexp(w, "invalid|PROVIDER_KEY", string(answer.body))
	})
}

func TestAClientToolWaitsForItsResult(t *testing.T) {
	runTimed(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.deploy(`{http: {url: "http://shop.invalid/track"}, timeout: 5m}`, "{client: true}")
		turn := w.await(w.send("track"), session.Waiting)
		callID := only(w, turn.Pending).CallID
		w.postResult(callID, object{"output": "In Oslo.", "is_error": true})
		w.await(turn, session.Completed)
		assert.Equal(w, "In Oslo.", only(w, w.lastPrompt().Results).Text)
		w.refused(http.StatusConflict, "already_resolved", w.postResult(callID, object{"output": "Elsewhere."}))

		turn = w.await(w.send("again"), session.Waiting)
		pass(24*time.Hour + reconcileEvery)
		w.await(turn, session.Completed)
		assert.Equal(w, event.OutcomeUnknown, payloads[event.ToolFinished](w)[1].Outcome)
	})
}
