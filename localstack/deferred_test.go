//go:build aws

package localstack

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

func (s *suite) app() *client.Client { return &client.Client{URL: s.apiURL, Key: s.operatorKey} }

func (s *suite) awaitBatch(t *testing.T, id string, want client.BatchCounts) {
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		batch, err := s.app().Batch(t.Context(), id)
		require.NoError(try, err)
		assert.Equal(try, want, batch.Counts)
	}, patience, 300*time.Millisecond)
}

// awaitQuiet returns once three sweeps have passed with no message to a worker about any of the sessions.
func (s *suite) awaitQuiet(t *testing.T, sessionIDs ...string) {
	invocations := func() (count int) {
		for _, id := range sessionIDs {
			count += len(s.delivered(id, "stream", "tool", "usage", "notify"))
		}
		return count
	}
	// The last handoffs may still be on their way.
	for range 10 {
		before := invocations()
		s.awaitSweeps(t, 3)
		if invocations() == before {
			return
		}
	}
	require.FailNow(t, "workers keep running during a wait")
}

func (s *suite) deferredWorkWaitsForFree(t *testing.T) {
	ctx := t.Context()
	app := s.app()
	request := client.BatchRequest{ID: "nightly", Agent: "bulk"}
	for i, input := range []string{"Say first", "Say second", "Say third", "Refund item"} {
		request.Items = append(request.Items, client.BatchItem{Key: fmt.Sprint(i), Input: client.Text(input)})
	}
	sentAt := time.Now()
	for range 2 {
		_, err := app.SendBatch(ctx, request)
		require.NoError(t, err)
	}
	s.post(t, "parent", object{"agent": "lead", "input": "Ask parent"})
	s.post(t, "soon", object{"agent": "lead", "input": "Remind 2s"})
	s.post(t, "tomorrow", object{"agent": "lead", "input": "Remind 24h"})
	runAt := time.Now().Add(3 * time.Second)
	s.enqueue(t, "produced-for-later", object{"agent": "plain", "input": "Say later", "run_at": runAt})

	s.awaitBatch(t, request.ID, client.BatchCounts{Total: 4, Completed: 3, Waiting: 1})
	assert.Greater(t, time.Since(sentAt), 6*time.Second, "four requests at 30 a minute")
	waitingItem, err := app.BatchResult(ctx, request.ID, "3")
	require.NoError(t, err)
	parent, err := app.Turn(ctx, "parent", s.awaitTurn(t, "parent", "waiting").ID)
	require.NoError(t, err)
	childID := parent.Children[0].SessionID
	assert.Equal(t, childID, parent.Pending[0].SessionID)
	s.awaitTurn(t, "tomorrow", "completed")
	s.awaitQuiet(t, "parent", childID, "tomorrow", waitingItem.SessionID)

	s.approve(t, "parent")
	s.awaitTurn(t, "parent", "completed")
	s.awaitUsage(t, "parent")
	assert.Equal(t, []int{1, 1}, []int{len(s.turns(t, childID)), s.refundsOf(childID)})
	assert.Equal(t, "0.0052", s.turns(t, "parent")[0].Usage["cost_usd"])

	_, err = app.CancelBatch(ctx, request.ID)
	require.NoError(t, err)
	s.awaitBatch(t, request.ID, client.BatchCounts{Total: 4, Completed: 3, Cancelled: 1})
	second, err := app.BatchResult(ctx, request.ID, "1")
	require.NoError(t, err)
	assert.Equal(t, "second", second.Output)
	assert.Len(t, s.providerTurns("second"), 1, "one key is one turn")

	later, err := app.Turn(ctx, "produced-for-later", s.awaitTurn(t, "produced-for-later", "completed").ID)
	require.NoError(t, err)
	assert.False(t, later.StartedAt.Before(runAt.Truncate(time.Millisecond)))
	require.Eventually(t, func() bool {
		return len(s.eventsOf(t, "soon", "turn.completed")) == 2
	}, patience, 300*time.Millisecond)
	assert.Equal(t, "scheduled", s.turns(t, "tomorrow")[1].Status)
	s.awaitPurge(t, "tomorrow")
}

func (s *suite) cancelReachesAChild(t *testing.T) {
	s.post(t, "impatient", object{"agent": "lead", "input": "Ask impatient"})
	parent, err := s.app().Cancel(t.Context(), "impatient", s.awaitTurn(t, "impatient", "waiting").ID)
	require.NoError(t, err)
	childID := parent.Children[0].SessionID
	s.awaitTurn(t, childID, "cancelled")
	s.awaitPurge(t, "impatient")
	status, _, err := s.request("GET", sessionPath(childID), nil)
	require.NoError(t, err)
	assert.Equal(t, []int{404, 0}, []int{status, s.refundsOf(childID)})
}

func (s *suite) scheduleFires(t *testing.T) {
	app := s.app()
	app.Tenant = "clock"
	var last *client.Firing
	require.Eventually(t, func() bool {
		for schedule := range app.Schedules(t.Context()) {
			last = schedule.LastRun
		}
		return last != nil
	}, patience, 300*time.Millisecond)
	fired, err := app.Wait(t.Context(), client.Turn{SessionID: last.SessionID, ID: last.TurnID})
	require.NoError(t, err)
	assert.Equal(t, "tick", fired.Output)
	var turns struct{ Data []turn }
	s.call(t, "GET", sessionPath(last.SessionID)+"/turns", nil, &turns, "Turnbook-Tenant", "clock")
	assert.Len(t, turns.Data, 1)
}
