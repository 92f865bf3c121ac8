//go:build peers

package scenario

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const agentPath = "/v1/sessions/s1/agent"

func onACP(t *testing.T, test func(*world)) {
	t.Parallel()
	runOn(t, peers.NodeACP, slowIf("slow"), agentsim.Quirks{}, test)
}

// aboutAgent is what the test agent says of its own process.
type aboutAgent struct {
	PID, Helper int
	Env         map[string]string
	Opened      struct {
		Cwd                   string
		AdditionalDirectories []string
		MCPServers            []struct{ URL string }
	}
	Settings object
	Notes    string
}

func (w *world) about(id string) (about aboutAgent) {
	w.Helper()
	require.NoError(w, json.Unmarshal([]byte(*w.finish(w.sendTo(id, "/about")).Output), &about))
	return about
}

func (w *world) restorations() (all []string) {
	for _, started := range payloads[event.AgentStarted](w) {
		all = append(all, started.Restored)
	}
	return all
}

// pidOf reads the title of a question in which the agent gives its process id.
func (w *world) pidOf(turn api.Turn) int {
	w.Helper()
	pid, err := strconv.Atoi(only(w, turn.Pending).Title)
	require.NoError(w, err)
	return pid
}

func TestEveryACPUpdateHasAnEvent(t *testing.T) {
	onACP(t, func(w *world) {
		assert.Equal(w, "Another.", *w.finish(w.send("/updates")).Output)
		assert.Equal(w, []string{"One message.", "Another."}, w.texts())
		assert.Equal(w, "Let me think.", only(w, payloads[event.Reasoning](w)).Text)
		assert.Contains(w, string(only(w, payloads[event.AgentPlan](w)).Entries), "Look")
		assert.Contains(w, string(only(w, payloads[event.AgentCommands](w)).Commands), "Tell all")
		assert.Equal(w, "reckless", only(w, payloads[event.AgentMode](w)).ModeID)
		assert.Len(w, payloads[event.AgentConfigOptions](w), 2)
		assert.Equal(w, "Notes", only(w, payloads[event.AgentSessionInfo](w)).Title)
		assert.Equal(w, event.AgentUsage{Used: 7, Size: 100}, only(w, payloads[event.AgentUsage](w)))
		assert.Equal(w, "user_message_chunk", only(w, payloads[event.AgentUpdate](w)).Kind)
		require.Len(w, payloads[event.AgentToolCall](w), 3)
		assert.Contains(w, payloads[event.AgentToolCall](w)[1].Output, "half")
		assert.JSONEq(w, `{"lines":3}`, only(w, payloads[event.ToolFinished](w)).Output)

		for _, reason := range []string{"end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"} {
			assert.Equal(w, reason, *w.settle(w.send("/stop " + reason)).StopReason)
		}
	})
}

func TestABurstOfChunksLosesNothing(t *testing.T) {
	onACP(t, func(w *world) {
		var want strings.Builder
		for i := range 5000 {
			fmt.Fprint(&want, i, " ")
		}
		// The worker stalls while the burst comes in.
		w.once(
			func(l *life, s step) bool { return at("child", "commit", after)(l, s) && w.store.commits.Load() > 2 },
			func(l *life) { l.pause(time.Second) },
		)
		assert.Equal(w, want.String()+"end", *w.finish(w.send("/burst 5000")).Output)
		assert.Len(w, w.texts(), 1)
	})
}

func TestACallDoesNotOvertakeWhatWasSaidBeforeIt(t *testing.T) {
	onACP(t, func(w *world) {
		// While the worker stalls, more updates come than it queues, and the rest wait in the pipe.
		w.tune(func(k *knobs) {
			k.atStep = func(l *life, s step) {
				if at("child", "commit", after)(l, s) {
					time.Sleep(200 * time.Millisecond)
				}
			}
		})
		w.finish(w.send("/chatter 600"))
		assert.Equal(w, []string{"user: /chatter 600", "assistant: Let me see. [track ok]"}, w.conversation(sessionID))
	})
}

