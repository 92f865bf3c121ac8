package gate

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func judgeUnder(t *testing.T, keys, user, arguments string) session.CallRequest {
	present, err := config.Parse("test.yaml", fmt.Appendf(nil, `
providers: {main: {kind: openai-chat, api_key: "env:KEY"}}
tools:
  refund: {%s, client: true,
    parameters: {type: object, properties: {sum: {}, order: {}, customer: {}, count: {type: integer}}}}
agents: {support: {provider: main, model: m, tools: [refund]}}`, keys))
	require.NoError(t, err)
	setting := Setting{Config: present, Ref: session.Ref{Tenant: "acme", ID: "s1"}, User: user}
	setting.Metadata = event.Metadata{"count": []byte(`"many"`)}
	return New(present.Agents["support"]).Judge(provider.Call{Name: "refund", Arguments: arguments}, setting)
}

func TestAnAmountThatIsNotAPlainNumberFailsClosed(t *testing.T) {
	const asking = "limits: [{sum: sum, max: 5, per: tenant, period: day, then: ask}]"
	for _, arguments := range []string{
		`{}`, `{"sum":null}`, `{"sum":"3"}`, `{"sum":[3]}`, `{"sum":true}`, `{"sum":-1}`, `{"sum":-1e-9}`,
		`{"sum":1e999999999}`, `{"sum":1e-999999999}`, `{"sum":1,"SUM":900}`, `{"sum":1,"ſum":900}`,
	} {
		verdict := judgeUnder(t, asking, "", arguments).Verdict
		assert.Contains(t, []event.Verdict{event.Deny, event.Malformed}, verdict, arguments)
	}
	for arguments, want := range map[string]string{
		`{"sum":0}`: "0", `{"sum":-0}`: "0", `{"sum":1e2}`: "100", `{"sum":0.10}`: "0.1", `{"sum":1,"sum":7}`: "7",
		`{"sum":9007199254740993}`: "9007199254740993",
	} {
		assert.Equal(t, want, judgeUnder(t, asking, "", arguments).Terms.Limits[0].Amount.String(), arguments)
	}
}

func TestWhateverIsPerUserRefusesASessionWithoutOne(t *testing.T) {
	for _, keys := range []string{
		"limits: [{max: 5, per: user, period: day}]", "dedupe_by: [order], dedupe_scope: user", "bind: {customer: user}",
	} {
		assert.Equal(t, event.Deny, judgeUnder(t, keys, "", `{"order":"A"}`).Verdict, keys)
		assert.Equal(t, event.Allow, judgeUnder(t, keys, "ann", `{"order":"A"}`).Verdict, keys)
	}
}

func TestACallThatDoesNotSayWhatItCountsForIsDenied(t *testing.T) {
	for _, keys := range []string{
		"limits: [{max: 5, per: arguments.order, period: day, then: ask}]",
		"dedupe_by: [order], dedupe_scope: tenant",
		"dedupe_by: [order, customer], dedupe_scope: user",
	} {
		for _, arguments := range []string{`{}`, `{"order":null,"sum":1}`} {
			request := judgeUnder(t, keys, "ann", arguments)
			assert.Equal(t, event.Deny, request.Verdict, keys)
			assert.Contains(t, request.Reason, "order", keys)
		}
		assert.Equal(t, event.Allow, judgeUnder(t, keys, "ann", `{"order":0}`).Verdict, keys)
	}
	assert.Equal(t, event.Allow, judgeUnder(t, "dedupe_by: [order]", "ann", `{}`).Verdict)
}

func TestTheModelIsToldWhichArgumentsItCannotCorrect(t *testing.T) {
	request := judgeUnder(t, "bind: {count: metadata.count}", "", `{}`)
	assert.Equal(t, event.Malformed, request.Verdict)
	assert.Contains(t, request.Reason, "The session sets count")
}

func TestALimitPerArgumentComparesAsDedupeDoes(t *testing.T) {
	subject := func(arguments string) string {
		return judgeUnder(t, "limits: [{max: 5, per: arguments.order, period: day}]", "", arguments).Terms.Limits[0].Subject
	}
	assert.Equal(t, subject(`{"order":10}`), subject(`{"order":1e1,"sum":2}`))
	assert.NotEqual(t, subject(`{"order":10}`), subject(`{"order":"10"}`))
}

// A counter is stored under this, so it must never change.
func TestTheNamesOfCountersArePinned(t *testing.T) {
	keys := "limits: [{sum: sum, max: 5, per: user, period: day}], dedupe_by: [order], dedupe_scope: user"
	terms := judgeUnder(t, keys, "ann", `{"sum":1,"order":"A"}`).Terms
	at := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	assert.Equal(
		t,
		"fndkhd73y4rqqc8yrgv7qf94 64v8gny6bmphyk13m2tf9bax rx7htggbev24ew5w2vcmg76v",
		fmt.Sprint(terms.Limits[0].Key(at).ID, " ", terms.Dedupe.ID, " ", session.SpendingKey("ann", at).ID),
	)
}

func TestRulesSeeTheBoundValueAndNotTheModels(t *testing.T) {
	keys := `bind: {customer: tenant, order: session_id}, ` +
		`approval: {rules: [{when: {properties: {customer: {const: acme}}}, then: ask}]}`
	request := judgeUnder(t, keys, "", `{"customer":"other","sum":1.50}`)
	assert.Equal(t, `{"customer":"acme","order":"s1","sum":1.50}`, string(request.Arguments))
	assert.Equal(t, event.Ask, request.Verdict)
	assert.Equal(t, event.Deny, judgeUnder(t, keys, "", `{"Customer":"other"}`).Verdict)
}

func TestApproversWithoutADefaultAskUnlessARuleDoes(t *testing.T) {
	const small = "{when: {properties: {sum: {maximum: 5}}}, then: allow}"
	const large = "{when: {properties: {sum: {minimum: 50}}}, then: ask}"
	for rules, approvers := range map[string]int{"": 2, small: 2, small + ", " + large: 0} {
		request := judgeUnder(t, "approval: {approvers: 2, rules: ["+rules+"]}", "", `{"sum":10}`)
		assert.Equal(t, approvers, request.Terms.Approvers, rules)
	}
}
