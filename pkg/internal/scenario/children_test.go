package scenario

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// obeying makes the calls that its input lists, in one round, and then repeats their results. A line of the input is a
// tool's name, a space, and JSON.
func obeying(prompt agentsim.Prompt) agentsim.Step {
	switch prompt.Input {
	case "slow":
		return agentsim.Step{Think: 3 * time.Hour}
	case "forever":
		return agentsim.Step{Calls: []agentsim.Call{trackCall}}
	}
	var step agentsim.Step
	for line := range strings.Lines(prompt.Input) {
		name, arguments, _ := strings.Cut(strings.TrimSpace(line), " ")
		if json.Valid([]byte(arguments)) && prompt.Round == 0 {
			step.Calls = append(step.Calls, agentsim.Call{Name: name, Arguments: arguments})
		}
	}
	if step.Calls == nil {
		said := "Done."
		for _, result := range prompt.Results {
			said += " " + result.Text
		}
		step.Say = []string{said}
	}
	return step
}

// asking is the line that has an agent call another, with lines for that one to obey.
func asking(agent string, lines ...string) string {
	arguments, _ := json.Marshal(object{"input": strings.Join(lines, "\n")})
	return agent + " " + string(arguments) + "\n"
}

const refundLine = `refund {"order_id":"A1","amount":60}`

// teamEdits give support a timer and the agent billing, which has the agent clerk.
var teamEdits = []string{
	"  wipe:", "  billing: {agent: billing}\n  clerk: {agent: clerk}\n  remind: {timer: true}\n" +
		"  pick: {client: true, parameters: {type: object, properties: {from: {type: string}}}}\n  wipe:",
	"agents:", "agents:\n" +
		"  billing: {provider: main, model: test-model, tools: [refund, track, clerk, pick, remind], max_steps: 200, " +
		"turn_timeout: 2h}\n" +
		"  clerk: {provider: main, model: test-model, tools: [refund]}",
	"[refund, track, wipe]", "[refund, track, wipe, billing, remind]",
}

func (w *world) team(edits ...string) {
	w.Helper()
	w.deploy(append(edits, teamEdits...)...)
}

// childOf waits for a turn's first child, and returns that one's turn.
func (w *world) childOf(turn api.Turn) api.Turn {
	w.Helper()
	var turns api.List[api.Turn]
	w.until("the child has its turn", func() bool {
		if children := w.read(turn).Children; len(children) > 0 {
			_ = w.client().Do(w.ctx, "GET", sessionPath(children[0].SessionID, "turns"), nil, &turns)
		}
		return len(turns.Data) > 0
	})
	child := only(w, turns.Data)
	w.locked(func() { w.sessions[session.Ref{Tenant: ids.DefaultTenant, ID: child.SessionID}] = true })
	return child
}

func (w *world) usageSettles() {
	w.Helper()
	w.lateUsageArrives()
	w.until("the usage is final", func() bool {
		return get[api.Session](w, sessionPath(sessionID)).Usage.Status != usage.Pending
	})
}

func TestAChildsApprovalShowsInItsParentAndItsCostIsBilledOnce(t *testing.T) {
	run(t, obeying, agentsim.Quirks{}, func(w *world) {
		w.team()
		parent := w.await(w.send(asking("billing", refundLine), "user", "ann"), session.Waiting)
		child := w.childOf(parent)
		pending := only(w, parent.Pending)
		assert.Equal(w, []string{"refund", child.SessionID}, []string{pending.Name, pending.SessionID})
		assert.Equal(w, child.SessionID, only(w, payloads[event.ApprovalRequested](w)).SessionID)
		assert.Len(w, get[api.List[api.Approval]](w, "/v1/approvals").Data, 1)
		opened := get[api.Session](w, sessionPath(child.SessionID))
		assert.Equal(w, []string{sessionID, "ann", "billing"}, []string{opened.ParentID, *opened.User, opened.Agent})

		require.NoError(w, w.allow(sessionID, pending.CallID))
		assert.NotEqual(w, session.Waiting, w.read(parent).Status, "whoever has answered is not asked again")
		assert.Equal(w, "Done. Done. it worked", *w.await(parent, session.Completed).Output)
		require.NoError(w, w.allow(sessionID, pending.CallID), "a repeated answer is harmless")
		assert.Equal(w, child.SessionID, only(w, w.shopEffects()).header.Get("Turnbook-Session"))
		w.refused(
			http.StatusConflict,
			"child_session",
			w.do("POST", sessionPath(child.SessionID, "turns"), object{"input": "x"}),
		)

		w.usageSettles()
		w.billedExactly()
		assert.EqualValues(w, 2, w.report("from=2000-01-01").Total.Turns)
		assert.Equal(w, w.read(child).Usage, only(w, w.read(parent).Children).Usage)
	})
}

