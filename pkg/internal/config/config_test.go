package config

import (
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

const good = `providers:
  main:
    kind: openai-agents
    api_key: env:KEY
tools:
  refund:
    parameters: {type: object, properties: {id: {type: string}}}
    http: {url: "https://shop.example.com/refund", headers: {authorization: "secret:shop", X-Shop: north}}
    approval: ask
agents:
  support:
    provider: main
    model: m
    tools: [refund]
prices:
  m: {input: 0.1, output: 10}
`

func parse(t *testing.T, text string) *Config {
	c, err := Parse("turnbook.yaml", []byte(text))
	require.NoError(t, err)
	return c
}

func TestAnAgentIsWrittenOutWithItsDefaults(t *testing.T) {
	c := parse(t, good)
	assert.Equal(t, Agent{
		Definition: &Definition{
			Provider:        "main",
			Model:           "m",
			Tools:           []string{"refund"},
			MaxSteps:        200,
			TurnTimeout:     "1h0m0s",
			ApprovalTimeout: "24h0m0s",
		},
		Name: "support",
		Provider: Provider{
			Name:   "main",
			Kind:   OpenAIAgents,
			APIKey: "env:KEY",
			Place:  Place{"turnbook.yaml", 2, "providers.main"},
		},
		Model:           "m",
		MaxSteps:        200,
		TurnTimeout:     time.Hour,
		ApprovalTimeout: 24 * time.Hour,
		Tools: []Tool{
			{
				ToolSpec: ToolSpec{Name: "refund", Parameters: []byte(`{"type":"object","properties":{"id":{"type":"string"}}}`)},
				HTTP: HTTPTarget{
					URL:     "https://shop.example.com/refund",
					Headers: map[string]secret.Value{"Authorization": "secret:shop", "X-Shop": "north"},
				},
				ToolPolicy: ToolPolicy{Approval: Policy{Default: event.Ask}, Timeout: time.Minute},
				Kind:       HTTPTool,
				Place:      Place{"turnbook.yaml", 6, "tools.refund"},
			},
		},
		Price: new(c.Prices["m"]),
	}, c.Agents["support"])
	assert.Equal(t, "0.1", c.Price("unknown", c.Agents["support"]).CacheRead.String())
}

func TestEachMistakeNamesItsFileLineAndRemedy(t *testing.T) {
	for _, test := range []struct{ old, new, want string }{
		{
			"model: m",
			"modle: m",
			"11: agents.support: model is missing; add it\nturnbook.yaml:13: agents.support.modle: unknown key; " +
				"use one of: approval, approval_timeout,",
		},
		{"prices:", "price:", "15: price: unknown key; use one of: agents, budget, cors,"},
		{
			"model: m",
			"model: other\n    budget: {turn_usd: 1}",
			`11: agents.support: a budget needs a price, and the model "other" has none`,
		},
		{
			"model: m",
			"model: m\n    budget: {turn_usd: $1}",
			`14: agents.support.budget.turn_usd: "$1" is not an amount; write USD as a plain number`,
		},
		{"prices:", "tenants: {a b: {budget: {month_usd: 1}}}\nprices:", "15: tenants.a b: a tenant's name: use 1 to 128"},
		{
			"prices:",
			"notify: {app: {eventbridge: {bus: b}, tenants: []}}\nprices:",
			"15: notify.app.tenants: no tenant is named",
		},
		{"prices:", "cors: {origins: [app.example.com]}\nprices:", "15: cors.origins[0]: this is not an origin"},
		{"prices:", "retention: 3m\nprices:", `15: retention: "3m" would be minutes, not months`},
		{"prices:", "retention: 90\nprices:", `15: retention: "90" is not a duration`},
		{"prices:", "traces: {endpoint: 'http://a', sample: 10}\nprices:", "15: traces.sample: 10 is out of range"},
		{
			"openai-agents",
			"openai",
			`3: providers.main.kind: there is no provider kind "openai"; use one of: acp, anthropic-messages,`,
		},
		{"provider: main", "provider: mian", `12: agents.support.provider: there is no provider "mian"; use one of: main`},
		{"[refund]", "[refund, track]", `14: agents.support.tools[1]: there is no tool "track"; use one of: refund`},
		{"[refund]", "[refund, refund]", "14: agents.support.tools[1]: tool \"refund\" is listed twice"},
		{"[refund]", "refund", "14: agents.support.tools: expected a list"},
		{
			"approval: ask",
			"approval: yes",
			`9: tools.refund.approval: there is no approval "yes"; use one of: allow, ask, deny`,
		},
		{"approval: ask", "approval:", "9: tools.refund.approval: this key has no value; give it one, or remove it"},
		{"approval: ask", "approval: ask\n    approval: allow", "10: tools.refund.approval: already set on line 9"},
		{"approval: ask", "client: true", "6: tools.refund: a tool needs one way to run"},
		{
			"model: m",
			"model: m\n    subagents: true",
			"14: agents.support.subagents: the provider runs this by itself, which bypasses Turnbook's gate",
		},
		{"approval: ask", "timeout: 60", `9: tools.refund.timeout: "60" is not a duration; write a number with a unit`},
		{"approval: ask", "timeout: 1h", "9: tools.refund.timeout: 1h is out of range; use 1ms to 14m0s"},
		{
			"model: m",
			"model: m\n    max_steps: 0",
			"14: agents.support.max_steps: \"0\" will not do; use a whole number from 1",
		},
		{"  refund:", "  re fund:", "6: tools.re fund: models cannot call a tool of this name"},
		{
			"type: string",
			"type: text",
			"7: tools.refund.parameters: this is not a valid JSON Schema; correct it: at '/properties/id/type'",
		},
		{"{type: string}", `{$ref: "file:///etc/hostname"}`, "7: tools.refund.parameters: this is not a valid JSON Schema"},
		{"type: object", "type: array", "7: tools.refund.parameters: a tool's arguments are an object; set type: object"},
		{"https://shop", "shop", "8: tools.refund.http.url: this is not a URL"},
		{"X-Shop", "Turnbook-User", "8: tools.refund.http.headers.Turnbook-User: Turnbook sets this header itself"},
		{"input: 0.1", `input: "0,1"`, `16: prices.m.input: "0,1" is not a price`},
		{"input: 0.1", "input: -1", `16: prices.m.input: "-1" is not a price`},
		{
			"approval: ask",
			"dedupe_by: [order]",
			`6: tools.refund: in dedupe_by, the argument "order" is not among the tool's parameters (id)`,
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {properties: {di: {const: 1}}}, then: ask}]}",
			`6: tools.refund: in approval.rules[0], the argument "di" is not`,
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {anyOf: [{required: [di]}]}, then: ask}]}",
			`6: tools.refund: in approval.rules[0], the argument "di" is not`,
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {properties: {id: {enum: [7]}}}, then: deny}]}",
			"6: tools.refund: in approval.rules[0], the number 7 can never equal id",
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {properties: {id: {minimum: 7}}}, then: deny}]}",
			"6: tools.refund: in approval.rules[0], minimum tests a value of type number",
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {properties: {id: true}}, then: allow}]}",
			"9: tools.refund.approval.rules[0].when: true would not be compared with id; write {const: true}",
		},
		{
			"prices:",
			"mcp_servers: {docs: {command: [a], tools: {docs__b: {approval: deny}}}}\nprices:",
			`15: mcp_servers.docs.tools.docs__b: use the tool's name on its server, "b"`,
		},
		{
			"prices:",
			"mcp_servers: {docs: {command: [a], allow: [b], tools: {c: {approval: deny}}}}\nprices:",
			"15: mcp_servers.docs.tools.c: allow leaves this tool out",
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {id: {const: 1}}, then: allow}]}",
			`9: tools.refund.approval.rules[0].when: "id" is not a JSON Schema keyword`,
		},
		{
			"approval: ask",
			"approval: {rules: [{when: {properties: {id: {max: 1}}}, then: allow}]}",
			`9: tools.refund.approval.rules[0].when: "max" is not`,
		},
		{"approval: ask", "approval: {rules: [{when: {}}]}", "9: tools.refund.approval.rules[0]: then is missing"},
		{"approval: ask", "result_timeout: 1h", "6: tools.refund: only an async or a client tool waits"},
		{
			"approval: ask",
			"on_unknown: retry",
			`9: tools.refund.on_unknown: there is no on_unknown "retry"; use one of: continue, ask`,
		},
		{
			"agents:",
			"  own: {go: true, parameters: {type: object}}\nagents:",
			"10: tools.own: a Go tool's parameters come from its type",
		},
		{
			"agents:",
			"  any: {lambda: {function: '*'}}\nagents:",
			"10: tools.any.lambda.function: this is not a Lambda function's ARN or name",
		},
		{
			"model: m",
			"model: m\n    notify: [app]",
			`14: agents.support.notify[0]: there is no target "app"; declare it under notify`,
		},
		{
			"prices:",
			"notify: {app: {webhook: {url: 'https://a.example'}}}\nprices:",
			"15: notify.app.webhook: secret is missing",
		},
		{
			"prices:",
			"notify: {app: {sqs: {queue_url: replies}}}\nprices:",
			"15: notify.app.sqs.queue_url: this is not an SQS queue's URL",
		},
		{
			"prices:",
			"notify: {app: {eventbridge: {bus: b}, events: [turn.done]}}\nprices:",
			`15: notify.app.events[0]: there is no event "turn.done"`,
		},
		{"prices:", "notify: {app: {events: [message]}}\nprices:", "15: notify.app: a target needs one address"},
		{
			"prices:",
			"mcp_servers: {docs: {allow: [a]}}\nprices:",
			"15: mcp_servers.docs: a server needs one way to be reached",
		},
		{"prices:", "mcp_servers: {docs: {command: npx server}}\nprices:", "15: mcp_servers.docs.command: expected a list"},
		{
			"prices:",
			"mcp_servers: {docs: {command: [a], headers: {A: b}}}\nprices:",
			"15: mcp_servers.docs: a command is reached over stdio",
		},
		{
			"prices:",
			"mcp_servers: {docs: {command: [a], env: {MY_TOKEN: canary}}}\nprices:",
			"15: mcp_servers.docs.env.MY_TOKEN: a secret is named here",
		},
		{
			"prices:",
			"mcp_servers: {refund: {command: [a]}}\nprices:",
			`6: tools.refund: the name "refund" belongs to an MCP server`,
		},
		{"prices:", "redact: {patterns: ['(']}\nprices:", "15: redact.patterns[0]: error parsing regexp"},
		{"prices:", "redact: {patterns: ['a*']}\nprices:", "15: redact.patterns[0]: this pattern matches empty text"},
		{
			"prices:",
			`redact: {patterns: ["\bsecret"]}` + "\nprices:",
			`15: redact.patterns[0]: in double quotes, \b is a backspace`,
		},
		{"tools:\n", "  a: {kind: acp}\ntools:\n", "5: providers.a: command is missing"},
		{
			"tools:\n",
			"  a: {kind: acp, command: [a], api_key: 'env:K'}\ntools:\n",
			"5: providers.a.api_key: unknown key; use one of: command, directories,",
		},
		{
			"tools:\n",
			"  a: {kind: acp, command: [a], directories: [~/src]}\ntools:\n",
			"5: providers.a.directories[0]: this is not an absolute path",
		},
		{
			"tools:\n",
			"  a: {kind: acp, command: [a], mcp_servers: [docs]}\ntools:\n",
			`5: providers.a: there is no MCP server "docs"`,
		},
		{"tools:\n", "  a: {kind: copilot}\ntools:\n", "5: providers.a: give it either a github_token"},
		{
			"tools:\n",
			"  a: {kind: copilot, github_token: 'env:T', max_prompt_tokens: 9000}\ntools:\n",
			"5: providers.a: api, api_key and max_prompt_tokens are for",
		},
		{"    kind", "\tkind", "3: this is not valid YAML"},
		{"agents:\n", "---\nagents:\n", "10: a second YAML document starts here"},
		{good, "# nothing\n", "1: the file is empty"},
		{good, strings.Repeat("#", MaxFileBytes+1), "1: the file is over the limit of 1 MiB"},
	} {
		require.Contains(t, good, test.old)
		_, err := Parse("turnbook.yaml", []byte(strings.Replace(good, test.old, test.new, 1)))
		assert.ErrorContains(t, err, "turnbook.yaml:"+test.want)
	}
}

