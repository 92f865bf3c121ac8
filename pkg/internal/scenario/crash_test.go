package scenario

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// paced keeps the simulator's steps apart in time, so that a turn takes the same steps in every run.
var paced = agentsim.Quirks{
	DeltaPause: 10 * time.Millisecond,
	TurnDelay:  10 * time.Millisecond,
	UsageDelay: time.Second,
}

// atEveryStep runs the refund turn once for each step that its workers take, and strikes at that step.
// Each worker counts its own steps, because those of different workers interleave.
func atEveryStep(t *testing.T, strike func(*world, *life), check func(w *world)) {
	for _, start := range []string{"new session", "existing session"} {
		t.Run(start, func(t *testing.T) {
			for _, kind := range kindsToRun(t, timedKinds) {
				// Our own loop keeps no session, so its second turn takes the same steps as its first.
				if start == "new session" || slices.Contains(hostedKinds, kind) {
					t.Run(kind, func(t *testing.T) { strikeEachStep(t, playRefund(kind, start == "existing session"), strike, check) })
				}
			}
		})
	}
}

// point is a worker's nth step.
type point struct {
	role  string
	index int
}

// play runs a turn in a world of its own. It calls watch once the world is ready, and then at the end.
type play func(t *testing.T, watch, then func(*world))

// strikeEachStep also checks the bill, and that the session goes on.
func strikeEachStep(t *testing.T, turn play, strike func(*world, *life), check func(w *world)) {
	strikeEach(t, turn, strike, func(w *world) {
		check(w)
		w.billedAfterALoss()
		w.finish(w.send("Hello"))
	})
}

func strikeEach(t *testing.T, turn play, strike func(*world, *life), check func(w *world)) {
	var steps sync.Map
	turn(t, seeingSteps(func(_ *world, _ *life, here point, s step) { steps.Store(here, s) }), func(*world) {})
	kinds := map[string]bool{}
	for key, value := range steps.Range {
		target := key.(point)
		s := value.(step)
		kinds[s.kind] = true
		if !sampled(t, target.index) {
			continue
		}
		t.Run(fmt.Sprintf("%s %d %s after=%t", target.role, target.index, s.kind, s.after), func(t *testing.T) {
			t.Parallel()
			var struck atomic.Bool
			turn(t, seeingSteps(func(w *world, l *life, here point, _ step) {
				if here == target {
					struck.Store(true)
					strike(w, l)
				}
			}), func(w *world) {
				require.True(w, struck.Load(), "the step was never reached")
				pass(5 * time.Minute)
				check(w)
			})
		})
	}
	require.Len(t, kinds, 4, "commits, provider calls, tool calls and wake-ups must all be among the steps")
}

// atEachStepInTurn plays with a strike at step 1, 2 and so on, until play reports that there was no such step. It takes
// longer strides on the emulator, which is slow.
func atEachStepInTurn(t *testing.T, emulatorStride, leastSteps int64, play func(t *testing.T, target int64) bool) {
	stride := int64(1)
	if storeName != "sqlite" {
		stride = emulatorStride
	}
	for target, wasStruck := int64(1), true; wasStruck; target += stride {
		wasStruck = false
		t.Run(fmt.Sprint("step ", target), func(t *testing.T) { wasStruck = play(t, target) })
		if !wasStruck && !t.Failed() {
			assert.Greater(t, target, leastSteps, "too few steps were seen")
		}
	}
}

func seeingSteps(see func(*world, *life, point, step)) func(*world) {
	return func(w *world) {
		var mu sync.Mutex
		counts := map[string]int{}
		committing := map[*life]bool{}
		w.tune(func(k *knobs) {
			k.atStep = func(l *life, s step) {
				mu.Lock()
				// Another try at a commit is the same step, because who loses a race differs from run to run.
				beginsCommit := s.kind == "commit" && !s.after
				isRetry := beginsCommit && committing[l]
				committing[l] = beginsCommit
				if !isRetry {
					counts[l.role]++
				}
				here := point{l.role, counts[l.role]}
				mu.Unlock()
				if !isRetry {
					see(w, l, here, s)
				}
			}
		})
	}
}

func playRefund(kind string, warm bool) play {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == "Hello" {
			return sayDone
		}
		return calling(refundCall)(prompt)
	}
	return func(t *testing.T, watch, then func(*world)) {
		runOn(t, kind, model, paced, func(w *world) {
			if warm {
				w.finish(w.send("Hello"))
				pass(7 * time.Hour)
			}
			watch(w)
			turn := w.settle(w.send("Refund A1"))
			pass(time.Second)
			turn = w.read(turn)
			if turn.Status == session.Waiting {
				_ = w.allow(sessionID, turn.Pending[0].CallID)
			}
			w.settle(turn)
			pass(50 * time.Second)
			then(w)
		})
	}
}

