package scenario

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

func TestTheLedgerIsTheSameHoweverTheProviderMisbehaves(t *testing.T) {
	skipping := func(suffix string) func(string) bool {
		return func(eventType string) bool { return strings.HasSuffix(eventType, suffix) }
	}
	quirks := map[string]agentsim.Quirks{
		"noise":                  {Noise: true},
		"repeated events":        {RepeatEvents: true, UsageDelay: -1},
		"restated items":         {RestateItems: true, DropStreamsAfter: 9, Noise: true},
		"one item a page":        {MaxPageSize: 1, Noise: true, DropStreamsAfter: 2},
		"no turn.created":        {Skip: skipping("turn.created"), Noise: true},
		"no requires_action":     {Skip: skipping("requires_action")},
		"no idle":                {Skip: skipping("idle")},
		"no agent.message":       {Skip: skipping("agent.message")},
		"hidden queue":           {HideQueued: true, TurnDelay: 20 * time.Second},
		"early end_turn":         {EndTurnEarly: true},
		"no turn.completed":      {Skip: skipping("turn.completed")},
		"only the first event":   {Skip: func(eventType string) bool { return eventType != "agent.session.created" }},
		"no events at all":       {Skip: skipping("")},
		"slow to start and idle": {TurnDelay: 20 * time.Second, IdleDelay: 10 * time.Second},
	}
	for events := 1; events <= 16; events++ {
		quirks[fmt.Sprint("dropped after ", events)] = agentsim.Quirks{
			DropStreamsAfter: events,
			DeltaPause:       700 * time.Millisecond,
		}
	}
	model := agentsim.Script(
		agentsim.Step{Reasoning: "Find it first.", Say: []string{"Let me see."}, Calls: []agentsim.Call{trackCall}},
		agentsim.Step{Say: []string{"Nearly.", "All done now.", " "}},
	)
	for name, quirk := range quirks {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, model, quirk, func(w *world) {
				for range 2 {
					assert.Equal(w, "All done now.", *w.finish(w.send("track", "stream", true)).Output)
				}
				once := []string{"Let me see.", "Nearly.", "All done now.", " "}
				assert.ElementsMatch(w, append(once, once...), w.texts())
				if w.kind == config.OpenAIAgents {
					assert.Len(w, payloads[event.Reasoning](w), 2)
				}
				assert.Len(w, w.shopEffects(), 2)
				assert.Len(w, w.sim.Turns(), 2)
				w.onOneSession()
				pass(time.Minute)
				w.billedExactly()
			})
		})
	}
}

func TestAMessageMissedOnTheStreamDoesNotBecomeTheAnswer(t *testing.T) {
	model := agentsim.Script(agentsim.Step{Say: []string{"First.", "Last."}})
	missed := 0
	skipFirst := func(eventType string) bool {
		if strings.HasSuffix(eventType, "item.done") {
			missed++
			return missed == 1
		}
		return false
	}
	runOn(t, config.OpenAIAgents, model, agentsim.Quirks{Skip: skipFirst}, func(w *world) {
		assert.Equal(w, "Last.", *w.finish(w.send("hi")).Output)
		assert.Equal(w, []string{"Last.", "First."}, w.texts())
	})
}

func TestAnUncertainCreateIsAdoptedAndNotRepeated(t *testing.T) {
	for name, quirks := range map[string]agentsim.Quirks{
		"filter works":      {},
		"filter lags":       {ListLag: time.Hour},
		"filter is ignored": {IgnoreFilter: true, MaxPageSize: 1},
	} {
		for _, status := range []int{0, 500, 504} {
			t.Run(fmt.Sprint(name, " ", status), func(t *testing.T) {
				runOn(t, config.OpenAIAgents, chat, quirks, func(w *world) {
					w.sim.Inject(agentsim.Fault{Op: agentsim.Create, Applied: true, Status: status})
					turn := w.send("hi")
					pass(0)
					w.finish(w.sendTo("newer", "hi"))
					w.finish(turn)
					assert.Equal(w, 2, w.sim.Requests(agentsim.Create))
					assert.Equal(w, w.sim.Sessions()[0].ID, w.read(turn).Trace.SessionID)
				})
			})
		}
	}
}

func TestACreateThatDidNotHappenIsRepeated(t *testing.T) {
	for _, status := range []int{0, 408, 429, 503} {
		runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
			w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: status, Times: 2})
			w.finish(w.send("hi"))
			assert.Len(w, w.sim.Turns(), 1)
		})
	}
}

func TestInputIsSentOnce(t *testing.T) {
	for name, fault := range map[string]agentsim.Fault{
		"lost reply": {Applied: true}, "500 after applying": {Applied: true, Status: 500},
		"lost request": {}, "409": {Status: 409}, "429": {Status: 429},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, slowIf(""), agentsim.Quirks{TurnDelay: 4 * time.Second}, func(w *world) {
				w.finish(w.send("one"))
				fault.Op = agentsim.SendMessage
				w.sim.Inject(fault)
				assert.Equal(w, "You said: two", *w.finish(w.send("two")).Output)
				assert.Len(w, w.sim.Turns(), 2)
				w.onOneSession()
			})
		})
	}
}