func TestAPermissionRequestKeepsTheAgentsOptions(t *testing.T) {
	onACP(t, func(w *world) {
		for _, c := range []struct {
			answer object
			chosen string
		}{
			{object{"option_id": "always"}, "always"}, {object{"option_id": "no"}, "no"},
			{object{"decision": "allow"}, "once"}, {object{"decision": "deny"}, "no"},
		} {
			turn := w.await(w.send("/ask"), session.Waiting)
			asked := only(w, turn.Pending)
			assert.Equal(w, []any{"Edit notes.txt", 3}, []any{asked.Title, len(asked.Options)})
			assert.JSONEq(w, `{"path":"notes.txt"}`, string(asked.Arguments))
			w.refused(http.StatusUnprocessableEntity, "invalid_request", w.answer(asked.CallID, object{"option_id": "maybe"}))
			w.refused(
				http.StatusUnprocessableEntity,
				"invalid_request",
				w.answer(asked.CallID, object{"option_id": "no", "decision": "allow"}),
			)
			w.answer(asked.CallID, c.answer)
			assert.Equal(w, c.chosen, *w.await(turn, session.Completed).Output)
		}
		assert.Equal(w, []event.Outcome{"ok", "denied", "ok", "denied"}, w.outcomes())

		for policy, chosen := range map[string]string{"allow_all": "once", "reject_all": "no"} {
			w.do("POST", "/v1/sessions", object{"id": policy, "agent": "support", "permission_policy": policy})
			assert.Equal(w, chosen, *w.await(w.sendTo(policy, "/ask"), session.Completed).Output)
		}
	})
}

func TestACommandCannotPassForOneOfOurTools(t *testing.T) {
	onACP(t, func(w *world) {
		assert.Equal(w, "once", *w.await(w.send("/ask other turnbook-refund"), session.Completed).Output)
		w.cancel(w.await(w.send("/ask execute turnbook-refund"), session.Waiting))
		// The test agent gives a read's title among its arguments, as a model would.
		w.cancel(w.await(w.send("/ask read turnbook-refund"), session.Waiting))
	})
}

func TestACallThatTheAgentGivesUpCannotBeAllowedLater(t *testing.T) {
	onACP(t, func(w *world) {
		turn := w.send("/impatient")
		w.until("both wait", func() bool { turn = w.read(turn); return len(turn.Pending) == 2 })
		w.answer(turn.Pending[1].CallID, object{"decision": "allow"})
		w.until("only the last question waits", func() bool {
			pending := w.read(turn).Pending
			return len(pending) == 1 && pending[0].Title == "Go on?"
		})
		assert.Equal(w, http.StatusConflict, w.answer(turn.Pending[0].CallID, object{"decision": "allow"}).StatusCode)
		w.finish(turn)
		assert.Empty(w, w.shopEffects())
	})
}

func TestAnAgentThatExitsFailsItsTurnAndClosesItsApprovals(t *testing.T) {
	onACP(t, func(w *world) {
		for i, code := range []int{0, 7} {
			turn := w.await(w.send(fmt.Sprint("/exit ", code)), session.Waiting)
			require.NoError(w, syscall.Kill(w.pidOf(turn), syscall.SIGUSR2))
			w.until("the turn has ended", func() bool { return w.read(turn).Status.Terminal() })
			w.fails(turn, "agent_exited")
			assert.Equal(w, &code, payloads[event.AgentExited](w)[i].Code)
			assert.EqualValues(w, "agent_exited", payloads[event.ApprovalResolved](w)[i].Cause)
			assert.Equal(w, http.StatusConflict, w.answer(turn.Pending[0].CallID, object{"decision": "allow"}).StatusCode)
		}
		assert.Equal(w, []string{"Leaving.", "Leaving."}, w.texts())
		w.finish(w.send("hi"))
	})
}

func TestAnAgentThatIgnoresACancelIsKilled(t *testing.T) {
	onACP(t, func(w *world) {
		turn := w.await(w.send("/deaf"), session.Waiting)
		assert.Equal(w, session.Cancelled, w.cancel(turn).Status)
		w.finish(w.send("hi"))
		w.ended(w.pidOf(turn))
	})
}

func TestASessionIsLoadedOrElseSeeded(t *testing.T) {
	for restored, keys := range map[string]string{"loaded": "", "seeded": `CANNOT_LOAD: "yes", `} {
		t.Run(restored, func(t *testing.T) {
			onACP(t, func(w *world) {
				w.provider = strings.Replace(w.provider, "env: {", "env: {"+keys, 1)
				w.deploy()
				w.finish(w.send("first"))
				w.finish(w.send("/write remember"))
				first := w.about(sessionID)
				w.post("agent/unload", nil)
				w.ended(first.PID)
				w.ended(first.Helper)
				w.removed(first.Opened.Cwd)

				started := w.invoked(session.ChildWorker)
				for _, below := range []string{"", "/agent", "/events", "/messages", "/turns"} {
					get[object](w, "/v1/sessions/s1"+below)
				}
				assert.Equal(w, started, w.invoked(session.ChildWorker), "reading started a child")

				w.finish(w.send("second"))
				assert.Contains(w, w.shown("second"), "You said: first")
				assert.Equal(w, []string{"new", restored}, w.restorations())
				assert.Len(w, w.texts(), 3, "replayed history was stored again")
				assert.Equal(w, "remember", w.about(sessionID).Notes)
				w.billedExactly()
			})
		})
	}
}