func TestAGrandchildsCallsReachTheRootsFollowersAndWaitingIsFree(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		edits := slices.Clone(teamEdits)
		edits[3] = strings.Replace(edits[3], "tools: [refund]", "tools: [refund], notify: [app, reply]", 1)
		hooks := w.notifying("[app]", edits...)
		root := w.await(w.send(asking("billing", asking("clerk", refundLine), `pick {"from":"x"}`)), session.Waiting)
		require.Len(w, root.Pending, 2)
		// A worker that lost a race for a commit pauses before it goes on.
		pass(time.Second)
		pick, refund := root.Pending[0], root.Pending[1]
		assert.JSONEq(w, `{"from":"x"}`, string(only(w, payloads[event.ResultRequested](w)).Arguments))
		assert.Equal(w, "approval.requested", only(w, hooks.at("app")).Type, "a target hears of a call once")
		assert.Equal(w, sessionID, *hooks.at("app")[0].SessionID)
		assert.Equal(w, refund.SessionID, *only(w, hooks.at("reply")).SessionID)

		workers := []session.Worker{session.StreamWorker, session.ToolWorker, session.JobWorker, session.NotifyWorker}
		invoked := w.invoked(workers...)
		pass(20 * time.Hour)
		assert.Equal(w, invoked, w.invoked(workers...))

		w.do("POST", "/v1/sessions", object{"id": "stranger", "agent": "support"})
		w.refused(http.StatusNotFound, "call_not_found",
			w.do("POST", sessionPath("stranger", "calls", refund.CallID, "approval"), allow))
		require.NoError(w, w.allow(pick.SessionID, refund.CallID), "the session between them takes it too")
		picker := map[string]client.Tool{"pick": func(context.Context, client.Call) (any, error) { return "red", nil }}
		ended, err := w.client().ServeTools(w.ctx, client.Turn{SessionID: sessionID, ID: root.ID}, picker)
		require.NoError(w, err)
		assert.Equal(w, "Done. Done. Done. it worked red", ended.Output)
		w.billedExactly()
	})
}

func TestNoPolicyOfAParentLoosensItsChildsGate(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		for _, policy := range []string{"allow_all", "reject_all"} {
			w.do("POST", "/v1/sessions", object{"id": policy, "agent": "support", "permission_policy": policy})
		}
		w.await(w.sendTo("allow_all", asking("billing", refundLine)), session.Waiting)
		assert.Contains(
			w,
			*w.await(w.sendTo("reject_all", asking("billing", refundLine)), session.Completed).Output,
			"did not run",
		)

		own := w.await(w.send(refundLine), session.Waiting)
		w.answer(own.Pending[0].CallID, object{"decision": "allow", "remember": true})
		w.await(own, session.Completed)
		w.await(w.send(asking("billing", refundLine)), session.Waiting)
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestAChildHasItsRootsBoundValuesLimitsAndDedupeKeys(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team("amount: {type: number}", "amount: {type: number}, chat: {type: string}, shop: {type: string}",
			"approval: ask", "bind: {chat: session_id, shop: metadata.shop}\n    dedupe_by: [order_id]\n"+
				"    limits: [{sum: amount, max: 100, per: session}]")
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "metadata": object{"shop": "north"}})
		first := w.finish(w.send(asking("billing", refundLine), "priority", "batch"))
		assert.Equal(w, "batch", w.childOf(first).Priority)
		assert.JSONEq(w, `{"order_id":"A1","amount":60,"chat":"s1","shop":"north"}`, only(w, w.shopEffects()).body)

		assert.Contains(w, *w.finish(w.send(asking("billing", refundLine))).Output, "repeats one in another session")
		other := strings.Replace(refundLine, "A1", "B2", 1)
		assert.Contains(w, *w.finish(w.send(asking("billing", asking("clerk", other)))).Output, "of which 40 is left")
		assert.Contains(w, *w.finish(w.send(other)).Output, "of which 40 is left")
		assert.Len(w, w.shopEffects(), 1)
	})
}

func TestACancelPassesDownAndNothingCanBeAllowedMeanwhile(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		logged := w.keepLog()
		root := w.await(w.send(asking("billing", asking("clerk", refundLine))), session.Waiting)
		child := w.childOf(root)
		grandchild := w.childOf(child)
		w.delayWakeUps(10 * time.Second)
		w.cancel(root)
		w.refused(http.StatusConflict, "approval_cancelled",
			w.do("POST", sessionPath(grandchild.SessionID, "calls", root.Pending[0].CallID, "approval"), allow))
		assert.Equal(w, session.Cancelled, w.read(child).Status)
		assert.Equal(w, session.Cancelled, w.read(grandchild).Status)
		pass(time.Minute)
		assert.Equal(w, child.SessionID, only(w, payloads[event.ToolFinished](w)).ChildSessionID)
		assert.Empty(w, logged("UnknownOutcomes"), "no tool's outcome is in doubt")
		assert.Empty(w, w.shopEffects())
		w.billedExactly()

		allowed := w.await(w.send(asking("billing", refundLine)), session.Waiting)
		require.NoError(w, w.allow(sessionID, allowed.Pending[0].CallID))
		pass(time.Second)
		w.cancel(allowed)
		pass(time.Minute)
		assert.Empty(w, w.shopEffects(), "a call that was allowed does not start after the parent's end")
	})
}

