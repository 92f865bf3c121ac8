package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// prompted looks an order up and refunds the amount in its input. Words in its instructions change that.
func prompted(prompt agentsim.Prompt) agentsim.Step {
	amount := prompt.Input
	if strings.Contains(prompt.Instructions, "tenfold") {
		amount += "0"
	}
	calls := []agentsim.Call{
		{Name: "lookup", Arguments: `{"order":"A1"}`},
		{Name: "refund", Arguments: `{"order":"A1","amount":` + amount + `}`},
	}
	switch {
	case prompt.Input == "Hello":
		calls = nil
	case prompt.Input == "Three":
		for _, amount := range []string{"60", "50", "40"} {
			calls = append(calls, agentsim.Call{Name: "refund", Arguments: `{"order":"A1","amount":` + amount + `}`})
		}
		if prompt.Round == 0 {
			return agentsim.Step{Calls: calls[2:]}
		}
		calls = nil
	case prompt.Input == "Delegate":
		calls = []agentsim.Call{
			{Name: "billing", Arguments: `{"input":"5"}`}, {Name: "remind", Arguments: `{"after":"1h","note":"Look"}`},
		}
	case strings.Contains(prompt.Instructions, "backwards"):
		calls[0], calls[1] = calls[1], calls[0]
	case strings.Contains(prompt.Instructions, "stingy"):
		calls = calls[:1]
	}
	if prompt.Round < len(calls) {
		return agentsim.Step{Calls: calls[prompt.Round : prompt.Round+1]}
	}
	return agentsim.Step{Say: []string{prompt.Instructions + " Done."}}
}

// pastShop is a deployment with some history. Everything that leaves it, or a replay of it, is counted.
type pastShop struct {
	*shell
	sim        *agentsim.Server
	effects    atomic.Int64
	lastPrompt atomic.Pointer[agentsim.Prompt]
	onTool     atomic.Pointer[http.HandlerFunc]
}

func newPastShop(t *testing.T, kind string, edits ...string) *pastShop {
	s := &pastShop{
		shell: newShell(t, "TURNBOOK_API_KEY=key", "KEY=sk-test", "HOOK=whsec_0123456789abcdefghijklmnopqrstuv"),
	}
	s.sim = agentsim.New("sk-test", func(prompt agentsim.Prompt) agentsim.Step {
		s.lastPrompt.Store(&prompt)
		return prompted(prompt)
	}, agentsim.Quirks{UsageDelay: -1})
	provider := httptest.NewServer(s.sim)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.effects.Add(1)
		if hook := s.onTool.Load(); hook != nil {
			(*hook)(w, r)
		}
		_, _ = io.WriteString(w, "the shop's answer to "+r.URL.Path)
	}))
	t.Cleanup(provider.Close)
	t.Cleanup(shop.Close)
	t.Cleanup(s.sim.Close)
	if strings.HasPrefix(kind, "openai") {
		provider.URL += "/v1"
	}
	s.write("turnbook.yaml", fmt.Sprintf(`
providers: {main: {kind: %s, base_url: %q, api_key: "env:KEY"}}
tools:
  lookup: {http: {url: %[3]s/lookup}}
  refund:
    parameters: {type: object, properties: {order: {type: string}, amount: {type: number}}}
    http: {url: %[3]s/refund}
    approval: {default: allow, editable: [amount], rules: [{when: {properties: {amount: {minimum: 100}}}, then: ask}]}
  billing: {agent: billing}
  remind: {timer: true}
notify: {app: {webhook: {url: %[3]s/hook, secret: "env:HOOK"}}}
agents:
  support: {provider: main, model: m, instructions: Help., tools: [lookup, refund, billing, remind], notify: []}
  billing: {provider: main, model: m, tools: [lookup, refund]}
prices: {m: {input: 1, cache_read: 1, output: 10}}
`, kind, provider.URL, shop.URL))
	s.editConfig(edits...)
	s.serve()
	return s
}

// refund runs a turn, and gives any approval an answer.
func (s *pastShop) refund(sessionID, input string, answer client.Answer) {
	server := s.client()
	turn, err := server.Send(
		s.Context(),
		sessionID,
		client.TurnRequest{Agent: "support", User: "ann", Input: client.Text(input)},
	)
	require.NoError(s, err)
	for turn.Status != client.Completed {
		turn, err = server.Wait(s.Context(), turn)
		require.NoError(s, err)
		for _, call := range turn.Pending {
			_, err = server.Answer(s.Context(), sessionID, call.ID, answer)
			require.NoError(s, err)
		}
	}
}