func TestAnAgentGetsOnlyWhatIsListedAndItsOwnFiles(t *testing.T) {
	onACP(t, func(w *world) {
		w.childWith(", idle_timeout: 1s")
		w.finish(w.send("/write mine"))
		mine := w.about(sessionID)
		other := w.about("other")
		assert.Equal(
			w,
			[]string{"HOME", "MODEL_KEY", "MODEL_URL", "PATH", "TMPDIR", "TURNBOOK_SCRATCH"},
			slices.Sorted(maps.Keys(mine.Env)),
		)
		assert.Equal(w, "[redacted]", mine.Env["MODEL_KEY"])
		assert.Equal(w, []string{"mine", ""}, []string{mine.Notes, other.Notes})
		assert.NotEqual(w, mine.Env["HOME"], other.Env["HOME"])

		request, err := http.NewRequestWithContext(
			w.ctx,
			"POST",
			only(w, other.Opened.MCPServers).URL,
			strings.NewReader("{}"),
		)
		require.NoError(w, err)
		if answer, err := http.DefaultClient.Do(request); err == nil {
			assert.Equal(w, http.StatusUnauthorized, answer.StatusCode)
			require.NoError(w, answer.Body.Close())
		}
		w.ended(mine.PID)
		w.ended(other.PID)
		w.removed(filepath.Dir(filepath.Dir(mine.Opened.Cwd)))
	})
}

func TestConfigOptionsAreSetWithARevision(t *testing.T) {
	onACP(t, func(w *world) {
		w.childWith(", settable_options: [verbose]")
		health := w.health()
		assert.Equal(w, []string{"test-model", "other-model"}, health.Models)
		assert.Contains(w, string(health.Agent.Info), "test-agent")

		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support"})
		agent := get[api.SessionAgent](w, agentPath)
		assert.Equal(w, []string{"model", "verbose"}, agent.Settable)
		set := func(revision int64, values object) response {
			return w.post("agent/config", object{"revision": revision, "values": values})
		}
		for _, values := range []object{{"mode": "reckless"}, {"model": "no-model"}, {"verbose": "yes"}, {"nothing": true}} {
			w.refused(http.StatusUnprocessableEntity, "invalid_request", set(agent.Revision, values))
		}
		changed := decode[api.SessionAgent](w, http.StatusOK, set(agent.Revision, object{"model": "other-model"}))
		assert.Equal(w, "other-model", changed.ConfigOptions[0]["currentValue"])
		w.refused(http.StatusConflict, "revision_conflict", set(agent.Revision, object{"verbose": true}))
		assert.Equal(w, "other-model", *w.finish(w.send("/stop end_turn")).Model)

		decode[api.SessionAgent](w, http.StatusOK, set(get[api.SessionAgent](w, agentPath).Revision, object{"verbose": true}))
		want := object{"model": "other-model", "mode": "careful", "verbose": true}
		assert.Equal(w, want, w.about(sessionID).Settings)
		w.post("agent/unload", nil)
		assert.Equal(w, want, w.about(sessionID).Settings)

		turn := w.await(w.send("/ask"), session.Waiting)
		w.refused(http.StatusConflict, "session_busy", w.post("agent/unload", nil))
		w.finish(turn)
	})
}

