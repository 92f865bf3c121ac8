package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

func toolWith(parameters string) Tool {
	return Tool{ToolSpec: ToolSpec{Name: "t", Parameters: []byte(parameters)}}
}

func TestASchemaThatFitsIsOfferedAsItIs(t *testing.T) {
	const fits = `{"properties": {"why": {"anyOf": [{"$ref": "#"}, {"enum": [1.0, {"type": "array"}]}]},
		"type": {"const": "array"}}, "type": "object"}`
	tool := toolWith(fits)
	assert.Equal(t, fits, string(tool.Offered().Parameters))
	assert.Zero(t, testing.AllocsPerRun(10, func() { tool.Offered() }))
}

func TestASchemaThatModelsRefuseIsOfferedInAnotherForm(t *testing.T) {
	const empty = `{"type":"object","properties":{}}`
	for _, test := range [][2]string{
		{`true`, empty},
		{`{}`, empty},
		{`{"type":["object","null"]}`, empty},
		{`{"enum":[{}],"const":{},"not":{"required":["a"]}}`, empty},
		{`{"anyOf":[{"$ref":"#"}]}`, empty},
		{
			`{"type":"object","oneOf":[{"properties":{"op":{"const":"a"},"z":{}},"required":["op","z"]},
				{"properties":{"op":{"const":"b"},"z":{},"b":{}},"required":["op"]}]}`,
			`{"type":"object","properties":{"op":{"anyOf":[{"const":"a"},{"const":"b"}]},"z":{},"b":{}},"required":["op"]}`,
		},
		{
			`{"type":"object","properties":{"b":{"type":"string"}},"anyOf":[{"required":["a"]},{"required":["b"]}]}`,
			`{"type":"object","properties":{"b":{"type":"string"}}}`,
		},
		{
			`{"allOf":[{"properties":{"b":{}},"required":["b"]},{"properties":{"a":{}},"required":["a"]}]}`,
			`{"type":"object","properties":{"b":{},"a":{}},"required":["b","a"]}`,
		},
		{
			`{"$ref":"#/$defs/n","$defs":{"n":{"properties":{"next":{"$ref":"#/$defs/n"}}}}}`,
			`{"$defs":{"n":{"properties":{"next":{"$ref":"#/$defs/n"}}}},"type":"object",
				"properties":{"next":{"$ref":"#/$defs/n"}}}`,
		},
		{
			`{"anyOf":[{"properties":{"a":{"type":"string"}}},{"properties":{"b":{"$ref":"#/anyOf/0/properties/a"}}}]}`,
			`{"type":"object","properties":{"a":{"type":"string"},"b":{"$ref":"#/$defs/turnbook_moved_0"}},
				"$defs":{"turnbook_moved_0":{"type":"string"}}}`,
		},
		{
			`{"type":"object","properties":{"a":{"anyOf":[{"type":"array","items":{"type":["array","null"]}}]},"b":true}}`,
			`{"type":"object","properties":{"a":{"anyOf":[{"type":"array","items":{"type":["array","null"],"items":{}}}]},
				"b":{}}}`,
		},
		{
			`{"type":"object","properties":{"a":{"type":"array","items":[{"minimum":0,"exclusiveMinimum":true},{}]}}}`,
			`{"type":"object","properties":{"a":{"type":"array","items":{"anyOf":[{"exclusiveMinimum":0},{}]}}}}`,
		},
	} {
		offered := toolWith(test[0]).Offered().Parameters
		_, err := schema.Compile(offered)
		require.NoError(t, err, test[0])
		assert.Equal(t, offered, toolWith(string(offered)).Offered().Parameters)

		decoded, _ := plainjson.Decode(offered)
		decoded.(*plainjson.Object).Delete("description")
		assert.Equal(t, strings.Join(strings.Fields(test[1]), ""), string(plainjson.Encode(decoded)))
	}
}

func TestTheModelIsToldWhatWasTakenFromTheRoot(t *testing.T) {
	offered := toolWith(`{"description":"Finds.","not":{"required":["a"]}}`).Offered()
	assert.Regexp(t, `"Finds.\\nThe arguments must also match .*not.*required`, string(offered.Parameters))
}

func TestEachProvidersLimitsLeaveToolsOut(t *testing.T) {
	tools := []Tool{toolWith(`{"properties":{"filter[id]":{}}}`)}
	for range 300 {
		tools = append(tools, toolWith("{}"))
	}
	own := Provider{Kind: OpenAIChat, BaseURL: "http://localhost:8080/v1"}
	bypass := Bypass{BuiltinTools: []string{"bash", "read"}, DirectMCP: []DirectServer{{Allow: []string{"a", "b"}}}}
	for _, test := range []struct {
		agent Agent
		want  int
	}{
		{Agent{Provider: Provider{Kind: OpenAIChat}}, 128},
		{Agent{Provider: Provider{Kind: OpenAIChat, BaseURL: "https://shop.openai.azure.com/openai/v1"}}, 128},
		{Agent{Provider: own}, 301},
		{Agent{Provider: own, Fallback: []Model{{Provider: Provider{Kind: OpenAIChat}}}}, 128},
		{Agent{Provider: Provider{Kind: AnthropicSessions}, Bypass: bypass}, 252},
		{Agent{Provider: Provider{Kind: AnthropicMessages}}, 300},
		{Agent{Provider: Provider{Kind: AnthropicMessages, BaseURL: own.BaseURL}}, 301},
	} {
		test.agent.Tools = tools
		limited := test.agent.WithinToolLimits()
		assert.Equal(t, []int{test.want, 301 - test.want}, []int{len(limited.Tools), len(limited.Omitted)})
	}
}

func TestAnAgentWhoseOwnToolsAreTooManyForManagedAgentsIsRefused(t *testing.T) {
	var declared, listed string
	for i := range 256 {
		declared += fmt.Sprintf("t%d: {client: true}, ", i)
		listed += fmt.Sprintf("t%d, ", i)
	}
	text := `
providers: {p: {kind: anthropic-sessions, api_key: "env:KEY", bypass_gate: [builtin_tools]}}
tools: {` + declared + `}
agents: {a: {provider: p, model: m, tools: [` + listed + `]}}`
	parse(t, text)
	_, err := Parse("test.yaml", []byte(strings.Replace(text, "model: m", "model: m, builtin_tools: [bash]", 1)))
	assert.ErrorContains(t, err, `at most 256 tools, and agent "a" has 257`)
}

func TestAnApprovalRuleTakesOnlyRE2(t *testing.T) {
	_, err := Parse("test.yaml", []byte(strings.Replace(everyKey, "amount: {minimum: 100}", `id: {pattern: "^(?!a)"}`, 1)))
	assert.ErrorContains(t, err, "approval.rules[0].when: this is not a valid JSON Schema")
}