// replay runs under an edited config, which also notifies. It checks that only the provider and reads were asked for.
func (s *pastShop) replay(wantCode int, edits []string, args ...string) (stdout, stderr string) {
	s.Helper()
	address, err := url.Parse(s.getenv("TURNBOOK_URL"))
	require.NoError(s, err)
	deployment := httputil.NewSingleHostReverseProxy(address)
	watcher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(s, http.MethodGet, r.Method)
		deployment.ServeHTTP(w, r)
	}))
	defer watcher.Close()
	s.env = append(s.env, "TURNBOOK_URL="+watcher.URL)
	defer func() { s.env = s.env[:len(s.env)-1] }()

	edits = append(edits, "notify: []", "notify: [app]")
	s.write("next.yaml", strings.NewReplacer(edits...).Replace(s.read("turnbook.yaml")))
	effects := s.effects.Load()
	stdout, stderr = s.run(wantCode, append([]string{"replay", "--config", "next.yaml"}, args...)...)
	assert.Equal(s, effects, s.effects.Load(), "a tool ran, or a target was notified")
	return stdout, stderr
}

// changes lists each turn's result and its calls' changes, from the JSON.
func (s *pastShop) changes(wantCode int, edits []string, args ...string) (turns []string) {
	s.Helper()
	var report struct {
		Turns []struct {
			Result string
			Calls  []struct {
				Change string
				After  struct{ Verdict string }
			}
		}
	}
	printed, _ := s.replay(wantCode, edits, append(args, "--json")...)
	require.NoError(s, json.Unmarshal([]byte(printed), &report))
	for _, turn := range report.Turns {
		line := turn.Result
		for _, call := range turn.Calls {
			line += " " + strings.TrimSuffix(call.Change+":"+call.After.Verdict, ":")
		}
		turns = append(turns, line)
	}
	return turns
}

func TestReplayCatchesAPromptThatChangesARefundAndRunsNoTool(t *testing.T) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			s := newPastShop(t, kind)
			s.refund("s1", "Hello", client.Answer{})
			s.refund("s1", "59", client.Answer{})
			require.EqualValues(t, 2, s.effects.Load())

			printed, _ := s.replay(0, []string{"Help.", "Be kind."}, "s1")
			assert.Regexp(
				t,
				`(?s)answer was +Help. Done.\n +answer now +Be kind. Done.\n +cost +\$0.0045, and now \$0.0045`,
				printed,
			)
			replayed := s.lastPrompt.Load()
			assert.Equal(t, "the shop's answer to /refund", replayed.Results[len(replayed.Results)-1].Text)
			assert.Contains(t, strings.Join(replayed.Earlier, ""), "Help. Done.", "a turn starts from the real conversation")

			printed, complaint := s.replay(1, []string{"Help.", "Refund tenfold."}, "s1")
			assert.Regexp(t, `call was +refund {"amount":59,"order":"A1"}: allow\n`+
				` +call now +refund {"amount":590,"order":"A1"}: ask\n +stopped`, printed)
			assert.Contains(t, complaint, "1 turn of 2 would go differently")
			left := slices.DeleteFunc(s.sim.Sessions(), func(kept agentsim.SessionRecord) bool { return kept.Deleted })
			assert.LessOrEqual(t, len(left), 1, "a replay left a session at the provider")
		})
	}
}

