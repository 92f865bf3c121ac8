package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func withTool(keys, sections string) []byte {
	return fmt.Appendf(nil, `
providers: {main: {kind: openai-chat, api_key: "env:KEY"}, hosted: {kind: openai-agents, api_key: "env:KEY"}}
prices: {m: {input: 1, cache_read: 1, output: 1}}
tools:
  refund: {parameters: {type: object, properties: {id: {type: string}, amount: {type: number}}}, %s}
%s`, keys, sections)
}

func TestAMistakeInAToolsTermsNamesItsCause(t *testing.T) {
	const agents = "agents: {a: {provider: main, model: m}}"
	const client = "client: true, "
	for keys, says := range map[string]string{
		client + "limits: [{sum: amont, max: 5, per: user, period: day}]":      `"amont" is not among`,
		client + "limits: [{sum: id, max: 5, per: user, period: day}]":         "must be a number",
		client + "limits: [{max: 5, per: arguments.order, period: day}]":       `"order" is not among`,
		client + "limits: [{max: 5, per: customer, period: day}]":              "arguments.NAME",
		client + "limits: [{max: 5, per: user}]":                               "period is missing",
		client + "limits: [{max: 5, period: day}]":                             "per is missing",
		client + "limits: [{max: 5, per: user, period: week}]":                 "hour, day, month",
		client + "limits: [{max: 5.5, per: session}]":                          "whole number",
		client + "limits: [{sum: amount, max: -5, per: session}]":              "plain number",
		client + `limits: [{sum: amount, max: "1,000", per: session}]`:         "plain number",
		client + "limits: [{max: 5, per: session, then: allow}]":               "deny, ask",
		client + "limits: {max: 5, per: session}":                              "expected a list",
		client + "bind: {customer: user}":                                      `"customer" is not among`,
		client + "bind: {id: users}":                                           "metadata.KEY",
		client + "bind: {id: metadata.}":                                       "metadata.KEY",
		client + "bind: {amount: user}":                                        "must be a string",
		client + "bind: {id: user}, approval: {editable: [id]}":                "cannot be edited",
		client + "approval: {editable: [amont]}":                               `"amont" is not among`,
		client + "approval: {approvers: 0}":                                    "from 1 to 10",
		client + "approval: {rules: [{when: {}, then: allow, approvers: 2}]}":  "only a rule that asks",
		client + "dedupe_scope: user":                                          "need dedupe_by",
		client + "dedupe_by: [id], dedupe_for: 1d":                             "set dedupe_scope",
		client + `check: {url: "http://x"}`:                                    "takes no check",
		`http: {url: "http://{id}.example.com/"}`:                              "cannot choose the host",
		`http: {url: "http://example.com{id}"}`:                                "cannot choose the host",
		`http: {url: "{id}"}`:                                                  "cannot choose the host",
		`http: {url: "http://x/?{id}=1"}`:                                      "only be a value",
		`http: {method: GET, url: "http://x/{order}"}`:                         "{order}, which is not among",
		`http: {method: FETCH, url: "http://x"}`:                               "GET, POST",
		`http: {method: GET, url: "http://x", body: id}`:                       "a GET has no body",
		`http: {url: "http://x", body: other}`:                                 `"other", which is not among`,
		`http: {url: "http://x", secret: whsec_abc}`:                           "named here, never written",
		`http: {url: "http://x", secret: ["env:ONE", "env:TWO", "env:THREE"]}`: "two during a rotation",
	} {
		_, err := Parse("test.yaml", withTool(keys, agents))
		assert.ErrorContains(t, err, says, keys)
	}
}

func TestAStrictBudgetIsRefusedWhereItCannotBeKept(t *testing.T) {
	for sections, says := range map[string]string{
		"agents: {a: {provider: hosted, model: m}}\nbudget: {user_month_usd: 1, strict: true}": "cannot keep a strict budget",
		"agents: {a: {provider: hosted, model: m, budget: {turn_usd: 1, strict: true}}}":       "cannot keep a strict budget",
		"agents: {a: {provider: main, model: m, budget: {strict: true}}}":                      "no budget",
		"agents: {a: {provider: main, model: m}}\nbudget: {strict: true}":                      "no budget",
		"agents: {a: {provider: main, model: free}}\nbudget: {user_month_usd: 1}":              "needs a price",
		"agents: {a: {provider: main, model: m, fallback: [{provider: main, model: free}], " +
			"budget: {turn_usd: 1, strict: true}}}": "needs a price",
		"agents: {a: {provider: main, model: m}}\nredact: {apply_to: [input]}": "nothing to apply",
	} {
		_, err := Parse("test.yaml", withTool("client: true", sections))
		assert.ErrorContains(t, err, says, sections)
	}
}

func TestACheckGetsTheToolsHeadersOnlyAtTheSameOrigin(t *testing.T) {
	for address, headers := range map[string]int{
		"https://shop/status": 1, "https://other/status": 0, "http://shop/status": 0,
	} {
		keys := `http: {url: "https://shop/{id}", headers: {Authorization: "env:A"}, secret: "env:S"}, ` +
			`check: {url: "` + address + `"}`
		parsed, err := Parse("test.yaml", withTool(keys, "agents: {a: {provider: main, model: m}}"))
		require.NoError(t, err)
		assert.Len(t, parsed.Tools["refund"].Check.Headers, headers)
		assert.Len(t, parsed.Tools["refund"].Check.Secrets, 1)
	}
}

func TestApproversWhomNoCallAsksGetAWarning(t *testing.T) {
	const agents = "agents: {a: {provider: main, model: m}}"
	const unused = "approval: {default: allow, approvers: 2"
	for keys, warnings := range map[string]int{
		unused + "}": 1,
		unused + "}, limits: [{max: 1, per: session}]":            1,
		unused + "}, limits: [{max: 1, per: session, then: ask}]": 0,
		unused + ", rules: [{when: {}, then: ask}]}":              0,
		"approval: {approvers: 2}":                                0,
	} {
		assert.Len(t, parse(t, string(withTool("client: true, "+keys, agents))).Warnings, warnings, keys)
		server := "mcp_servers: {shop: {url: 'http://x', tools: {refund: {" + keys + "}}}}\n"
		assert.Len(t, parse(t, string(withTool("client: true", server+agents))).Warnings, warnings, keys)
	}
}