// playTroubles is a turn that follows a refused one, calls a tool, and has its first answer sent back. On our own loop
// it also falls back.
func playTroubles(kind string) play {
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if strings.Contains(fmt.Sprint(prompt.Earlier, prompt.Input), "Your answer") {
			return sayTotal(prompt)
		}
		return calling(trackCall)(prompt)
	}
	quirks := paced
	quirks.Filter = banned
	return func(t *testing.T, watch, then func(*world)) {
		runOn(t, kind, model, quirks, func(w *world) {
			w.settle(w.send(banned))
			pass(7 * time.Hour)
			if !w.hosted() {
				w.deploy(
					"model: test-model",
					"model: "+agentsim.MissingModel+"\n    fallback: [{provider: main, model: test-model}]",
				)
			}
			watch(w)
			w.settle(w.send("total?", "output_schema", closedSchema))
			pass(50 * time.Second)
			then(w)
		})
	}
}

func TestAWorkerKilledAtAnyStepOfATurnInTroubleChangesNothing(t *testing.T) {
	for _, kind := range kindsToRun(t, []string{config.OpenAIChat, config.AnthropicSessions}) {
		t.Run(kind, func(t *testing.T) {
			strikeEachStep(t, playTroubles(kind), func(_ *world, l *life) { l.kill() }, func(w *world) {
				turns := get[api.List[api.Turn]](w, turnsPath).Data
				assert.Equal(w, `{"total":1}`, string(w.finish(turns[1]).OutputJSON))
				assert.Len(w, payloads[event.ToolStarted](w), 1)
				assert.Len(w, payloads[event.HistoryOmitted](w), 1)
				assert.Len(w, payloads[event.AnswerRejected](w), 1)
				assert.Equal(w, !w.hosted(), len(payloads[event.ModelFellBack](w)) == 1)
			})
		})
	}
}

func (w *world) refundTurns() []agentsim.TurnRecord {
	return slices.DeleteFunc(w.sim.Turns(), func(turn agentsim.TurnRecord) bool { return turn.Prompt.Input == "Hello" })
}

// ranOnce is what must hold after any one fault.
func ranOnce(w *world) {
	turns := get[api.List[api.Turn]](w, turnsPath).Data
	turn := w.finish(turns[len(turns)-1])
	assert.Equal(w, "All done now.", *turn.Output)
	w.onOneSession()
	// Only our own loop ever pays for a step twice, and then at most the one that was lost.
	if paid := only(w, w.refundTurns()).Usage.Output / agentsim.StepUsage.Output; paid != 2 {
		assert.Equal(w, []any{false, int64(3), usage.Unknown}, []any{w.hosted(), paid, turn.Usage.Status})
	}
	assert.Len(w, payloads[event.ToolStarted](w), 1)
	assert.Len(w, w.texts(), len(turns)+1)

	result := only(w, payloads[event.ToolFinished](w))
	if result.Outcome != event.OutcomeUnknown {
		assert.Equal(w, event.OutcomeOK, result.Outcome)
		assert.Len(w, w.shopEffects(), 1)
	}
	assert.Equal(w, result.Output, only(w, w.refundTurns()[0].Prompt.Results).Text)
}

func TestAWorkerKilledAtAnyStepChangesNothing(t *testing.T) {
	atEveryStep(t, func(_ *world, l *life) { l.kill() }, ranOnce)
}

func TestAWorkerPausedPastItsLeaseAtAnyStepChangesNothing(t *testing.T) {
	atEveryStep(t, func(_ *world, l *life) { l.pause(lease + 2*reconcileEvery) }, ranOnce)
}