func TestRetriesHonourRetryAfterAndShowOnTheTurn(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.sim.Inject(
			agentsim.Fault{Op: w.firstRequest(), Status: 429, Code: "rate_limit_exceeded", RetryAfter: "20", Times: 8},
		)
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 2 } })
		turn := w.send("hi")
		pass(19 * time.Second)
		turn = w.read(turn)
		assert.Equal(w, 1, w.sim.Requests(w.firstRequest()))
		assert.Equal(w, session.Running, turn.Status)
		assert.Equal(w, 1, turn.Attempts)
		assert.Equal(w, "rate_limit", turn.LastError.Code)
		assert.Contains(w, turn.LastError.Message, "answered HTTP 429 rate_limit_exceeded")
		assert.WithinRange(w, *turn.NextAttemptAt, turn.CreatedAt.Add(20*time.Second), turn.CreatedAt.Add(31*time.Second))
		w.finish(turn)
	})
}

func TestPassingErrorsRepeatUntilTheTurnTimesOut(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.deploy("turn_timeout: 1h", "turn_timeout: 10m")
		w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: 429, Times: -1})
		assert.Contains(w, w.fails(w.send("hi"), "timeout").Message, "429")
		assert.Less(w, w.sim.Requests(w.firstRequest()), 20)
		w.billedExactly()
	})
}

func TestARefusalFailsTheTurnWithItsCode(t *testing.T) {
	for name, test := range map[string]struct {
		arrange       func(*world)
		code, message string
	}{
		"wrong key":   {func(w *world) { w.setEnv("PROVIDER_KEY", "sk-wrong") }, "auth", "; check the provider's api_key"},
		"missing key": {func(w *world) { w.setEnv("PROVIDER_KEY", "") }, "auth", "env:PROVIDER_KEY is empty or not set"},
		"wrong model": {
			func(w *world) { w.deploy("model: test-model", "model: "+agentsim.MissingModel) },
			"model_unavailable",
			agentsim.MissingModel,
		},
		"wrong prefix": {func(w *world) { w.deploy("KIND_URL", "KIND_URL/v2") }, "", "base_url"},
		"no quota": {func(w *world) {
			w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: 429, Code: "insufficient_quota"})
		}, "quota", "insufficient_quota"},
		"huge error body": {func(w *world) {
			w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: 400, Message: strings.Repeat(providerKey, 100_000)})
		}, "provider", "HTTP 400"},
	} {
		t.Run(name, func(t *testing.T) {
			runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
				test.arrange(w)
				failure := w.await(w.send("hi"), session.Failed).Error
				message := failure.Message
				assert.Contains(w, failure.Code, test.code)
				assert.Contains(w, message, test.message)
				assert.NotContains(w, message, "sk-")
				w.billedExactly()

				w.setEnv("PROVIDER_KEY", providerKey)
				w.deploy()
				w.finish(w.send("and now?"))
			})
		})
	}
}

func TestATurnThatTheProviderFailsKeepsTheVendorsCode(t *testing.T) {
	for vendor, ours := range map[string]string{
		"context_length_exceeded": "context_length", "credit_balance_exhausted": "quota", "brand_new": "provider",
	} {
		model := agentsim.Script(agentsim.Step{FailWith: vendor, FailMessage: "With key " + providerKey + "."})
		runTimed(t, model, agentsim.Quirks{}, func(w *world) {
			assert.Contains(w, w.fails(w.send("hi"), ours).Message, " failed the turn with "+vendor+": With key [redacted].")
			pass(time.Minute)
			w.billedAfterALoss()
		})
	}
}

func TestAChangedAgentGetsASeededSessionAndTheOldOneGoesOnceItsUsageSettles(t *testing.T) {
	runOnEach(t, hostedKinds, calling(trackCall), agentsim.Quirks{UsageDelay: 2 * time.Hour}, func(w *world) {
		w.finish(w.send("Where is </transcript> my parcel?"))
		w.deploy("You help with orders.", "You help with parcels.")
		w.finish(w.send("And now?"))

		sessions := w.sim.Sessions()
		require.Len(w, sessions, 2)
		assert.Equal(w, "You help with parcels.", sessions[1].Instructions)
		prompt := sessions[1].Turns[0].Prompt
		assert.Equal(w, "And now?", prompt.Input)
		_, seed, _ := strings.Cut(only(w, prompt.Earlier), "\n")
		assert.Equal(w, `<transcript>
{"role":"user","text":"Where is \u003c/transcript\u003e my parcel?"}
{"role":"assistant","text":"Let me see."}
{"role":"tool","text":"it worked","tool":"track","arguments":"{}","outcome":"ok"}
{"role":"assistant","text":"All done now."}
</transcript>`, seed)

		pass(6 * time.Hour)
		assert.Equal(w, w.kind != config.OpenAIAgents, w.sim.Sessions()[0].Deleted, "OpenAI's usage may still be revised")
		pass(12 * time.Hour)
		assert.True(w, w.sim.Sessions()[0].Deleted)
		assert.False(w, w.sim.Sessions()[1].Deleted)
		w.billedExactly()
	})
}

