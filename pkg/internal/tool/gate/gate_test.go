package gate

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// agentWith returns an agent whose one tool, refund, has some keys. agentKeys are added to the agent's own.
func agentWith(t *testing.T, toolKeys, agentKeys string) config.Agent {
	parsed, err := config.Parse("test.yaml", fmt.Appendf(nil, `
providers: {main: {kind: openai-chat, api_key: "env:KEY"}}
tools:
  refund: {
    http: {url: "http://shop.invalid"},
    parameters: {type: object, properties: {order_id: {type: string}, amount: {}}, required: [order_id]},
    %s}
agents: {support: {provider: main, model: m, tools: [refund], %s}}`, toolKeys, agentKeys))
	require.NoError(t, err)
	return parsed.Agents["support"]
}

func judge(agent config.Agent, amount string) session.CallRequest {
	return New(
		agent,
	).Judge(
		provider.Call{Name: "refund", Arguments: `{"order_id": "A", "amount": ` + amount + `}`},
		noTerms,
	)
}

var noTerms = Setting{Config: &config.Config{}}

const rules = `approval: {default: ask, rules: [
	{when: {properties: {amount: {maximum: 10}}}, then: allow},
	{when: {properties: {amount: {minimum: 1000}}}, then: deny}]}`

func TestTheFirstRuleThatMatchesDecides(t *testing.T) {
	agent := agentWith(t, rules, "")
	for amount, want := range map[string]event.Verdict{"10": event.Allow, "10.01": event.Ask, "1e3": event.Deny} {
		assert.Equal(t, want, judge(agent, amount).Verdict, amount)
	}
}

func TestAnArgumentOfAnotherTypeOrLeftOutEarnsNoAllow(t *testing.T) {
	agent := agentWith(t, `approval: {default: ask, rules: [
		{when: {anyOf: [{properties: {amount: {properties: {cents: {maximum: 9}}}}}]}, then: allow}]}`, "")
	assert.Equal(t, event.Allow, judge(agent, `{"cents":5}`).Verdict)
	for _, amount := range []string{`{"cents":"9999"}`, `{}`, `9999`} {
		assert.Equal(t, event.Ask, judge(agent, amount).Verdict, amount)
	}
}

func TestARuleThatCannotBeCheckedDenies(t *testing.T) {
	agent := agentWith(
		t,
		"approval: {default: allow, rules: [{when: {properties: {amount: {minimum: 100}}}, then: ask}]}",
		"",
	)
	assert.Equal(t, event.Deny, judge(agent, "1e9999999").Verdict)
}

func TestAnAgentsDefaultIsForTheToolsThatNameNoVerdict(t *testing.T) {
	for _, fallback := range []event.Verdict{event.Allow, event.Ask, event.Deny} {
		agentKeys := "approval: " + string(fallback)
		assert.Equal(t, fallback, judge(agentWith(t, "", agentKeys), "1").Verdict)
		assert.Equal(t, event.Ask, judge(agentWith(t, "approval: ask", agentKeys), "1").Verdict)
		assert.Equal(t, event.Deny, judge(agentWith(t, "approval: deny", agentKeys), "1").Verdict)
	}
}

func TestAMalformedCallIsToldWhy(t *testing.T) {
	g := New(agentWith(t, "", ""))
	for reason, call := range map[string]provider.Call{
		`There is no tool "wipe"`:     {Name: "wipe"},
		"not usable JSON":             {Name: "refund", Arguments: `{"order_id": "A`},
		"do not match its parameters": {Name: "refund", Arguments: `{"order_id": 7}`},
	} {
		request := g.Judge(call, noTerms)
		assert.Equal(t, event.Malformed, request.Verdict)
		assert.Contains(t, request.Reason, reason)
		assert.True(t, json.Valid(request.Arguments), "the ledger holds only JSON")
	}
}

func TestARuleSeesTheSameArgumentsThatWillRun(t *testing.T) {
	request := judge(agentWith(t, rules, ""), `1, "amount": 5000.0`)
	assert.Equal(t, event.Deny, request.Verdict)
	assert.Equal(t, `{"amount":5000.0,"order_id":"A"}`, string(request.Arguments))
}

func TestAProvidersVerdictOnlyMakesOursStricter(t *testing.T) {
	for _, test := range []struct{ ours, theirs, want event.Verdict }{
		{event.Allow, event.Ask, event.Ask},
		{event.Allow, "something new", event.Ask},
		{event.Allow, event.Deny, event.Deny},
		{event.Ask, event.Allow, event.Ask},
		{event.Deny, event.Allow, event.Deny},
		{event.Deny, event.Ask, event.Deny},
	} {
		g := New(agentWith(t, "approval: "+string(test.ours), ""))
		request := g.Judge(provider.Call{Name: "refund", Arguments: `{"order_id": "A"}`, Verdict: test.theirs}, noTerms)
		assert.Equal(t, test.want, request.Verdict, "%+v", test)
	}
}

func TestADedupeKeyFollowsTheValueAndNotItsSpelling(t *testing.T) {
	agent := agentWith(t, "dedupe_by: [amount]", "")
	key := judge(agent, "10").DedupeKey
	for amount, same := range map[string]bool{"10.0": true, "1e1": true, "11": false, `"10"`: false} {
		assert.Equal(t, same, judge(agent, amount).DedupeKey == key, amount)
	}
}

func TestThePresentDefinitionCanStillDenyACall(t *testing.T) {
	request := event.ToolRequested{ToolName: event.ToolName{Name: "refund"}, Arguments: []byte(`{"amount":5000}`)}
	_, denial := Recheck(new(agentWith(t, "approval: ask", "")), request, noTerms)
	assert.Nil(t, denial)
	for _, current := range []*config.Agent{new(agentWith(t, rules, "")), {}, nil} {
		_, denial := Recheck(current, request, noTerms)
		assert.Equal(t, event.OutcomeDenied, denial.Outcome)
	}
}
