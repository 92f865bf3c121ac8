package scenario

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

var allowIt, denyIt = object{"decision": "allow"}, object{"decision": "deny"}

// held runs a test with the refund waiting for approval.
func held(t *testing.T, test func(w *world, turn api.Turn, callID string)) {
	heldOn(t, allKinds, test)
}

func heldOn(t *testing.T, kinds []string, test func(w *world, turn api.Turn, callID string)) {
	runOnEach(t, kinds, calling(refundCall), agentsim.Quirks{}, func(w *world) {
		turn := w.await(w.send("Refund A1"), session.Waiting)
		test(w, turn, only(w, turn.Pending).CallID)
	})
}

func TestADenialIsFinal(t *testing.T) {
	held(t, func(w *world, turn api.Turn, callID string) {
		denied := decode[event.ApprovalResolved](
			w,
			http.StatusOK,
			w.answer(callID, object{"decision": "deny", "reason": "too much", "actor": "ops"}),
		)
		assert.Equal(
			w,
			event.ApprovalResolved{
				CallID:   callID,
				Decision: "deny",
				Cause:    "answered",
				Reason:   "too much",
				Author:   event.Author{Actor: "ops", KeyID: "operator"},
			},
			denied,
		)
		w.refused(http.StatusConflict, "already_resolved", w.answer(callID, allowIt))
		w.await(turn, session.Completed)
		assert.Equal(w, denied, decode[event.ApprovalResolved](w, http.StatusOK, w.answer(callID, denyIt)))
		assert.Empty(w, w.shopEffects())
		assert.Contains(w, only(w, w.sim.Turns()[0].Prompt.Results).Text, "too much")
	})
}

func TestARepeatedApprovalRunsTheToolOnce(t *testing.T) {
	held(t, func(w *world, turn api.Turn, callID string) {
		for range 3 {
			assert.Equal(w, http.StatusOK, w.answer(callID, allowIt).StatusCode)
			w.await(turn, session.Completed)
		}
		w.refused(http.StatusConflict, "already_resolved", w.answer(callID, denyIt))
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestOnlyTheApprovedBytesRunWhateverAReplayOffers(t *testing.T) {
	held(t, func(w *world, turn api.Turn, _ string) {
		w.sim.ChangeArguments(`{"order_id":"A1","amount":9999}`)
		w.sim.Adjust(func(q *agentsim.Quirks) { q.RestateItems = true })
		w.finish(turn)
		assert.Equal(w, `{"amount":59.90,"order_id":"A1"}`, only(w, w.shopEffects()).body)
		assert.Len(w, payloads[event.ToolRequested](w), 1)
	})
}

func TestAnApprovalThatExpiresDenies(t *testing.T) {
	t.Run("found by the reconciler", func(t *testing.T) {
		heldOn(t, timedKinds, func(w *world, turn api.Turn, callID string) {
			pass(24*time.Hour + reconcileEvery)
			w.await(turn, session.Completed)
			w.refused(http.StatusConflict, "approval_expired", w.answer(callID, allowIt))
			assert.Equal(w, event.OutcomeDenied, only(w, payloads[event.ToolFinished](w)).Outcome)
		})
	})
	t.Run("found by the answer", func(t *testing.T) {
		runTimed(t, calling(refundCall), agentsim.Quirks{}, func(w *world) {
			w.deploy("max_steps: 200", "approval_timeout: 5s")
			turn := w.await(w.send("Refund A1"), session.Waiting)
			pass(6 * time.Second)
			w.refused(http.StatusConflict, "approval_expired", w.answer(turn.Pending[0].CallID, allowIt))
			w.await(turn, session.Completed)
			assert.Empty(w, w.shopEffects())
		})
	})
}

func TestACancelClosesAnApproval(t *testing.T) {
	held(t, func(w *world, turn api.Turn, callID string) {
		assert.Empty(w, w.cancel(turn).Pending)
		w.refused(http.StatusConflict, "approval_cancelled", w.answer(callID, allowIt))
		assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
		assert.Equal(w, event.OutcomeCancelled, only(w, payloads[event.ToolFinished](w)).Outcome)
		w.finish(w.send("Try again"))
		assert.Len(w, w.shopEffects(), 1)
		w.onOneSession()
	})
}

func TestACancelBetweenApprovalAndStartWins(t *testing.T) {
	heldOn(t, timedKinds, func(w *world, turn api.Turn, callID string) {
		w.once(at("tool", "commit", before), func(l *life) { l.pause(2 * time.Second) })
		w.answer(callID, allowIt)
		pass(time.Second)
		w.cancel(turn)
		pass(time.Minute)
		assert.Empty(w, w.shopEffects())
	})
}

func TestThePresentConfigCanStillDenyAnApprovedCall(t *testing.T) {
	for name, edit := range map[string][]string{
		"denied":     {"approval: ask", "approval: deny"},
		"taken away": {"[refund, track, wipe]", "[track]"},
	} {
		t.Run(name, func(t *testing.T) {
			held(t, func(w *world, turn api.Turn, _ string) {
				w.deploy(edit...)
				w.finish(turn)
				assert.Empty(w, w.shopEffects())
				assert.Equal(w, event.OutcomeDenied, only(w, payloads[event.ToolFinished](w)).Outcome)
			})
		})
	}
}

func TestAnAnswerNeedsACallThatAsked(t *testing.T) {
	run(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		w.finish(w.send("track"))
		callID := only(w, payloads[event.ToolRequested](w)).CallID
		w.refused(http.StatusConflict, "approval_not_requested", w.answer(callID, allowIt))
		for _, unknown := range []string{"nonsense", "call_1_x", "call_999_x", callID + "x"} {
			w.refused(http.StatusNotFound, "call_not_found", w.answer(unknown, allowIt))
		}
	})
}

func TestApprovalsAreListedAcrossSessionsLongestWaitFirst(t *testing.T) {
	runTimed(t, calling(refundCall, refundCall), agentsim.Quirks{}, func(w *world) {
		for _, id := range []string{"c", "a", "b"} {
			w.await(w.sendTo(id, "refund"), session.Waiting)
			pass(time.Second)
		}
		first := get[api.List[api.Approval]](w, "/v1/approvals?limit=2")
		require.NotNil(w, first.NextCursor)
		last := get[api.List[api.Approval]](w, "/v1/approvals?limit=2&cursor="+*first.NextCursor)
		assert.Nil(w, last.NextCursor)
		var sessions []string
		for _, approval := range append(first.Data, last.Data...) {
			sessions = append(sessions, approval.SessionID)
		}
		assert.Equal(w, []string{"c", "c", "a", "a", "b", "b"}, sessions)
	})
}
