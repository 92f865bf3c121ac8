//go:build !aws && !peers

package scenario

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// checkPromises goes by the numbers in docs/guarantees.md. The audit that follows every test adds to 3, 5 and 6.
func (s *simulation) checkPromises() (digest string) {
	ran := map[[2]string]effect{}
	for _, effect := range s.shopEffects() {
		call := callOf(effect.header)
		_, again := ran[call]
		require.False(s, again, "promise 3: call %s ran twice", call)
		require.NotEqual(s, "/wipe", effect.path, "promise 4: a denied tool ran")
		ran[call] = effect
	}
	for i := range simulatedSessions {
		if id := simulatedID(i); s.deleted[i] {
			require.Equal(s, http.StatusNotFound, s.do("GET", sessionPath(id), nil).StatusCode)
		} else {
			events := s.ledgerOf(id)
			s.checkLedger(id, events, s.accepted[i], ran)
			s.checkReader(s.seen[i], events)
			encoded, err := json.Marshal(events)
			require.NoError(s, err)
			digest = ids.Digest(digest, string(encoded))
		}
	}
	s.checkChildren(ran)
	s.checkBatch()
	s.checkSchedule()
	s.checkBill()
	s.checkIndexesAndErasures()
	s.checkLimits(ran)
	s.checkSessionsGoOn()
	return digest
}

// checkLedger wants the turns that were acknowledged, and one more for each timer that was set.
func (s *simulation) checkLedger(id string, events []event.Event, acknowledged []string, ran map[[2]string]effect) {
	ref := session.Ref{Tenant: ids.DefaultTenant, ID: id}
	s.locked(func() { s.sessions[ref] = true })
	var accepted, ended, timers []string
	isTimer := map[string]bool{}
	arguments := map[string]string{}
	allowed := map[string]bool{}
	for _, ev := range events {
		data, err := ev.Payload()
		require.NoError(s, err)
		switch data := data.(type) {
		case event.TurnAccepted:
			accepted = append(accepted, ev.TurnID)
		case event.ToolRequested:
			arguments[data.CallID] = string(data.Arguments)
			isTimer[data.CallID] = data.Name == "remind"
		case event.ToolFinished:
			if isTimer[data.CallID] && data.Outcome == event.OutcomeOK {
				timers = append(timers, session.TurnID(ref, "timer "+data.CallID))
			}
		case event.ApprovalResolved:
			require.NotContains(s, allowed, data.CallID, "promise 4: a call was decided twice")
			allowed[data.CallID] = data.Decision == event.Allow
		}
		if ev.EndsTurn() {
			ended = append(ended, ev.TurnID)
		}
	}
	assert.ElementsMatch(s, slices.Concat(acknowledged, timers), ended, "promise 1: each turn ends once")
	accepted = slices.DeleteFunc(accepted, func(turnID string) bool { return slices.Contains(timers, turnID) })
	assert.Equal(s, acknowledged, accepted, "promise 2: one key, one turn")

	asked := map[string]bool{}
	for call, effect := range ran {
		if call[0] == id && effect.path == "/refund" {
			assert.True(s, allowed[call[1]], "promise 4: call %s ran without approval", call)
			assert.Contains(s, effect.body, arguments[call[1]], "promise 4: other arguments ran")
			assert.False(s, asked[arguments[call[1]]], "promise 3: the model's one refund became two calls")
			asked[arguments[call[1]]] = true
		}
	}
}

func (s *simulation) checkReader(read []client.Event, events []event.Event) {
	require.LessOrEqual(s, len(read), len(events))
	for n, seen := range read {
		require.Equal(
			s,
			[]any{events[n].Seq, events[n].Type, string(events[n].Data)},
			[]any{seen.Seq, seen.Type, string(seen.Data)},
			"promise 5: a reader that resumed saw another ledger",
		)
	}
}

func (s *simulation) turnsOf(id string) (turns []api.Turn, turnIDs []string) {
	turns = get[api.List[api.Turn]](s.world, sessionPath(id, "turns")).Data
	for _, turn := range turns {
		turnIDs = append(turnIDs, turn.ID)
	}
	return turns, turnIDs
}

func (s *simulation) sessionsNamed(prefix string) (found []string) {
	for listed, err := range s.client().Sessions(s.ctx, "") {
		require.NoError(s, err)
		if strings.HasPrefix(listed.ID, prefix) {
			found = append(found, listed.ID)
		}
	}
	return found
}

// checkChildren wants one child for each call, with one turn, and none that has outlived its parent.
func (s *simulation) checkChildren(ran map[[2]string]effect) {
	var called []string
	for _, parentID := range s.sessionsNamed("s") {
		parents, _ := s.turnsOf(parentID)
		for _, parent := range parents {
			for _, child := range parent.Children {
				called = append(called, child.SessionID)
				turns, turnIDs := s.turnsOf(child.SessionID)
				require.Len(s, turns, 1, "promise 2: one call, one child's turn")
				s.checkLedger(child.SessionID, s.ledgerOf(child.SessionID), turnIDs, ran)
				assert.Less(s, turns[0].EndedAt.Sub(*parent.EndedAt), time.Hour, "promise 1: a child has outlived its call")
				assert.Equal(s, turns[0].Usage, child.Usage, "promise 6: the parent has another cost for its child")
			}
		}
	}
	assert.ElementsMatch(s, called, s.sessionsNamed("child_"), "promise 1: a child has no parent")
}

