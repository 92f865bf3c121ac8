package scenario

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func onAnthropic(t *testing.T, model agentsim.Model, quirks agentsim.Quirks, test func(*world)) {
	t.Helper()
	runOn(t, config.AnthropicSessions, model, quirks, test)
}

func builtin(name, permission string) agentsim.Call {
	return agentsim.Call{Name: name, Arguments: `{"order_id":"A1"}`, Event: "agent.tool_use", Permission: permission}
}

// selfHosted leaves built-in calls to the client, so that those named as our tools are ours to run.
func (w *world) selfHosted() {
	w.deploy("kind: KIND,", "kind: KIND, bypass_gate: [environment],", "max_steps: 200", "environment: self_hosted")
}

func TestTheAgentAndEnvironmentAreProvisionedOnce(t *testing.T) {
	onAnthropic(t, chat, agentsim.Quirks{MaxPageSize: 1}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.Provision, Applied: true})
		w.finish(w.send("hi"))
		w.deploy("You help with orders.", "You are new, on a new worker.")
		w.finish(w.sendTo("other", "hi"))
		assert.Equal(w, 2, w.sim.Requests(agentsim.Provision))
		assert.Contains(w, w.sim.Sessions()[0].Setup, `"type":"limited"`)

		w.sim.ForgetProvisions()
		w.finish(w.sendTo("third", "hi"))
		assert.Equal(w, 4, w.sim.Requests(agentsim.Provision))
	})
}

func TestAnUncertainAnthropicCreateIsAdopted(t *testing.T) {
	onAnthropic(t, chat, agentsim.Quirks{ListLag: 5 * time.Second, MaxPageSize: 1}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.Create, Applied: true})
		turn := w.send("hi")
		pass(0)
		w.finish(w.sendTo("newer", "hi"))
		w.finish(turn)
		assert.Len(w, w.sim.Sessions(), 2)
	})
}

func TestAMessageThatHistoryHidesForAWhileIsNotSentAgain(t *testing.T) {
	onAnthropic(t, chat, agentsim.Quirks{HideQueued: true, TurnDelay: 50 * time.Second}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendMessage, Applied: true})
		w.finish(w.send("hi"))
		assert.Equal(w, 1, w.sim.Requests(agentsim.SendMessage))
	})
}

func TestTheProvidersMarkCanOnlyTightenTheGate(t *testing.T) {
	for _, test := range []struct {
		tool, mark, answer string
		outcome            event.Outcome
		verdicts           int
	}{
		{"track", "allow", "", event.OutcomeOK, 0},
		{"track", "deny", "", event.OutcomeDenied, 0},
		{"track", "ask", "allow", event.OutcomeOK, 1},
		{"track", "ask", "deny", event.OutcomeDenied, 1},
		{"track", "brand_new", "allow", event.OutcomeOK, 1},
		{"refund", "allow", "deny", event.OutcomeDenied, 0},
		{"refund", "deny", "", event.OutcomeDenied, 0},
		{"wipe", "allow", "", event.OutcomeDenied, 0},
		{"wipe", "ask", "", event.OutcomeDenied, 1},
	} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			onAnthropic(t, calling(builtin(test.tool, test.mark)), agentsim.Quirks{}, func(w *world) {
				w.selfHosted()
				turn := w.send("go")
				if test.answer != "" {
					callID := w.await(turn, session.Waiting).Pending[0].CallID
					assert.Empty(w, w.shopEffects())
					w.answer(callID, object{"decision": test.answer})
				}
				w.await(turn, session.Completed)
				ran := test.outcome == event.OutcomeOK
				assert.Equal(w, test.outcome, only(w, payloads[event.ToolFinished](w)).Outcome)
				assert.Equal(w, ran, len(w.shopEffects()) == 1)
				assert.Equal(w, ran, only(w, w.lastPrompt().Results).Success)
				assert.Equal(w, test.verdicts, w.sim.Requests(agentsim.SendVerdict))
			})
		})
	}
}

