//go:build peers

package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

// This file is about what a child is told of an agent and of its endpoint.

func TestReasoningEffortSetsAnACPAgentsThoughtLevel(t *testing.T) {
	onACP(t, func(w *world) {
		w.deploy("max_steps: 200", "reasoning_effort: low")
		assert.Contains(w, w.fails(w.send("hi"), "config").Message, "no config option of category thought_level")

		w.provider = strings.Replace(w.provider, "env: {", `env: {THINKS: "yes", `, 1)
		w.deploy()
		assert.Equal(w, "medium", w.about(sessionID).Settings["thought_level"])
		w.deploy("max_steps: 200", "reasoning_effort: max")
		assert.Contains(w, w.fails(w.send("hi"), "config").Message, "low, medium, high")
		assert.Zero(w, w.sim.Requests(agentsim.CallModel))

		w.deploy("max_steps: 200", "reasoning_effort: low")
		assert.Equal(w, "low", w.about(sessionID).Settings["thought_level"])
		w.post("agent/unload", nil)
		assert.Equal(w, "low", w.about(sessionID).Settings["thought_level"])

		chosen := object{"revision": get[api.SessionAgent](w, agentPath).Revision, "values": object{"effort": "high"}}
		decode[api.SessionAgent](w, http.StatusOK, w.post("agent/config", chosen))
		assert.Equal(w, "high", w.about(sessionID).Settings["thought_level"], "the session's own choice wins")
	})
}

func TestReasoningEffortReachesCopilotsModel(t *testing.T) {
	for _, effort := range []string{"", "minimal", "low", "max"} {
		t.Run(effort, func(t *testing.T) {
			onCopilot(t, calling(trackCall), func(w *world) {
				relay := w.relayModel()
				if effort == "" {
					w.childWith("")
				} else {
					w.childWith("", "max_steps: 200", "reasoning_effort: "+effort)
				}
				w.finish(w.send("hi"))
				require.Len(w, relay.requests(), 2, "one is from a new session, and one from a resumed one")
				for _, request := range relay.requests() {
					if effort == "" {
						assert.NotContains(w, request.body, "effort")
					} else {
						assert.Contains(w, request.body, fmt.Sprintf(`"reasoning_effort":%q`, effort))
					}
				}
			})
		})
	}
}

func TestAReasoningEffortThatCopilotWouldLoseIsRefused(t *testing.T) {
	onCopilot(t, chat, func(w *world) {
		for api, effort := range map[string]string{config.OpenAIChat: "none", config.AnthropicMessages: "minimal"} {
			w.childWith(", api: "+api, "max_steps: 200", "reasoning_effort: "+effort)
			assert.Contains(w, w.fails(w.send("hi"), "config").Message, "reasoning_effort")
		}
		w.onGitHub("{}")
		w.deploy("model: test-model", "model: offered-model", "max_steps: 200", "reasoning_effort: low")
		assert.Contains(w, w.fails(w.send("hi"), "provider").Message, "does not support reasoning effort")
	})
}

func TestAChildsModelGetsASchemaInItsOwnOrder(t *testing.T) {
	runOnEach(t, childKinds, chat, agentsim.Quirks{}, func(w *world) {
		relay := w.relayModel()
		w.childWith("", w.withUnsortedTool()...)
		w.finish(w.send("hi"))
		assert.Regexp(w, `"properties":\{"why":.*"answer":`, only(w, relay.requests()).body)
	})
}

// copilotAt deploys a Copilot provider whose address comes from the environment.
func (w *world) copilotAt(address, keys string) {
	w.setEnv("MODEL_URL", address)
	const provider = `{kind: copilot, command: [%q], base_url: "env:MODEL_URL", api_key: "env:PROVIDER_KEY"%s}`
	w.provider = fmt.Sprintf(provider, peers.Find(w.T, "copilot-runtime"), keys)
	w.deploy()
}

func TestCopilotsEndpointGetsItsHeadersAndNoMessageDoes(t *testing.T) {
	const gatewayKey = "canary-gateway-key"
	onCopilot(t, func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "echo" {
			return agentsim.Step{Say: []string{"It is " + gatewayKey}}
		}
		return calling(trackCall)(prompt)
	}, func(w *world) {
		relay := w.relayModel()
		w.setEnv("GATEWAY_KEY", gatewayKey)
		w.copilotAt(w.modelURL+"/v1", `, headers: {x-team: north, x-gateway-key: "env:GATEWAY_KEY"}`)
		w.finish(w.send("hi"))
		require.Len(w, relay.requests(), 2)
		for _, request := range relay.requests() {
			assert.Equal(w, "north", request.header.Get("X-Team"))
			assert.Equal(w, gatewayKey, request.header.Get("X-Gateway-Key"))
		}

		assert.Equal(w, "It is [redacted]", *w.finish(w.send("echo")).Output)
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: 400, Message: "Bad key " + gatewayKey})
		assert.NotContains(w, w.fails(w.send("hi"), "provider").Message, gatewayKey)
	})
}

func TestCopilotsEndpointKeepsItsQuery(t *testing.T) {
	const query = "?api-version=7&code=canary-key-in-the-query"
	for api, c := range map[string]struct{ base, path string }{
		config.OpenAIChat:        {"/v1/", "/v1/chat/completions"},
		config.OpenAIResponses:   {"/v1", "/v1/responses"},
		config.AnthropicMessages: {"", "/v1/messages"},
	} {
		t.Run(api, func(t *testing.T) {
			onCopilot(t, chat, func(w *world) {
				relay := w.relayModel()
				w.copilotAt(w.modelURL+c.base+query, ", api: "+api)
				if api == config.OpenAIChat {
					w.finish(w.send("hi"))
				}
				w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: 400, Message: "Bad " + query})
				assert.NotContains(w, w.fails(w.send("hi"), "provider").Message, "canary")
				require.NotEmpty(w, relay.requests())
				for _, request := range relay.requests() {
					assert.Equal(w, c.path+query, request.uri)
				}
			})
		})
	}
}

func TestCopilotsEndpointMustBeAnAddress(t *testing.T) {
	onCopilot(t, chat, func(w *world) {
		w.copilotAt("canary-not-an-address", "")
		failure := w.fails(w.send("hi"), "config")
		assert.Contains(w, failure.Message, "env:MODEL_URL")
		assert.NotContains(w, failure.Message, "canary")
	})
}
