package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const everyKey = `
providers:
  hosted: {kind: openai-agents, api_key: "env:KEY", bypass_gate: [builtin_tools, subagents, environment, direct_mcp]}
  own: {kind: openai-responses, base_url: "https://models.example.com/v1", api_key: "secret:key", omit_item_ids: true}
  child: {kind: acp, command: [agent, --acp], env: {TOKEN: "env:TOKEN"}, start_timeout: 9s, slash_commands: [plan]}
tools:
  refund:
    description: Refund <an> order
    parameters: {properties: {amount: {type: number}, id: {type: string}}, type: object}
    http: {url: "https://shop.example.com/refund", headers: {Authorization: "secret:shop"}}
    approval: {default: ask, rules: [{when: {properties: {amount: {minimum: 100}}}, then: deny}]}
    dedupe_by: [id]
    on_unknown: ask
  export: {lambda: {function: exporter}, async: true, result_timeout: 2h, idempotent: true, timeout: 5s}
mcp_servers:
  docs: {url: "https://docs.example.com/mcp", allow: [search]}
  files: {command: [files], env: {HOME: /srv}, trust_hints: true, tools: {remove: {approval: ask}}}
prices:
  m: {input: 0.1, output: 10, cache_read: 0.01}
agents:
  plain: {provider: own, model: m}
  full:
    provider: hosted
    model: m
    instructions: Be kind.
    tools: [files, refund, export]
    approval: ask
    max_steps: 7
    max_output_tokens: 900
    turn_timeout: 5m
    approval_timeout: 2d
    budget: {turn_usd: 1.50, session_usd: 20}
    builtin_tools: [web_search]
    subagents: true
    environment: openai_hosted
    direct_mcp: [docs]
  editor: {provider: child}
`

// A fingerprint that changed would drop every user's provider sessions at their next deploy. Never edit a value here.
func TestAnAgentsVersionAndFingerprintAreAsReleased(t *testing.T) {
	c := parse(t, everyKey)
	for name, want := range map[string][2]string{
		"plain":  {"wah1pb4bgdbachwy76w03dpz", "1xj9yxwwxrybz4r6st0wdks7"},
		"full":   {"chnvy85vqyxd19fv8djts1p7", "f8zjc5wbqnad2vmdd0dk6cnf"},
		"editor": {"5vthqcpz8tfwvcky18grvx6r", "gtbx5qtcsz2xagn3cjhqtzap"},
	} {
		agent := c.Agents[name]
		version, err := ids.HashJSON(agent)
		require.NoError(t, err)
		fingerprint, err := agent.Fingerprint()
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{version, fingerprint}, name)
	}
}

func TestTheNamesOfCataloguesAndMCPToolsAreAsReleased(t *testing.T) {
	c := parse(t, everyKey)
	assert.Equal(t, "provider.wszqh7bazt3jn8c2mqctnkcf", c.Providers["child"].Source())
	assert.Equal(t, "mcp.j1xtanfgty7ddxyp991b6bhn", c.MCPServers["docs"].Source())
	assert.Equal(t, "mcp.bvm8g3vhe3tkrkkhs7qhnbyg", c.MCPServers["files"].Source())
	assert.Equal(t, "files__read_file_dfvh99", c.MCPServers["files"].offeredName("read.file"))
}

func TestTheAuthorsOrderIsKeptAndLeavesTheFingerprintAsReleased(t *testing.T) {
	agent := parse(t, strings.Replace(
		everyKey,
		"{properties: {amount: {type: number}, id: {type: string}}, type: object}",
		"{type: object, properties: {id: {type: string}, amount: {type: number}}}",
		1,
	)).Agents["full"]
	assert.Equal(
		t,
		`{"type":"object","properties":{"id":{"type":"string"},"amount":{"type":"number"}}}`,
		string(agent.Tools[0].Parameters),
	)
	fingerprint, err := agent.Fingerprint()
	require.NoError(t, err)
	assert.Equal(t, "f8zjc5wbqnad2vmdd0dk6cnf", fingerprint)
}

func TestAnchorsAndMergesKeepTheAuthorsOrder(t *testing.T) {
	c := parse(t, `
providers: {p: {kind: openai-chat, api_key: "env:KEY"}}
agents: {a: {provider: p, model: m}}
tools:
  first:
    client: true
    parameters: {type: object, properties: &base {why: &text {type: string, title: T}, answer: {}}}
  second:
    client: true
    parameters:
      type: object
      properties: {z: {anyOf: [*text]}, <<: [*base, {why: {}, m: {}}], answer: {type: "null", default: null}, a: {}}
`)
	const text = `{"type":"string","title":"T"}`
	assert.Equal(
		t,
		`{"type":"object","properties":{"z":{"anyOf":[`+text+`]},"why":`+text+
			`,"answer":{"type":"null","default":null},"m":{},"a":{}}}`,
		string(c.Tools["second"].Parameters),
	)
}

func TestEachKindOfToolHasItsReleasedFingerprint(t *testing.T) {
	const written = `{"type":"object","properties":{"why":{"title":"\u003c"},"id":{"enum":[1790000000000000123,1.0]}}}`
	spec := ToolSpec{Name: "t", Parameters: []byte(written)}
	front, err := FrontTool(spec)
	require.NoError(t, err)
	assert.Contains(t, string(front.Parameters), "[1790000000000000123,1.0]")
	declared := parse(t, strings.Replace(everyKey, "export: {", "export: {parameters: "+written+", ", 1)).Tools["export"]
	declared.Name = "t"

	const sorted = `{"properties":{"id":{"enum":[%s,1]},"why":{"title":"<"}},"type":"object"}`
	for _, test := range []struct {
		tool     Tool
		released string
	}{
		{Tool{ToolSpec: spec, Kind: GoTool}, written},
		{Tool{ToolSpec: spec, Kind: MCPTool}, fmt.Sprintf(sorted, "1790000000000000000")},
		{front, fmt.Sprintf(sorted, "1790000000000000000")},
		{declared, fmt.Sprintf(sorted, "1790000000000000123")},
	} {
		want, err := ids.HashJSON([]any{Provider{}, "", "", Bypass{}, ToolSpec{Name: "t", Parameters: []byte(test.released)}})
		require.NoError(t, err)
		fingerprint, err := (&Agent{Tools: []Tool{test.tool}}).Fingerprint()
		require.NoError(t, err)
		assert.Equal(t, want, fingerprint, test.tool.Kind)
	}
}