func TestAVerdictFromElsewhereCountsWhereverItStands(t *testing.T) {
	for verdict, outcome := range map[string]event.Outcome{
		"allow": event.OutcomeOK, "deny": event.OutcomeDenied, "maybe": event.OutcomeDenied,
	} {
		t.Run(verdict+" before the call", func(t *testing.T) {
			onAnthropic(t, calling(builtin("track", "ask")), agentsim.Quirks{VerdictFirst: verdict}, func(w *world) {
				w.selfHosted()
				w.await(w.send("go"), session.Completed)
				assert.Equal(w, outcome, only(w, payloads[event.ToolFinished](w)).Outcome)
			})
		})
		t.Run(verdict+" only in history", func(t *testing.T) {
			onAnthropic(
				t,
				calling(builtin("track", "ask")),
				agentsim.Quirks{DeltaPause: time.Second, DropStreamsAfter: 6},
				func(w *world) {
					w.selfHosted()
					turn := w.send("go")
					pass(time.Millisecond)
					w.sim.Inject(agentsim.Fault{Op: agentsim.Attach, Status: 503, RetryAfter: "20"})
					pass(10 * time.Second)
					w.sim.ConfirmCalls(verdict)
					w.await(turn, session.Completed)
					assert.Equal(w, outcome, only(w, payloads[event.ToolFinished](w)).Outcome)
					assert.Zero(w, w.sim.Requests(agentsim.SendVerdict))
				},
			)
		})
	}
	t.Run("but does not stand in for ours", func(t *testing.T) {
		onAnthropic(t, calling(builtin("refund", "ask")), agentsim.Quirks{VerdictFirst: "allow"}, func(w *world) {
			w.selfHosted()
			w.await(w.send("go"), session.Waiting)
		})
	})
	t.Run("and settles a call that we hold, when we next look", func(t *testing.T) {
		onAnthropic(t, calling(builtin("bash", "ask"), builtin("track", "ask")), agentsim.Quirks{}, func(w *world) {
			w.selfHosted()
			turn := w.await(w.send("go"), session.Waiting)
			w.sim.ConfirmCalls("deny")
			w.answer(turn.Pending[0].CallID, allowIt)
			w.await(turn, session.Completed)
			assert.Equal(w, "the provider", payloads[event.ApprovalResolved](w)[1].Actor)
			assert.Empty(w, w.shopEffects())
		})
	})
}

func TestWhatWasSettledAtTheProviderFirstBeatsOurLaterAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		call         agentsim.Call
		theirs, ours string
		outcome      event.Outcome
	}{
		"denied there": {builtin("track", "ask"), "deny", "allow", event.OutcomeDenied},
		"denied here":  {builtin("track", "ask"), "allow", "deny", event.OutcomeDenied},
		"already run": {
			agentsim.Call{Name: "search", Event: "agent.mcp_tool_use", Permission: "ask"}, "allow", "deny", event.OutcomeOK,
		},
	} {
		t.Run(name, func(t *testing.T) {
			onAnthropic(t, calling(test.call), agentsim.Quirks{}, func(w *world) {
				w.selfHosted()
				turn := w.await(w.send("go"), session.Waiting)
				w.sim.ConfirmCalls(test.theirs)
				w.answer(turn.Pending[0].CallID, object{"decision": test.ours})
				w.await(turn, session.Completed)
				assert.Equal(w, test.outcome, only(w, payloads[event.ToolFinished](w)).Outcome)
				assert.Empty(w, w.shopEffects())
			})
		})
	}
}

func TestCallsThatTheProviderRunsAreInTheLedger(t *testing.T) {
	search := agentsim.Call{Name: "search", Event: "agent.mcp_tool_use", Permission: "ask"}
	onAnthropic(t, calling(builtin("bash", "allow"), builtin("write", "deny"), search), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("go"), session.Waiting)
		assert.Equal(w, "docs__search", only(w, turn.Pending).Name)
		w.finish(turn)
		var results []string
		for _, result := range payloads[event.ToolFinished](w) {
			results = append(results, result.Name+" "+string(result.Outcome))
		}
		assert.Equal(w, []string{"bash ok", "write denied", "docs__search ok"}, results)
		assert.Zero(w, w.sim.Requests(agentsim.SendResult))
		assert.Empty(w, w.shopEffects())
	})
}