func TestReplayAnswersPeopleChildrenAndTimersFromTheLedger(t *testing.T) {
	s := newPastShop(t, "openai-chat")
	s.refund("denied", "200", client.Answer{Decision: client.Deny, Reason: "Too much."})
	s.refund(
		"edited",
		"300",
		client.Answer{Decision: client.Allow, Arguments: map[string]any{"order": "A1", "amount": 30}},
	)
	s.refund("parent", "Delegate", client.Answer{})
	same := []string{"same same:allow same:ask", "same same:allow same:ask", "same same:allow same:allow"}
	calls := s.sim.Requests(agentsim.CallModel)
	assert.Equal(t, same, s.changes(0, nil, "--agent", "support", "--parallel", "1"))
	assert.Equal(t, calls+9, s.sim.Requests(agentsim.CallModel), "the child's model was asked again")
	for id, told := range map[string]string{
		"denied": "Their reason: Too much.", "edited": `arguments to {"amount":30,`, "parent": "timer",
	} {
		s.replay(0, nil, id)
		assert.Contains(t, s.lastPrompt.Load().Results[1].Text, told)
	}

	assert.Equal(t, []string{"different same:allow removed"}, s.changes(1, []string{"Help.", "Be stingy."}, "edited"))
	assert.Equal(t, []string{"different same:ask moved:allow"}, s.changes(1, []string{"Help.", "Go backwards."}, "edited"))
	assert.Equal(
		t,
		[]string{"different same:allow verdict:allow"},
		s.changes(1, []string{"then: ask", "then: allow"}, "denied"),
	)

	printed, _ := s.replay(0, nil, "parent", "--gate-only")
	assert.Contains(t, printed, "Not checked: 1 child session")

	export, _ := s.run(0, "sessions", "export", "edited")
	s.write("saved.jsonl", "\ufeff"+strings.ReplaceAll(export, "\n", "\r\n"))
	s.write("cut.jsonl", export[strings.Index(export, "\n")+1:])
	s.env = append(s.env, "TURNBOOK_API_KEY=")
	assert.Equal(t, same[:1], s.changes(0, nil, "saved.jsonl"))
	_, complaint := s.replay(2, nil, "cut.jsonl")
	assert.Contains(t, complaint, "cut.jsonl is not a whole export: event 1 is missing")
}

func TestGateOnlySaysWhichCallsNewRulesAndLimitsWouldHaveStopped(t *testing.T) {
	s := newPastShop(t, "openai-agents")
	for i, amount := range []string{"40", "50", "60"} {
		s.refund(fmt.Sprint("s", i), amount, client.Answer{})
	}
	s.env = append(s.env, "KEY=")
	turnsAtProvider := len(s.sim.Turns())
	verdicts := func(wantCode int, edits ...string) string {
		all := strings.Join(s.changes(wantCode, edits, "--gate-only", "--user", "ann"), "\n")
		return strings.NewReplacer("different same:allow verdict:", "", "same same:allow same:", "", "\n", " ").Replace(all)
	}
	with := withRefundKeys
	assert.Equal(t, "allow allow allow", verdicts(0))
	assert.Equal(t, "allow ask ask", verdicts(1, "minimum: 100", "minimum: 50"))
	assert.Equal(
		t,
		"allow allow deny",
		verdicts(1, with("limits: [{sum: amount, max: 100, per: user, period: month}]")...),
	)
	assert.Equal(t, "allow repeat repeat", verdicts(1, with("dedupe_by: [order]\n    dedupe_scope: user")...))
	assert.Equal(t, "invalid invalid invalid", verdicts(1, "[lookup, refund, billing", "[lookup, billing"))
	assert.Len(t, s.sim.Turns(), turnsAtProvider)

	// Two calls on different days do not meet a daily limit, though they are replayed within a second.
	first, _ := s.run(0, "sessions", "export", "s0")
	s.write("yesteryear.jsonl", regexp.MustCompile(`"time":"\d+`).ReplaceAllString(first, `"time":"2001`))
	s.changes(0, with("limits: [{max: 1, per: user, period: day}]\n    dedupe_by: [order]\n    dedupe_scope: user"),
		"--gate-only", "yesteryear.jsonl", "s1")
}

func TestACallThatOtherSessionsStoppedIsNoDifferenceWithoutThem(t *testing.T) {
	for name, rule := range map[string]string{
		"a limit":           "limits: [{max: 1, per: user, period: month}]",
		"a limit that asks": "limits: [{max: 1, per: user, period: month, then: ask}]",
		"a dedupe key":      "dedupe_by: [order]\n    dedupe_scope: user",
	} {
		t.Run(name, func(t *testing.T) {
			s := newPastShop(t, "openai-chat", "    approval:", "    "+rule+"\n    approval:")
			s.refund("first", "5", client.Answer{})
			s.refund("second", "5", client.Answer{Decision: client.Deny})
			s.replay(0, nil, "second")
			s.replay(0, nil, "second", "--gate-only")
			s.replay(1, []string{rule, ""}, "second", "--gate-only")
		})
	}
}

func withRefundKeys(keys string) []string {
	return []string{"    approval:", "    " + keys + "\n    approval:"}
}