func TestASecretWrittenByMistakeIsRefusedAndNotRepeated(t *testing.T) {
	for old, mistake := range map[string]string{
		"env:KEY": "sk-canary", "secret:shop": "Bearer canary",
		"X-Shop: north": "X-Api-Key: canary", "https://": "https://user:canary@",
	} {
		_, err := Parse("turnbook.yaml", []byte(strings.Replace(good, old, mistake, 1)))
		require.ErrorContains(t, err, "env:VARIABLE or secret:NAME")
		assert.NotContains(t, err.Error(), "canary")
	}
}

func TestAFileAsPeopleSaveItIsTheSameConfig(t *testing.T) {
	littleEndian := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(good)) {
		littleEndian = append(littleEndian, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"byte order mark":  "\uFEFF" + good,
		"CRLF":             strings.ReplaceAll(good, "\n", "\r\n"),
		"UTF-16":           string(littleEndian),
		"document markers": "---\n" + good + "---\n",
		"anchors": strings.Replace(good, "  support:\n    provider: main\n    model: m\n",
			"  base: &base {provider: main, model: other}\n  support:\n    model: m\n    <<: *base\n", 1),
	} {
		want, _ := ids.HashJSON(parse(t, good).Agents["support"])
		got, err := ids.HashJSON(parse(t, text).Agents["support"])
		require.NoError(t, err)
		assert.Equal(t, want, got, name)
	}
}

func TestADateInASchemaStaysAsItWasWritten(t *testing.T) {
	c := parse(t, strings.Replace(good, "{type: string}", "{enum: [2024-01-01]}", 1))
	assert.Contains(t, string(c.Tools["refund"].Parameters), `["2024-01-01"]`)
}

func TestAnUnsetVariableIsNamedWithItsLine(t *testing.T) {
	err := parse(t, good).CheckEnv(t.Context(), &secret.Resolver{Getenv: func(string) string { return "" }})
	assert.EqualError(
		t,
		err,
		"turnbook.yaml:4: providers.main.api_key: the variable KEY is not set; export it before starting Turnbook",
	)
}

func FuzzParse(f *testing.F) {
	f.Add(good)
	f.Add("a: &a [*a]\nretention: 90d\n<<: {log: {wire: yes}}")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := Parse("fuzz.yaml", []byte(text)); err == nil {
			require.NotNil(t, parsed)
		} else {
			require.Contains(t, err.Error(), "fuzz.yaml")
		}
	})
}