func (s *simulation) checkBatch() {
	batch := s.batch()
	require.True(s, batch.Status.Ended(), "promise 1: the batch never ended")
	counts := map[client.Status]int{}
	var tokens int64
	for _, result := range s.results("") {
		counts[result.Status]++
		if result.SessionID == "" {
			continue
		}
		turns, turnIDs := s.turnsOf(result.SessionID)
		s.checkLedger(result.SessionID, s.ledgerOf(result.SessionID), turnIDs, nil)
		require.LessOrEqual(s, len(turns), min(2, result.Attempts), "promise 2: one key, one turn for each attempt")
		for i, turn := range turns {
			assert.True(s, i == len(turns)-1 || turn.Status == session.Failed, "promise 2: an item ran again")
			tokens += *cmp.Or(turn.Usage.Output, new(int64(0)))
		}
	}
	assert.Equal(s, client.BatchCounts{
		Total: simulatedItems, Completed: counts[client.Completed], Failed: counts[client.Failed],
		Cancelled: counts[client.Cancelled],
	}, batch.Counts)
	assert.Equal(s, tokens, *cmp.Or(batch.Usage.OutputTokens, new(int64(0))), "promise 6: the batch has another cost")
}

// checkSchedule allows a firing to be skipped, since the reconciler may have been down.
func (s *simulation) checkSchedule() {
	fired := s.sessionsNamed("schedule-")
	assert.NotEmpty(s, fired, "promise 1: the last firing was not made up")
	assert.LessOrEqual(s, len(fired), 4)
	for _, id := range fired {
		_, turnIDs := s.turnsOf(id)
		require.Len(s, turnIDs, 1, "promise 2: one firing, one turn")
		s.checkLedger(id, s.ledgerOf(id), turnIDs, nil)
	}
}

func callOf(header http.Header) [2]string {
	return [2]string{header.Get("Turnbook-Session"), header.Get("Turnbook-Call")}
}

// checkLimits is promise 9. It goes by what the shop and the provider have seen, and not by the ledger.
func (s *simulation) checkLimits(ran map[[2]string]effect) {
	assert.LessOrEqual(s, len(s.paid)*payAmount, payLimit, "promise 9: the limit was passed")
	used := decimal.RequireFromString(s.used(""))
	assert.GreaterOrEqual(s, used.IntPart(), int64(len(s.paid)*payAmount), "promise 9: a payment is not counted")
	invoices := map[string]bool{}
	for _, call := range s.paid {
		assert.False(s, invoices[ran[call].body], "promise 9: two sessions paid one invoice")
		invoices[ran[call].body] = true
	}
	if !s.isStrict() {
		return
	}
	var truth agentsim.Usage
	for _, turn := range s.sim.Turns() {
		truth.Input += turn.Usage.Input
		truth.Cached += turn.Usage.Cached
		truth.Output += turn.Usage.Output
	}
	cost := decimal.RequireFromString(*usageOf(truth).CostUSD)
	counted := s.budgetUsed()
	assert.True(s, cost.LessThanOrEqual(counted), "promise 9: $%s was spent, and $%s counted", cost, counted)
	assert.True(s, counted.LessThanOrEqual(decimal.RequireFromString(s.monthBudget)), "promise 9: $%s is taken", counted)
	assert.Equal(s, "0", s.spending("").Held.String(), "promise 9: a call that has ended still holds the budget")
	s.monthBudget = "100"
	s.deployRevision(3)
}

// checkBill lets the bill fall short of the provider's figure only if it says so.
func (s *simulation) checkBill() {
	var truth int64
	for _, turn := range s.sim.Turns() {
		truth += turn.Usage.Output
	}
	billed := s.report("from=2000-01-01").Total.Usage
	counted := *cmp.Or(billed.Output, new(int64(0)))
	if billed.Status == usage.Unknown {
		assert.LessOrEqual(s, counted, truth, "promise 6: tokens were counted twice")
	} else {
		assert.Equal(s, []any{usage.Final, truth}, []any{billed.Status, counted}, "promise 6: the bill is not the provider's")
	}
}

// checkIndexesAndErasures wants each session under its latest metadata alone, and no erased user in the bill.
func (s *simulation) checkIndexesAndErasures() {
	byUser := s.report("from=2000-01-01&group_by=user")
	assert.Equal(s, s.report("from=2000-01-01").Total, byUser.Total, "promise 6: the users' totals are not the bill's")
	records := string(s.do("GET", "/v1/usage/records?from=2000-01-01&format=csv", nil).body)
	for i, turnIDs := range s.accepted {
		if s.erased[i] {
			assert.NotContains(s, records+string(plainjson.Encode(byUser)), simulatedUser(i))
		}
		for n, turnID := range turnIDs {
			isLatest := n == len(turnIDs)-1 && !s.deleted[i]
			assert.Equal(s, isLatest, slices.Contains(s.found("metadata.turn="+turnID), simulatedID(i)))
		}
	}
}

// checkSessionsGoOn is promise 8, with promise 7 on the way.
func (s *simulation) checkSessionsGoOn() {
	s.shopAnswers(replying(http.StatusOK, "it worked"))
	waiting := s.await(s.sendTo("waiting", "2 waits"), session.Waiting)
	pass(time.Minute)
	workers := []session.Worker{session.StreamWorker, session.ToolWorker, session.JobWorker, session.NotifyWorker}
	invoked := s.invoked(workers...)
	pass(time.Hour)
	assert.Equal(s, invoked, s.invoked(workers...), "promise 7: a worker ran during a wait")
	s.finish(waiting)
	for i := range simulatedSessions {
		if !s.deleted[i] {
			turn := s.finish(s.sendTo(simulatedID(i), "0 afterwards"))
			assert.Equal(s, "end_turn", *turn.StopReason, "promise 8: the session is still refused")
		}
	}
}