func TestASessionsWorkspaceIsWithinWhatTheOperatorAllows(t *testing.T) {
	t.Parallel()
	runOn(t, peers.NodeACP, calling(searchFor("it")), agentsim.Quirks{}, func(w *world) {
		root, err := filepath.EvalSymlinks(w.TempDir())
		require.NoError(w, err)
		ours := filepath.Join(root, "default")
		theirs := filepath.Join(root, "rival")
		require.NoError(
			w,
			errors.Join(os.MkdirAll(ours+"/more", 0o700), os.Mkdir(theirs, 0o700), os.Symlink(theirs, ours+"/link")),
		)
		server := w.startDocs("streamable")
		w.childWith(
			fmt.Sprintf(`, directories: ["%s/{tenant}"], mcp_servers: [docs]`, root),
			"prices:",
			`mcp_servers: {docs: {url: "http://docs.invalid/mcp", headers: {Authorization: "env:SHOP_AUTH"}}, closed: {url: `+
				`"http://docs.invalid/mcp"}}`+"\nprices:",
		)
		open := func(id string, options object) response {
			options["id"] = id
			options["agent"] = "support"
			return w.do("POST", "/v1/sessions", options)
		}
		for _, options := range []object{
			{"cwd": theirs}, {"cwd": ours + "/../rival"}, {"cwd": "more"}, {"additional_directories": []string{root}},
			{"mcp_servers": []string{"closed"}},
		} {
			w.refused(http.StatusUnprocessableEntity, "invalid_request", open("refused", options))
		}
		open("linked", object{"cwd": ours + "/link"})
		w.fails(w.sendTo("linked", "hi"), "config")

		open(
			sessionID,
			object{
				"cwd":                    ours,
				"additional_directories": []string{ours + "/more"},
				"mcp_servers":            []string{"docs"},
				"instructions":           "Be brief.",
			},
		)
		w.finish(w.send("search"))
		assert.Equal(w, 1, server.count("tools/call"))
		assert.Regexp(w, `(?s)You help with orders.*Be brief`, w.lastPrompt().Instructions)
		opened := w.about(sessionID).Opened
		assert.Equal(w, []any{ours, []string{ours + "/more"}}, []any{opened.Cwd, opened.AdditionalDirectories})
	})
}

func TestCopilotOverACP(t *testing.T) {
	t.Parallel()
	bash := agentsim.Call{Name: "bash", Arguments: `{"command":"touch made","description":"Touch"}`}
	runOn(t, peers.NodeACP, calling(bash), agentsim.Quirks{}, func(w *world) {
		w.provider = peers.Provider(w.T, peers.CopilotACP, w.modelURL, "env:PROVIDER_KEY", "")
		w.deploy()
		w.openWithPolicy("reject_all")
		for _, input := range []string{"go", "/allow-all on", " /allow-all on", "go"} {
			w.await(w.send(input), session.Completed)
		}
		assert.Equal(w, slices.Repeat([]event.Outcome{"denied"}, 4), w.outcomes(), "input is no command")

		w.settle(decode[api.Turn](w, http.StatusAccepted, w.post("compact", nil)))
		assert.Len(w, payloads[event.ApprovalResolved](w), 4, "a compaction asked for a tool")

		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: http.StatusUnauthorized})
		w.fails(w.send("go"), "auth")
	})
}

func TestAnACPAgentThatWritesWithoutEndIsCutOff(t *testing.T) {
	const opening = `read -r _; sed -n 1p "$0"; read -r _; sed -n 2p "$0"; read -r _; `
	answers, err := filepath.Abs("testdata/acp-agent.jsonl")
	require.NoError(t, err)
	// Each & becomes the update's number.
	updates := func(fields string) string {
		line := `{"jsonrpc":"2.0","method":"session/update","params":{"update":{"sessionUpdate":` + fields + "}}}"
		return "seq 1000000 | sed 's|.*|" + line + "|'"
	}
	text := `"content":{"type":"text","text":"` + longWord + `"}`
	for name, writes := range map[string]string{
		"thoughts": updates(`"agent_thought_chunk",` + text),
		"messages": updates(`"agent_message_chunk","messageId":"&","content":{"type":"text","text":"a"}`),
		"calls":    updates(`"tool_call","toolCallId":"&","rawInput":"` + longWord + `"`),
		"plans":    updates(`"plan","entries":["` + longWord + `"]`),
		"one line": `yes | tr -d '\n'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runOn(t, peers.NodeACP, chat, agentsim.Quirks{}, func(w *world) {
				w.provider = fmt.Sprintf("{kind: acp, command: [sh, -c, %q, %q]}", opening+writes, answers)
				w.deploy()
				assert.Equal(w, usage.Unknown, w.runsOver().Usage.Status)
				w.childWith("")
				w.finish(w.send("Hello"))
			})
		})
	}
}

// The wait for the child's directory is longer than start_timeout, and is no part of it.
func TestAWorkerThatLostItsLeaseDoesNotKeepItsChildInItsSuccessorsWay(t *testing.T) {
	t.Parallel()
	runOn(t, peers.NodeACP, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.childWith(", start_timeout: 10s")
		w.once(
			func(l *life, s step) bool { return at("child", "commit", before)(l, s) && w.toolCalls.Load() > 0 },
			func(l *life) { l.pause(18 * time.Second) },
		)
		w.fails(w.send("Where is A1?"), "agent_exited")
		assert.Zero(w, w.finish(w.send("/stop end_turn")).Retries)
	})
}