func TestAWorkerThatResumesInsideItsSuccessorsTurnIsFenced(t *testing.T) {
	runTimed(t, calling(refundCall), paced, func(w *world) {
		w.once(func(l *life, s step) bool {
			turns := w.sim.Turns()
			return l.role == "stream" && s.kind == "commit" && !s.after && len(turns) > 0 && turns[0].Status == "waiting"
		}, func(l *life) { l.pause(10 * time.Minute) })
		turn := w.await(w.send("Refund A1"), session.Waiting)
		commits := w.store.commits.Load()
		pass(15 * time.Minute)
		assert.Equal(w, commits+1, w.store.commits.Load(), "it tries once, loses to the new head, and gives up")
		assert.Len(w, w.read(turn).Pending, 1)
		w.finish(turn)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestARequestOrReplyLostAtAnyStepChangesNothing(t *testing.T) {
	atEveryStep(t, func(_ *world, l *life) { l.loseReply.Store(true) }, func(w *world) {
		// A tool request that is lost here fails before it has a connection, which is an error and not an unknown.
		if result := only(w, payloads[event.ToolFinished](w)); result.Outcome == event.OutcomeError {
			assert.Empty(w, w.shopEffects())
			return
		}
		ranOnce(w)
	})
}

func TestACancelAtAnyStepLeavesTheSessionUsable(t *testing.T) {
	atEveryStep(t, func(w *world, _ *life) {
		_, deployed := w.tuned()
		ref := session.Ref{Tenant: ids.DefaultTenant, ID: sessionID}
		snapshot, err := deployed.runtime.Engine.Ledger.Load(w.ctx, ref)
		assert.NoError(w, err)
		if snapshot.Active != nil {
			_, err = deployed.runtime.Engine.Apply(w.ctx, ref, session.Cancel{TurnID: snapshot.Active.ID})
			assert.NoError(w, err)
		}
	}, func(w *world) {
		assert.LessOrEqual(w, len(w.refundTurns()), 1)
		for _, turn := range w.refundTurns() {
			assert.True(
				w,
				turn.Status == "completed" || turn.Status == "cancelled" || !w.hosted() && turn.Status == "waiting",
				turn.Status,
			)
		}
	})
}

func TestWakeUpsRepeatedOrLostChangeNothing(t *testing.T) {
	t.Run("thrice", func(t *testing.T) {
		runTimed(t, calling(refundCall), paced, func(w *world) {
			w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 3 } })
			w.finish(w.send("Refund A1"))
			pass(7 * time.Hour)
			ranOnce(w)
			w.billedExactly()
		})
	})
	t.Run("every other one lost", func(t *testing.T) {
		runTimed(t, calling(refundCall), paced, func(w *world) {
			var sent atomic.Int64
			w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return int(sent.Add(1)+1) % 2 } })
			w.finish(w.send("Refund A1"))
			pass(5 * time.Minute)
			ranOnce(w)
		})
	})
}

func TestTheReconcilerBacksOffUnderABacklog(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		var sent atomic.Int64
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { sent.Add(1); return 0 } })
		turn := w.send("hi")
		pass(time.Hour)
		assert.InDelta(w, 9, sent.Load(), 2)
		w.tune(func(k *knobs) { k.copies = func(session.Wake) int { return 1 } })
		w.finish(turn)
	})
}

func TestAKillBetweenAnEffectAndItsResultIsUnknown(t *testing.T) {
	run(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		w.once(at("tool", "tool", after), (*life).kill)
		w.finish(w.send("Refund A1"))
		assert.Len(w, w.shopEffects(), 1)
		assert.Equal(w, event.OutcomeUnknown, only(w, payloads[event.ToolFinished](w)).Outcome)
		told := only(w, w.sim.Turns()[0].Prompt.Results)
		assert.Contains(w, told.Text, "may have taken effect")
	})
}

func TestAWorkerThatClaimsAndDiesIsReplacedWithinALeaseAndAPeriod(t *testing.T) {
	for _, offset := range []time.Duration{0, 29 * time.Second, 31 * time.Second, 59 * time.Second} {
		runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
			pass(offset)
			w.finish(w.send("The first turn's first commit only stores the agent."))
			w.once(at("stream", "commit", after), (*life).kill)
			start := time.Now()
			w.finish(w.send("hi"))
			assert.Greater(w, time.Since(start), lease-time.Second)
			assert.LessOrEqual(w, time.Since(start), lease+reconcileEvery)
		})
	}
}

func TestFiveFruitlessAttemptsFailTheTurnAndSpareItsNeighbours(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		var panics atomic.Int64
		w.tune(func(k *knobs) {
			k.atStep = func(l *life, s step) {
				if l.session == sessionID && s.kind == "provider" && l.role == "stream" && panics.Add(1) <= session.MaxAttempts {
					panic("poison")
				}
			}
		})
		poisoned := w.send("hi")
		w.finish(w.sendTo("healthy", "hi"))
		w.fails(poisoned, "too_many_attempts")
		w.finish(w.send("and now?"))
	})
}

func TestACancelReachesAPoisonSession(t *testing.T) {
	runTimed(t, chat, agentsim.Quirks{}, func(w *world) {
		w.tune(func(k *knobs) {
			k.atStep = func(l *life, s step) {
				if l.session == sessionID && s.kind == "provider" {
					panic("poison")
				}
			}
		})
		poisoned := w.send("hi")
		w.finish(w.sendTo("healthy", "hi"))
		assert.Equal(w, session.Cancelled, w.cancel(poisoned).Status)
	})
}

func TestAWorkerNearItsDeadlineHandsOff(t *testing.T) {
	runOnEach(
		t,
		hostedKinds,
		agentsim.Script(agentsim.Step{Think: 100 * time.Second, Say: []string{"At last."}}),
		agentsim.Quirks{},
		func(w *world) {
			w.tune(func(k *knobs) { k.timeLimit = 20 * time.Second })
			start := time.Now()
			assert.Equal(w, "At last.", *w.finish(w.send("think")).Output)
			assert.Less(w, time.Since(start), 101*time.Second, "a hand-off must not wait for a lease")
			assert.Greater(w, w.invoked(session.StreamWorker), session.MaxAttempts, "and is not a fruitless attempt")
			assert.Len(w, w.sim.Turns(), 1)
		},
	)
}