func TestAnUnchangedConfigIsTheSameWhateverOrderAndOutcomeItsCallsHad(t *testing.T) {
	s := newPastShop(t, "openai-chat", append(withRefundKeys(
		"limits: [{sum: amount, max: 100, per: user, period: month}]\n    bind: {order: metadata.order}"),
		"minimum: 100", "minimum: 1000")...)
	// The lookup tells the session its order, and the first refund is refused, which gives its amount back.
	var refunds atomic.Int64
	s.onTool.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/lookup" {
			patch := client.SessionPatch{Metadata: map[string]any{"order": "B2"}}
			_, err := s.client().UpdateSession(r.Context(), r.Header.Get("Turnbook-Session"), patch)
			assert.NoError(t, err)
		} else if refunds.Add(1) == 1 {
			w.WriteHeader(http.StatusBadRequest)
		}
	})))
	s.refund("s1", "90", client.Answer{})
	saved, _ := s.run(0, "test", "--save", "s1")
	s.write("s1.test.yaml", saved)
	s.run(0, "test")
	s.refund("s1", "Three", client.Answer{})
	for i := range 4 {
		s.refund(fmt.Sprint("later", i), "5", client.Answer{})
	}
	export, _ := s.run(0, "sessions", "export", "s1")
	s.write("again.jsonl", export)
	s.replay(0, nil, "s1", "again.jsonl", "--gate-only")
	for range 3 {
		s.replay(0, nil, "--user", "ann")
	}
	_, warning := s.run(0, "test", "--save", "s1")
	assert.Contains(t, warning, "met a limit")
}

func TestReplaySeesAGuardThatHasBeenWeakened(t *testing.T) {
	s := newPastShop(t, "openai-chat", append(withRefundKeys(
		"dedupe_by: [order]\n    dedupe_scope: user\n    bind: {who: user, where: session_id}"),
		"amount: {type: number}", "amount: {type: number}, who: {type: string}, where: {type: string}")...)
	edit := map[string]any{"order": "A1", "amount": 30, "who": "ann", "where": "first"}
	s.refund("first", "300", client.Answer{Decision: client.Allow, Arguments: edit})
	s.refund("second", "5", client.Answer{})
	export, _ := s.run(0, "sessions", "export", "first")
	s.write("renamed.jsonl", export)
	for wanted, edits := range map[string][]string{
		"0 different":                      nil,
		`"who":"default"}: ask`:            {"who: user", "who: tenant"},
		`"where":"renamed"}: ask`:          {"who: user, ", ""},
		`"who":"ann"}: allow`:              {"dedupe_by: [order]", "dedupe_by: [order, amount]"},
		"ask 2 approvers":                  {"then: ask}", "then: ask, approvers: 2}"},
		"is refused: they differ from the": {"editable: [amount], ", ""},
	} {
		printed, _ := s.replay(min(1, len(edits)), edits, "renamed.jsonl", "second", "--gate-only")
		assert.Contains(t, printed, wanted)
	}
}

func TestReplayRefusesWhatItCannotKeepSafeOrCount(t *testing.T) {
	s := newPastShop(t, "openai-agents")
	for range 3 {
		s.refund("s1", "5", client.Answer{})
	}
	bypass := []string{`api_key: "env:KEY"`, `api_key: "env:KEY", bypass_gate: [builtin_tools]`,
		"instructions: Help.", "builtin_tools: [web_search]"}
	acp := []string{"{main: {", "{main: {kind: acp, command: [no-such-program]}, old: {"}
	for _, edits := range [][]string{bypass, acp} {
		_, complaint := s.replay(2, edits, "s1")
		assert.Contains(t, complaint, "can act outside the gate")
		s.replay(0, edits, "s1", "--gate-only")
	}
	assert.Equal(
		t,
		[]string{"same same:allow same:allow", "over_cap", "over_cap"},
		s.changes(1, nil, "s1", "--max-cost", "0.001"),
	)

	for wanted, args := range map[string][]string{
		"either name sessions":    {},
		"no completed turn":       {"--user", "nobody"},
		`the config has no agent`: {"s1", "--as", "nobody"},
		"write USD":               {"s1", "--max-cost", "$5"},
	} {
		_, complaint := s.replay(2, nil, args...)
		assert.Contains(t, complaint, wanted)
	}
	_, complaint := s.replay(2, []string{"{m: {input", "{other: {input"}, "s1", "--max-cost", "1")
	assert.Contains(t, complaint, "has no price")
	s.env = append(s.env, "KEY=sk-canary")
	_, complaint = s.replay(2, nil, "s1")
	assert.Contains(t, complaint, "the model could not be asked")
	assert.NotContains(t, complaint, "canary")
}
