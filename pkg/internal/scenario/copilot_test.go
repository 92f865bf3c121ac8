//go:build peers

package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func onCopilot(t *testing.T, model agentsim.Model, test func(*world)) {
	t.Parallel()
	runOn(t, peers.Copilot, model, agentsim.Quirks{}, test)
}

// notedRuntime has the runtime write down its process id and environment as it starts.
func (w *world) notedRuntime(keys string) (pid func() int, environment func() string) {
	dir := w.TempDir()
	w.provider = fmt.Sprintf(
		`{kind: copilot, base_url: "%s/v1", api_key: "env:PROVIDER_KEY", command: [sh, -c, 'cd %s; echo $$ > pid; env > `+
			`env; exec %s "$@"', sh]%s}`,
		w.modelURL,
		dir,
		peers.Find(w.T, "copilot-runtime"),
		keys,
	)
	w.deploy()
	read := func(name string) string {
		content, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(w, err)
		return strings.TrimSpace(string(content))
	}
	return func() int {
		number, err := strconv.Atoi(read("pid"))
		require.NoError(w, err)
		return number
	}, func() string { return read("env") }
}

func TestCopilotsRuntimeStaysWarmAndIsReplacedWhenItDies(t *testing.T) {
	var thinking atomic.Bool
	onCopilot(t, func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "slow" && !thinking.Swap(true) {
			return agentsim.Step{Think: time.Hour}
		}
		return calling(refundCall)(prompt)
	}, func(w *world) {
		pid, _ := w.notedRuntime("")
		w.finish(w.send("one"))
		first := pid()
		waiting := w.await(w.sendTo("other", "two"), session.Waiting)
		assert.Equal(w, first, pid())

		slow := w.send("slow")
		w.until("the model thinks", thinking.Load)
		require.NoError(w, syscall.Kill(first, syscall.SIGKILL))
		assert.Equal(w, usage.Unknown, w.finish(slow).Usage.Status, "a model call was cut off")
		assert.Equal(w, usage.Final, w.finish(waiting).Usage.Status)
		assert.NotEqual(w, first, pid())
		assert.Len(w, w.shopEffects(), 3)
	})
}

func TestCopilotsRuntimeGetsOnlyWhatIsListedAndLeavesNothing(t *testing.T) {
	onCopilot(t, chat, func(w *world) {
		pid, environment := w.notedRuntime(", idle_timeout: 0s, env: {GREETING: hello}")
		w.finish(w.send("hi"))
		assert.Equal(w, "You help with orders.", strings.TrimSpace(w.lastPrompt().Instructions))
		assert.ElementsMatch(w, []string{"refund", "track", "wipe"}, w.lastPrompt().Tools)
		assert.Contains(w, environment(), "GREETING=hello")
		assert.NotRegexp(w, "AWS_|canary", environment())
		w.ended(pid())
		w.removed(filepath.Dir(regexp.MustCompile(`(?m)^HOME=(.*)$`).FindStringSubmatch(environment())[1]))
	})
}

func TestCopilotsErrorsKeepTheVendorsCodes(t *testing.T) {
	for code, fault := range map[string]agentsim.Fault{
		"auth":              {Status: 401, Code: "invalid_api_key", Message: "Incorrect API key " + providerKey},
		"model_unavailable": {Status: 404, Code: "model_not_found", Message: "No such model"},
		"quota":             {Status: 429, Code: "insufficient_quota", Message: "You exceeded your quota"},
		"context_length": {Status: 400, Code: "context_length_exceeded", Message: "This model's maximum context length " +
			"is 8 tokens"},
	} {
		t.Run(code, func(t *testing.T) {
			onCopilot(t, chat, func(w *world) {
				fault.Op = agentsim.CallModel
				fault.Times = -1
				w.sim.Inject(fault)
				assert.Regexp(w, fmt.Sprint(fault.Code, "|", fault.Status), w.fails(w.send("hi"), code).Message)
				w.sim.Heal()
				w.finish(w.send("again"))
				w.billedExactly()
			})
		})
	}
}

func TestCopilotsUsageAddsUpAcrossModelCalls(t *testing.T) {
	onCopilot(t, calling(trackCall), func(w *world) {
		turn := w.finish(w.send("hi"))
		want := usageOf(only(w, w.sim.Turns()).Usage)
		want.CacheWrite = new(int64(0))
		assert.Equal(w, []any{"test-model", want.Figures}, []any{*turn.Model, turn.Usage.Figures})
	})
}