func TestACallForAToolThatIsNotOursWaitsForTheAPI(t *testing.T) {
	for _, call := range []agentsim.Call{{Name: "theirs"}, builtin("bash", "allow"), builtin("bash", "ask")} {
		onAnthropic(t, calling(call), agentsim.Quirks{EndTurnEarly: true}, func(w *world) {
			w.selfHosted()
			turn := w.await(w.send("go"), session.Waiting)
			if call.Permission == "ask" {
				w.refused(
					http.StatusConflict,
					"result_not_requested",
					w.postResult(turn.Pending[0].CallID, object{"output": "early"}),
				)
				w.answer(turn.Pending[0].CallID, allowIt)
			}
			pass(10 * time.Hour)
			pending := only(w, w.await(turn, session.Waiting).Pending)
			assert.Equal(w, "result", pending.Kind)
			assert.Equal(
				w,
				call.Permission == "ask",
				w.sim.Requests(agentsim.SendVerdict) == 1,
				"an approval does not wait for the result",
			)
			assert.Zero(w, w.sim.Requests(agentsim.SendResult))
			assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)

			w.postResult(pending.CallID, object{"output": "theirs"})
			w.await(turn, session.Completed)
			assert.Equal(w, "theirs", only(w, w.lastPrompt().Results).Text)
		})
	}
}

func TestResultBlocksPassThrough(t *testing.T) {
	for want, output := range map[string]any{
		"(no output)": "",
		`{"n":1}`:     object{"n": 1},
		`a|(no output)|{"type":"audio"}|notes|Found`: []object{
			{"type": "text", "text": "a"}, {"type": "text", "text": ""}, {"type": "audio"},
			{"type": "image", "media_type": "image/png", "data": "aGk="},
			{"type": "document", "source": object{"type": "text", "media_type": "text/plain", "data": "notes"}},
			{"type": "search_result", "title": "Found", "source": "docs", "content": []object{}},
		},
	} {
		onAnthropic(t, calling(agentsim.Call{Name: "theirs"}), agentsim.Quirks{}, func(w *world) {
			turn := w.await(w.send("go"), session.Waiting)
			for range 2 {
				require.Equal(w, http.StatusOK, w.postResult(turn.Pending[0].CallID, object{"output": output}).StatusCode)
			}
			w.await(turn, session.Completed)
			assert.Equal(w, want, only(w, w.lastPrompt().Results).Text)
		})
	}
}

func TestARefusedResultIsFinalAndTheSessionMovesOn(t *testing.T) {
	onAnthropic(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendResult, Status: 413})
		w.finish(w.send("track"))
		assert.Contains(w, only(w, w.lastPrompt().Results).Text, "Do not run it again")

		w.sim.Inject(agentsim.Fault{Op: agentsim.SendResult, Status: 403})
		w.fails(w.send("track"), "auth")
		w.sim.Inject(agentsim.Fault{Op: agentsim.SendResult, Status: 404})
		w.fails(w.send("track"), "provider")
		assert.Equal(w, 4, w.sim.Requests(agentsim.SendResult))
		assert.Len(w, w.shopEffects(), 3)
	})
}

func TestASessionThatEndsEndsItsTurnAndKeepsItsLastResult(t *testing.T) {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input != "slow" {
			return sayDone
		}
		return agentsim.Script(
			agentsim.Step{Say: []string{"So far."}, Calls: []agentsim.Call{trackCall}},
			agentsim.Step{Think: time.Hour},
		)(
			prompt,
		)
	}
	for name, end := range map[string]func(*agentsim.Server){
		"terminated": func(sim *agentsim.Server) { sim.FailSessions("") }, "deleted": (*agentsim.Server).LoseSessions,
	} {
		for _, live := range []bool{true, false} {
			t.Run(fmt.Sprint(name, " live=", live), func(t *testing.T) {
				onAnthropic(t, model, agentsim.Quirks{}, func(w *world) {
					turn := w.send("slow")
					pass(time.Second)
					w.sim.Adjust(func(q *agentsim.Quirks) { q.Skip = func(string) bool { return !live } })
					end(w.sim)
					assert.Equal(w, "So far.", *w.await(turn, session.Failed).Output)
					w.sim.Adjust(func(q *agentsim.Quirks) { q.Skip = nil })
					w.finish(w.send("next"))
					assert.Contains(w, only(w, w.lastPrompt().Earlier), "it worked")
					pass(time.Minute)
					used := w.read(turn).Usage
					assert.Equal(w, []any{usage.Unknown, agentsim.StepUsage.Output}, []any{used.Status, *used.Output})
				})
			})
		}
	}
}
