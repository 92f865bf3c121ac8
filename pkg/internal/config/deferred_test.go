package config

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// chainOf has agents a0, a1 and so on, of which each calls the next.
func chainOf(levels int, last string) string {
	tools, agents := "tools:\n", "agents:\n"
	for i := range levels {
		tools += fmt.Sprintf("  t%d: {agent: a%d}\n", i, i+1)
		agents += fmt.Sprintf("  a%d: {provider: main, model: m, tools: [t%[1]d]}\n", i)
	}
	return tools + agents + fmt.Sprintf("  a%d: {provider: main, model: m, tools: [%s]}\n", levels, last)
}

func TestAMistakeInAChildATimerAScheduleOrARateNamesItsCause(t *testing.T) {
	const providers = "prices: {m: {input: 1, output: 1}}\nproviders:\n" +
		"  main: {kind: openai-chat, api_key: 'env:KEY'}\n  hosted: {kind: openai-agents, api_key: 'env:KEY'}\n"
	const agent = "agents: {a: {provider: main, model: m}}\n"
	rate := func(limits string) string {
		return "  paced: {kind: openai-chat, api_key: 'env:KEY', limits: {" + limits + "}}\n" + agent
	}
	schedule := func(keys string) string { return agent + "schedules: {s: {input: hi, " + keys + "}}" }
	calling := func(budget, child string) string {
		return "tools: {t: {agent: b}}\nagents: {a: {provider: main, model: m, tools: [t], budget: {" + budget + "}}, b: {" +
			child + "}}"
	}
	parse(t, providers+chainOf(maxAgentDepth, ""))
	for text, says := range map[string]string{
		chainOf(maxAgentDepth+1, ""):                                           "over the limit of 4 levels",
		chainOf(1, "t0"):                                                       "a1 calls a1, and that is a cycle",
		chainOf(3, "t0"):                                                       "which calls a1, and that is a cycle",
		agent + "tools: {t: {agent: b}}":                                       `there is no agent "b"; use one of: a`,
		agent + "tools: {t: {agent: a, timeout: 1m}}":                          "takes no timeout",
		agent + "tools: {t: {timer: true, parameters: {type: object}}}":        "takes no parameters",
		calling("turn_usd: 1", "provider: main, model: unpriced"):              "has a model with no price",
		calling("turn_usd: 1, strict: true", "provider: hosted, model: m"):     "cannot keep a strict budget",
		rate("batch_share: 0.5"):                                               "there is no rate",
		rate("requests_per_minute: 0"):                                         "requests_per_minute: ",
		rate("requests_per_minute: 5, batch_share: 70"):                        "use a number from 0.01 to 1",
		schedule("agent: a"):                                                   "cron is missing",
		schedule("agent: a, cron: '0 0 9 * * *'"):                              "schedules.s.cron: ",
		schedule("agent: a, cron: '0 9 30 2 *'"):                               "schedules.s.cron: ",
		schedule("agent: b, cron: '@daily'"):                                   `there is no agent "b"`,
		schedule("agent: a, cron: '@daily', timezone: Berlin"):                 "use an IANA name",
		schedule("agent: a, cron: '@daily'") + "\nbudget: {user_month_usd: 1}": "user is needed",
	} {
		_, err := Parse("turnbook.yaml", []byte(providers+text))
		assert.ErrorContains(t, err, says, text)
	}
}