func TestAChildThatIsCancelledBeforeItStartsNeverRuns(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		w.once(at("usage", "commit", before), func(l *life) { l.pause(10 * time.Minute) })
		root := w.send(asking("billing", `track {}`))
		pass(time.Second)
		w.cancel(root)
		pass(time.Hour)
		assert.Equal(w, session.Cancelled, w.childOf(root).Status)
		assert.Len(w, w.sim.Turns(), 1)
		w.billedExactly()
	})
}

func TestATimeOutAndADeletePassDown(t *testing.T) {
	runTimed(t, obeying, agentsim.Quirks{}, func(w *world) {
		w.team("turn_timeout: 1h", "turn_timeout: 2m")
		root := w.send(asking("billing", "slow"))
		slow := w.childOf(root)
		w.fails(root, event.CodeTimeout)
		pass(time.Minute)
		assert.Equal(w, session.Cancelled, w.read(slow).Status)

		waiting := w.childOf(w.await(w.send(asking("billing", asking("clerk", refundLine))), session.Waiting))
		below := w.childOf(waiting)
		w.locked(func() { clear(w.sessions) })
		w.do("DELETE", sessionPath(sessionID), nil)
		pass(time.Minute)
		for _, turn := range []api.Turn{slow, waiting, below} {
			w.refused(http.StatusNotFound, "session_not_found", w.do("GET", sessionPath(turn.SessionID), nil))
		}
		assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals").Data)
		pass(48 * time.Hour)
		for _, id := range []string{sessionID, slow.SessionID, waiting.SessionID, below.SessionID} {
			deleted := decode[api.DeletedSession](w, http.StatusOK, w.do("DELETE", sessionPath(id), nil))
			assert.True(w, deleted.Purged, id)
			assert.NotEqual(w, usage.Pending, deleted.Usage.Status)
		}
	})
}

func TestAParentIsToldIfItsChildIsCancelledOrDeleted(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		for _, end := range []func(api.Turn){
			func(child api.Turn) { w.cancel(child) },
			func(child api.Turn) { w.do("DELETE", sessionPath(child.SessionID), nil) },
		} {
			root := w.await(w.send(asking("billing", refundLine)), session.Waiting)
			end(w.childOf(root))
			pass(time.Second)
			assert.Contains(w, *w.await(root, session.Completed).Output, "was cancelled. It may have done part of the work")
		}
		w.locked(func() { clear(w.sessions) })
		w.billedExactly()
	})
}

func TestChildrenSpendTheirParentsBudget(t *testing.T) {
	for _, strictness := range []string{"false", "true"} {
		t.Run("strict "+strictness, func(t *testing.T) {
			runOn(t, config.OpenAIChat, obeying, agentsim.Quirks{}, func(w *world) {
				w.team("turn_timeout: 1h", "max_output_tokens: 50\n    budget: {turn_usd: 0.04, strict: "+strictness+"}")
				turn := w.settle(w.send(strings.Repeat(asking("billing", "forever"), 3)))
				pass(time.Hour)
				spent := decimal.RequireFromString(*w.read(turn).Usage.CostUSD).InexactFloat64()
				assert.Greater(w, spent, 0.015)
				if strictness == "true" {
					assert.LessOrEqual(w, spent, 0.04)
					assert.Contains(w, dataOf(w.ledgerOf(sessionID)), "shares a budget with other agents")
					w.finish(w.send(asking("billing", "hi")))
					return
				}
				assert.Equal(w, event.CodeBudgetExceeded, turn.Error.Code)
				assert.LessOrEqual(w, spent, 3*0.041, "each child stops at what was left when it started")
			})
		})
	}
}

func TestATurnHasABoundedNumberOfChildren(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		turn := w.finish(w.send(strings.Repeat(asking("billing", "hi"), session.MaxChildren+1)))
		assert.Len(w, turn.Children, session.MaxChildren)
		assert.Equal(w, 1, strings.Count(*turn.Output, fmt.Sprint("at most ", session.MaxChildren, " times")))
		w.billedExactly()
	})
}

func TestAnAGUIFrontEndIsAskedAboutAChildsCall(t *testing.T) {
	runOnOne(t, obeying, func(w *world) {
		w.team()
		input := object{"threadId": sessionID, "runId": "1", "messages": []object{
			{"id": "m1", "role": "user", "content": asking("billing", refundLine)},
		}}
		const path = "/v1/agents/support/ag-ui"
		asked := string(w.do("POST", path, input).body)
		callID := only(w, get[api.List[api.Approval]](w, "/v1/approvals").Data).CallID
		assert.Contains(w, asked, `"id":"`+callID+`"`)
		input["resume"] = []object{{"interruptId": callID, "status": "resolved", "payload": object{"approved": true}}}
		assert.Contains(w, string(w.do("POST", path, input).body), "it worked")
		assert.Len(w, w.shopEffects(), 1)
	})
}