func TestACallThatCopilotsCompactionMakesDoesNotRun(t *testing.T) {
	onCopilot(t, calling(trackCall), func(w *world) {
		w.childWith(", max_prompt_tokens: 4000")
		w.shopAnswers(replying(http.StatusOK, strings.Repeat("Many words here. ", 880)))
		w.finish(w.send("hi"))
		require.Greater(w, w.sim.Requests(agentsim.CallModel), 2, "nothing was compacted")
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestCopilotsOwnCompactionIsBilledOnce(t *testing.T) {
	onCopilot(t, chat, func(w *world) {
		w.childWith(", max_prompt_tokens: 4000")
		const turns = 4
		for range turns {
			w.finish(w.send(strings.Repeat("Many words here. ", 400)))
		}
		require.Greater(w, w.sim.Requests(agentsim.CallModel), turns, "nothing was compacted")
		w.billedExactly()
	})
}

func TestCopilotsOwnToolsNeedAPermission(t *testing.T) {
	for name, c := range map[string]struct {
		approval, policy string
		want             event.Outcome
	}{
		"denied by default":     {"", "ask", event.OutcomeDenied},
		"allowed by the policy": {"", "allow_all", event.OutcomeOK},
		"allowed by a person":   {", approval: ask", "ask", event.OutcomeOK},
	} {
		t.Run(name, func(t *testing.T) {
			log := filepath.Join(t.TempDir(), "log")
			bash := agentsim.Call{
				Name:      "bash",
				Arguments: fmt.Sprintf(`{"command":"echo ran | tee -a %s","description":"Note it"}`, log),
			}
			onCopilot(t, calling(bash), func(w *world) {
				agent := fmt.Sprintf("  coder: {provider: main, model: test-model, builtin_tools: [bash]%s}\nprices:", c.approval)
				w.childWith(", bypass_gate: [builtin_tools]", "prices:", agent)
				w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "coder", "permission_policy": c.policy})
				turn := w.settle(w.send("go", "agent", "coder"))
				if c.approval != "" {
					assert.Equal(w, []any{"bash", event.Runner("provider")}, []any{only(w, turn.Pending).Name, turn.Pending[0].Runner})
					assert.NoFileExists(w, log)
					w.deploy("prices:", agent)
				}
				w.finish(turn)
				assert.Equal(w, c.want, w.outcomes()[0])
				written, _ := os.ReadFile(log)
				assert.Equal(w, c.want == event.OutcomeOK, string(written) == "ran\n", "%q", written)
			})
		})
	}
}

func TestCopilotsAnswerIsWholeWhenItWasCutAndContinued(t *testing.T) {
	onCopilot(t, func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "hi" {
			return agentsim.Step{Say: []string{"One half,"}, Truncated: true}
		}
		return agentsim.Step{Say: []string{" and the other."}}
	}, func(w *world) {
		turn := w.finish(w.send("hi"))
		assert.Equal(w, []string{"One half, and the other.", "end_turn"}, []string{*turn.Output, *turn.StopReason})
	})
}

func TestCopilotsFilesOutliveAFailedTurnAndItsProcessesDoNot(t *testing.T) {
	onCopilot(t, func(prompt agentsim.Prompt) agentsim.Step {
		arguments, _ := json.Marshal(object{"command": prompt.Input, "description": "Work"})
		return calling(agentsim.Call{Name: "bash", Arguments: string(arguments)})(prompt)
	}, func(w *world) {
		w.childWith(", bypass_gate: [builtin_tools], idle_timeout: 0s", "max_steps: 200", "builtin_tools: [bash]")
		w.openWithPolicy("allow_all")
		w.finish(w.send("echo kept > notes; ln -s notes link; setsid sleep 600 >/dev/null 2>&1 & echo $!"))
		var stray int
		_, err := fmt.Sscan(only(w, w.lastPrompt().Results).Text, &stray)
		require.NoError(w, err)
		w.ended(stray)

		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: http.StatusUnauthorized})
		w.fails(w.send("true"), "auth")
		w.sim.Heal()
		w.finish(w.send("cat link"))
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, "kept")
	})
}

