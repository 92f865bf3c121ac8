package config

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const everyKind = `
providers:
  chat: {kind: openai-chat, base_url: "env:ADDRESS", allow_params: [seed]}
  claude: {kind: anthropic-messages, api_key: "env:KEY"}
  private: {kind: openai-responses, api_key: "env:KEY", tenants: [acme]}
  hosted: {kind: openai-agents, api_key: "env:KEY"}
  managed: {kind: anthropic-sessions, api_key: "env:KEY"}
  copilot: {kind: copilot, github_token: "env:KEY"}
tools: {track: {client: true}}
prices: {m: {input: 1, cache_read: 0.1, output: 2}}
agents:
  a: {model: m, `

func withAgent(keys string) string { return everyKind + keys + "}\n" }

func TestASettingThatCannotWorkIsRefusedWithTheReason(t *testing.T) {
	for _, test := range []struct{ keys, want string }{
		{"provider: hosted, temperature: 0", "a.temperature: a provider of kind openai-agents makes its own model"},
		{"provider: managed, params: {seed: 1}", "a.params: a provider of kind anthropic-sessions"},
		{"provider: copilot, context_tokens: 9000", "a.context_tokens: a provider of kind copilot"},
		{"provider: hosted, tool_choice: none", "use a provider of kind anthropic-messages, "},
		{"provider: claude, temperature: 1.5", "takes a temperature from 0 to 1"},
		{"provider: chat, temperature: .nan", "use a number from 0 to 2"},
		{"provider: claude, reasoning_effort: none", "use one of: low, medium"},
		{"provider: chat, tool_choice: required", "the agent has no tools"},
		{"provider: chat, tools: [track], tool_choice: trak", `the agent has no tool "trak"`},
		{"provider: chat, params: [seed]", "expected key: value pairs"},
		{"provider: chat, params: {seed: .inf}", "not JSON-shaped"},
		{"provider: chat, params: {model: big}", "a.params.model: params cannot set or remove the model"},
		{"provider: chat, params: {max_tokens: null}", "the output limit"},
		{"provider: chat, params: {Max_Completion_Tokens: 9}", "the output limit"},
		{"provider: chat, params: {inferenceConfig: {maxTokens: 9}}", "the output limit"},
		{"provider: chat, params: {inferenceConfig: null}", "cannot remove all of this"},
		{"provider: chat, params: {n: 2}", "the number of answers"},
		{"provider: chat, params: {stream: false}", "streaming"},
		{"provider: chat, params: {<<: {messages: []}}", "the conversation"},
		{"provider: chat, params: {web_search_options: {}}", "tools"},
		{"provider: claude, params: {mcp_servers: []}", "tools"},
		{"provider: chat, params: &self {options: *self}", "not JSON-shaped"},
		{"provider: hosted, fallback: [{provider: chat, model: m}]", "a.fallback: a provider of kind openai-agents"},
		{"provider: chat, fallback: [{provider: hosted, model: m}]", "a.fallback[0].provider: a provider of kind"},
		{"provider: chat, fallback: [{provider: nobody, model: m}]", `there is no provider "nobody"`},
		{"provider: chat, fallback: [{provider: claude}]", "a.fallback[0]: model is missing"},
		{"provider: chat, fallback: [claude]", "a.fallback[0]: expected key: value pairs"},
		{"provider: chat, fallback: {provider: claude, model: m}", "expected a list"},
		{"provider: chat, temperature: 2, fallback: [{provider: claude, model: m}]", "a.fallback[0]: a provider of kind"},
		{"provider: chat, budget: {turn_usd: 1}, fallback: [{provider: claude, model: free}]", `the model "free" has none`},
	} {
		_, err := Parse("turnbook.yaml", []byte(withAgent(test.keys)))
		assert.ErrorContains(t, err, test.want, test.keys)
	}
}

func TestAFallbackInheritsEverySettingButParams(t *testing.T) {
	agent := parse(t, withAgent(`provider: chat, temperature: 0, reasoning_effort: low, params: {seed: 3},
      fallback: [{provider: claude, model: other, reasoning_effort: high}]`)).Agents["a"]
	fallback := agent.OnModel(1)
	assert.Equal(t, []string{"anthropic-messages", "other"}, []string{fallback.Provider.Kind, fallback.Model})
	assert.Equal(t, ModelSettings{Temperature: new(0.0), ReasoningEffort: "high"}, fallback.ModelSettings)
	assert.Nil(t, fallback.Price, "it is not billed at the first model's price")
}

func TestAnAgentIsHiddenFromATenantThatMayNotUseItsFallback(t *testing.T) {
	c := parse(t, withAgent("provider: chat, fallback: [{provider: private, model: m}]"))
	assert.Contains(t, c.For("acme").Agents, "a")
	assert.Empty(t, c.For("other").Agents)
}

func TestOnlyASettingThatAProviderSessionDependsOnChangesTheFingerprint(t *testing.T) {
	fingerprint := func(config string) string {
		agent := parse(t, config).Agents["a"]
		hash, err := agent.Fingerprint()
		require.NoError(t, err)
		return hash
	}
	plain := withAgent("provider: claude")
	tuned := withAgent(`provider: claude, temperature: 0, context_tokens: 9000, output_retries: 1,
      fallback: [{provider: chat, model: m}]`)
	patient := strings.Replace(plain, "anthropic-messages,", "anthropic-messages, idle_timeout: 9m,", 1)
	assert.Equal(t, fingerprint(plain), fingerprint(tuned))
	assert.Equal(t, fingerprint(plain), fingerprint(patient))
	assert.NotEqual(t, fingerprint(plain), fingerprint(withAgent("provider: claude, reasoning_effort: low")))
}

func TestParamsComeThroughTheAPIAsTheyWereWritten(t *testing.T) {
	const written = `{"a":"\/ \ud83d\ude00 yes","b":["null","2024-01-01",18446744073709551615]}`
	definition := Definition{Provider: "chat", Model: "m"}
	definition.Params = Params{"seed": json.RawMessage(written)}
	agent, problems := parse(t, withAgent("provider: chat")).ReadAgent("own", definition)
	require.Empty(t, problems)
	assert.Equal(t, `{"a":"/ 😀 yes","b":["null","2024-01-01",18446744073709551615]}`, string(agent.Params["seed"]))
}

func TestALikelySlipInAProviderGetsAWarning(t *testing.T) {
	for keys, want := range map[string]string{
		`kind: openai-chat, base_url: "http://h/v1/chat/completions"`:    "remove that part",
		`kind: anthropic-messages, base_url: "http://h/v1/"`:             "remove that part",
		`kind: openai-chat, base_url: "http://h/v1?key=env:K"`:           "base_url is sent as it is written",
		`kind: openai-chat, api_key: "env:K", headers: {X-Team: "${K}"}`: "X-Team is sent as it is written",
	} {
		c := parse(t, "providers: {p: {"+keys+"}}\nagents: {a: {provider: p, model: m}}")
		assert.ErrorContains(t, c.Warnings, want)
	}
	assert.Empty(t, parse(t, withAgent("provider: chat")).Warnings)
}