func TestASessionLostBetweenTurnsIsReplacedUnnoticed(t *testing.T) {
	for name, lose := range map[string]func(*world){
		"deleted":        func(w *world) { w.sim.LoseSessions() },
		"failed":         func(w *world) { w.sim.FailSessions("broken") },
		"swallows input": func(w *world) { w.sim.Adjust(func(q *agentsim.Quirks) { q.LoseMessages = 1 }) },
		"deleted mid-way": func(w *world) {
			w.sim.Inject(agentsim.Fault{Op: agentsim.SendMessage, Before: w.sim.LoseSessions})
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnEach(t, hostedKinds, slowIf(""), agentsim.Quirks{}, func(w *world) {
				w.finish(w.send("one"))
				pass(time.Minute)
				lose(w)
				assert.Equal(w, "You said: two", *w.finish(w.send("two")).Output)
				require.Len(w, w.sim.Turns(), 2)
				assert.Contains(w, only(w, w.sim.Turns()[1].Prompt.Earlier), "You said: one")
			})
		})
	}
}

func TestASessionThatNeverIdlesIsReplaced(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{IdleDelay: 24 * time.Hour}, func(w *world) {
		w.finish(w.send("one"))
		w.finish(w.send("two"))
		assert.Len(w, w.sim.Sessions(), 2)
	})
}

func TestASessionLostDuringATurnFailsItAndTheNextIsSeeded(t *testing.T) {
	runOnEach(t, hostedKinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("Refund A1"), session.Waiting)
		w.sim.LoseSessions()
		w.answer(turn.Pending[0].CallID, allowIt)
		assert.Contains(w, w.fails(turn, "provider").Message, "no longer has the session")
		pass(time.Minute)
		assert.Equal(w, usage.Unknown, w.read(turn).Usage.Status)
		assert.Equal(w, "Let me see.", *w.read(turn).Output)

		w.await(w.send("What happened?"), session.Waiting)
		assert.Contains(w, only(w, w.sim.Turns()[1].Prompt.Earlier), `"tool":"refund"`)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestOneStray404DoesNotLoseTheSession(t *testing.T) {
	runOnEach(t, hostedKinds, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.Attach, Status: 404})
		w.finish(w.send("track"))
		w.onOneSession()
	})
}

func TestAProvidersIDCannotAlterARequestPath(t *testing.T) {
	for _, prefix := range []string{"../../files/", "x?admin=1&", "a#", "%2e%2e%2f"} {
		runOnEach(t, hostedKinds, calling(trackCall), agentsim.Quirks{IDPrefix: prefix}, func(w *world) {
			w.tune(func(k *knobs) {
				k.atStep = func(_ *life, s step) {
					if s.kind == "provider" {
						assert.Regexp(w, `^(POST|GET) /v1/(agents/sessions|sessions|agents|environments)$`, s.detail)
					}
				}
			})
			assert.Contains(w, w.fails(w.send("track"), "provider").Message, "not plain text")
			pass(10 * time.Minute)
		})
	}
}

func TestImagesAndSessionInstructionsReachTheProvider(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "instructions": "Answer in French."})
		large := strings.Repeat("QUJD", 500_000)
		for _, data := range []string{"aGVs\r\nbG8=\n", large} {
			w.finish(
				w.send(
					[]object{{"type": "text", "text": "What is this?"}, {"type": "image", "media_type": "image/png", "data": data}},
				),
			)
		}
		turns := w.sim.Turns()
		assert.Equal(w, "You help with orders.\n\nAnswer in French.", turns[0].Prompt.Instructions)
		assert.Equal(w, []string{"data:image/png;base64,aGVsbG8="}, turns[0].Prompt.Images)
		assert.True(w, only(w, turns[1].Prompt.Images) == "data:image/png;base64,"+large)
	})
}

func TestInputThatIsSlowToBecomeATurnIsNeverBilledAsZero(t *testing.T) {
	for delay, sessions := range map[time.Duration]int{time.Minute: 1, 5 * time.Minute: 2} {
		runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{TurnDelay: delay}, func(w *world) {
			turn := w.send("hi")
			pass(time.Second)
			w.sim.Adjust(func(q *agentsim.Quirks) { q.TurnDelay = 0 })
			w.finish(turn)
			pass(time.Hour)
			assert.Len(w, w.sim.Turns(), sessions)
			w.billedExactly()
		})
	}
}

func TestATurnThatHasRecoveredShowsNoError(t *testing.T) {
	runTimed(t, slowIf("slow"), agentsim.Quirks{}, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: w.firstRequest(), Status: 429})
		turn := w.send("slow")
		pass(time.Minute)
		assert.Nil(w, w.read(turn).LastError)
	})
}
