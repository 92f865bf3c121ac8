package scenario

import (
	"cmp"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

func refundOf(arguments string) agentsim.Call {
	return agentsim.Call{Name: "refund", Arguments: arguments}
}

const rules = `approval:
      default: ask
      rules:
        - {when: {properties: {order_id: {const: frozen}}}, then: deny}
        - {when: {properties: {amount: {maximum: 10}}}, then: allow}
        - {when: {properties: {amount: {minimum: 1000}}, required: [amount]}, then: deny}`

// verdicts says what became of each call of a turn that now waits: ok, denied, error or asks.
func (w *world) verdicts() (all []string) {
	finished := map[string]string{}
	for _, result := range payloads[event.ToolFinished](w) {
		finished[result.CallID] = string(result.Outcome)
	}
	for _, request := range payloads[event.ToolRequested](w) {
		all = append(all, cmp.Or(finished[request.CallID], "asks"))
	}
	return all
}

func TestTheFirstRuleThatMatchesDecides(t *testing.T) {
	run(t, calling(
		refundOf(
			`{"order_id":"A","amount":10}`,
		),
		refundOf(`{"order_id":"A","amount":10.01}`),
		refundOf(`{"order_id":"A","amount":1e3}`),
		refundOf(`{"order_id":"frozen","amount":1}`),
		refundOf(`{"order_id":"A"}`),
		refundOf(`{"order_id":"A","amount":"1"}`),
	), agentsim.Quirks{}, func(w *world) {
		w.deploy("approval: ask", rules)
		w.await(w.send("refund"), session.Waiting)
		assert.Equal(w, []string{"ok", "asks", "denied", "denied", "asks", "error"}, w.verdicts())
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestARuleAddedSinceAnApprovalStillDenies(t *testing.T) {
	runOnOne(t, calling(refundOf(`{"order_id":"A","amount":5000}`), refundCall), func(w *world) {
		turn := w.await(w.send("refund"), session.Waiting)
		w.deploy("approval: ask", rules)
		w.finish(turn)
		assert.Equal(w, []string{"denied", "ok"}, w.verdicts())
	})
}

func (w *world) openWithPolicy(policy string) response {
	return w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "permission_policy": policy})
}

func TestAPermissionPolicyAnswersInPlaceOfAPersonAndNeverOverridesADeny(t *testing.T) {
	for policy, want := range map[string]string{"allow_all": "ok", "reject_all": "denied"} {
		t.Run(policy, func(t *testing.T) {
			run(t, calling(trackCall, refundCall, agentsim.Call{Name: "wipe"}), agentsim.Quirks{}, func(w *world) {
				assert.EqualValues(w, policy, decode[api.Session](w, http.StatusCreated, w.openWithPolicy(policy)).PermissionPolicy)
				w.refused(http.StatusConflict, "session_conflict", w.openWithPolicy("ask"))
				w.await(w.send("go"), session.Completed)

				assert.Equal(w, []string{"ok", want, "denied"}, w.verdicts())
				assert.Equal(w, event.CausePolicy, only(w, payloads[event.ApprovalResolved](w)).Cause)
				assert.Empty(w, payloads[event.ApprovalRequested](w))
			})
		})
	}
}

func TestAPermissionPolicyAnswersAProvidersOwnQuestion(t *testing.T) {
	for policy, want := range map[string]string{"allow_all": "ok", "reject_all": "denied"} {
		onAnthropic(
			t,
			calling(agentsim.Call{Name: "bash", Arguments: "{}", Event: "agent.tool_use", Permission: "ask"}),
			agentsim.Quirks{},
			func(w *world) {
				w.openWithPolicy(policy)
				w.await(w.send("go"), session.Completed)
				assert.Equal(w, []string{want}, w.verdicts())
			},
		)
	}
}

func TestAskIsTheDefaultPolicy(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.await(w.send("go"), session.Waiting)
		assert.Equal(w, event.AskPerson, decode[api.Session](w, http.StatusOK, w.openWithPolicy("ask")).PermissionPolicy)
	})
}

func TestRememberSettlesTheToolsPendingAndLaterCallsInItsSession(t *testing.T) {
	for decision, want := range map[string]string{"allow": "ok", "deny": "denied"} {
		t.Run(decision, func(t *testing.T) {
			run(
				t,
				calling(refundCall, refundCall, trackCall, refundOf(`{"order_id":"frozen"}`)),
				agentsim.Quirks{},
				func(w *world) {
					w.deploy("approval: ask", rules, "timeout: 5m", "approval: ask")
					turn := w.await(w.send("go"), session.Waiting)
					answer := object{"decision": decision, "remember": true, "actor": "ops"}
					for _, pending := range []turns.Pending{turn.Pending[0], turn.Pending[0], turn.Pending[1]} {
						require.Equal(w, http.StatusOK, w.answer(pending.CallID, answer).StatusCode)
					}
					assert.Equal(w, "track", only(w, w.await(turn, session.Waiting).Pending).Name)
					assert.Equal(w, event.ApprovalResolved{
						CallID: turn.Pending[1].CallID, Decision: event.Verdict(decision), Cause: event.CauseRemembered, Remember: true,
						Author: event.Author{Actor: "ops", KeyID: "operator"},
					}, payloads[event.ApprovalResolved](w)[1])
					w.finish(turn)
					w.refused(
						http.StatusConflict,
						"already_resolved",
						w.answer(turn.Pending[2].CallID, object{"decision": "allow", "remember": true}),
					)

					assert.Len(w, w.await(w.send("again"), session.Waiting).Pending, 1)
					assert.Equal(w, []string{want, want, "ok", "denied", want, want, "asks", "denied"}, w.verdicts())
					assert.EqualValues(w, decision, get[api.Session](w, "/v1/sessions/s1").Remembered["refund"])
					assert.Len(w, w.await(w.sendTo("other", "go"), session.Waiting).Pending, 3)
				},
			)
		})
	}
}

func TestAnAnswerAfterTheAgentHasGoneSaysSo(t *testing.T) {
	asking := agentsim.Call{Name: "bash", Arguments: "{}", Event: "agent.tool_use", Permission: "ask"}
	onAnthropic(t, calling(asking, refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("go"), session.Waiting)
		w.sim.FailSessions("terminated")
		w.answer(turn.Pending[0].CallID, allowIt)
		w.fails(turn, event.CodeProvider)
		w.refused(http.StatusConflict, "agent_exited", w.answer(turn.Pending[1].CallID, allowIt))
	})
}