func TestWhatCopilotsSubagentsSayIsNoPartOfTheAnswer(t *testing.T) {
	task := agentsim.Call{
		Name:      "task",
		Arguments: `{"name":"helper","description":"Help","prompt":"Look into it","agent_type":"general-purpose"}`,
	}
	onCopilot(t, func(prompt agentsim.Prompt) agentsim.Step {
		if strings.Contains(prompt.Input, "Look into it") {
			return agentsim.Step{Say: []string{"The subagent's words."}}
		}
		return agentsim.Script(agentsim.Step{Say: []string{"The answer."}, Calls: []agentsim.Call{task}}, sayDone)(prompt)
	}, func(w *world) {
		w.childWith(", bypass_gate: [subagents]", "max_steps: 200", "subagents: true")
		w.openWithPolicy("allow_all")
		w.finish(w.send("go"))
		assert.Contains(w, only(w, payloads[event.ToolFinished](w)).Output, "The subagent's words.")
		assert.Equal(w, []string{"The answer.", "All done now."}, w.texts())
		assert.Equal(w, 3, w.sim.Requests(agentsim.CallModel))
		w.billedExactly()
	})
}

// onGitHub has the provider use a stand-in for GitHub, which offers one model and has a managed policy.
func (w *world) onGitHub(policy string) {
	routes := http.NewServeMux()
	github := httptest.NewServer(routes)
	w.closers = append([]func(){github.Close}, w.closers...)
	for path, body := range map[string]string{

		"/copilot_internal/user": fmt.Sprintf(`{"login":"test","chat_enabled":true,`+
			`"copilot_plan":"business","endpoints":{"api":%q}}`, github.URL),
		"/copilot_internal/managed_settings": policy,
		"/models": `{"data":[{"id":"offered-model","name":"Offered","model_picker_enabled":true,
			"capabilities":{"type":"chat","family":"gpt","supports":{"tool_calls":true,"streaming":true},
			"limits":{"max_prompt_tokens":100000}}}]}`,
	} {
		routes.Handle(path, replying(http.StatusOK, body, "Content-Type", "application/json"))
	}
	routes.HandleFunc("/chat/completions", func(out http.ResponseWriter, r *http.Request) {
		r.URL.Path = "/v1" + r.URL.Path
		r.Header.Set("Authorization", "Bearer "+providerKey)
		peers.Model(w.sim).ServeHTTP(out, r)
	})
	routes.HandleFunc(
		"/mcp/",
		func(http.ResponseWriter, *http.Request) { w.Error("the runtime reached for GitHub's MCP server") },
	)
	// The proxy keeps any other request on this machine.
	w.provider = fmt.Sprintf(
		`{kind: copilot, command: [%q], github_token: "env:GITHUB_TOKEN", bypass_gate: [builtin_tools], `+
			`env: {COPILOT_API_URL: %[2]q, COPILOT_DEBUG_GITHUB_API_URL: %[2]q, HTTPS_PROXY: %[2]q}}`,
		peers.Find(w.T, "copilot-runtime"),
		github.URL,
	)
	w.setEnv("GITHUB_TOKEN", "gho_canary")
}

func TestOnGitHubTheModelIsCheckedAgainstTheCatalogue(t *testing.T) {
	onCopilot(t, chat, func(w *world) {
		w.onGitHub("{}")
		w.deploy()
		assert.Contains(w, w.health().Models, "offered-model")
		assert.Contains(w, w.fails(w.send("hi"), "model_unavailable").Message, "offered-model")
		w.deploy("model: test-model", "model: offered-model")
		assert.Equal(w, "offered-model", *w.finish(w.send("hi")).Model)
	})
}

func TestWhatAManagedPolicyReservesForAPersonIsAllowedByNoOneElse(t *testing.T) {
	onCopilot(
		t,
		calling(agentsim.Call{Name: "bash", Arguments: `{"command":"touch made","description":"Touch"}`}),
		func(w *world) {
			w.onGitHub(`{"permissions":{"ask":["Shell(touch *)"]}}`)
			w.deploy("model: test-model", "model: offered-model", "max_steps: 200", "builtin_tools: [bash]")
			w.openWithPolicy("allow_all")
			w.await(w.send("go"), session.Completed)
			w.deploy("model: test-model", "model: offered-model", "max_steps: 200", "builtin_tools: [bash]\n    approval: allow")
			w.finish(w.await(w.send("go"), session.Waiting))
			assert.Equal(w, []event.Outcome{"denied", "ok"}, w.outcomes())
		},
	)
}
