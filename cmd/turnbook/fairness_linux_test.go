package main

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

func BenchmarkAQuietTenantBeside(b *testing.B) {
	const callsAtOnce = 8
	atSizes(b, "calls on a hung tool", []int{104, 1040}, func(b *testing.B, calls int) {
		hung := hang()
		hog := backend{model: modelThatCalls(callsAtOnce), tool: hung.before(refunding)}
		measureQuietTenant(b, hog, calls/callsAtOnce, hung)
	})
	atSizes(b, "turns on a slow model", []int{220, 2200}, func(b *testing.B, turns int) {
		slow := &delay{length: time.Minute}
		measureQuietTenant(b, backend{model: slow.before(modelThatCalls(0))}, turns, slow)
	})
	atSizes(b, "notifications to a hung webhook", []int{104, 1040}, func(b *testing.B, notifications int) {
		hung := hang()
		hog := backend{model: modelThatCalls(0), webhook: hung.before(refunding)}
		measureQuietTenant(b, hog, notifications, hung)
	})
}

// measureQuietTenant times one-tool turns, each up to its notification, while another tenant's turns are stuck.
func measureQuietTenant(b *testing.B, hog backend, hogTurns int, stuck *delay) {
	const quietTurns = 20
	completed := make(chan string, quietTurns)
	quiet := backend{model: modelThatCalls(1), tool: refunding, webhook: reportCompleted(completed)}
	m := measureOn(b, map[string]backend{"support": quiet, "hog": hog}, nil)
	sent := m.sendTurns(hogTurns, "hog", "hog")
	m.settle(stuck.arrived)
	held := stuck.count().held
	require.Positive(b, held, "the other tenant has nothing stuck")

	// The first turn may take all of the wait, which a mean would hide.
	var slowest time.Duration
	var sessionID string
	m.each(quietTurns, func() {
		began := time.Now()
		sessionID = m.newSession()
		m.turn(sessionID, "support", "Refund it")
		select {
		case notified := <-completed:
			require.Equal(b, sessionID, notified)
		case <-time.After(5 * time.Minute):
			require.FailNow(b, "no notification came")
		}
		slowest = max(slowest, time.Since(began))
	})
	b.ReportMetric(milliseconds(slowest), "slowest-ms")
	b.ReportMetric(float64(held), "stuck")

	require.Equal(b, 1, m.export(sessionID).results)
	for _, turn := range sent {
		turn, err := m.appOf("hog").Turn(b.Context(), turn.SessionID, turn.ID)
		require.NoError(b, err)
		require.Contains(b, []client.Status{client.Queued, client.Running, client.Completed}, turn.Status)
	}
}

// reportCompleted is a webhook that passes on the session of each completed turn.
func reportCompleted(sessions chan<- string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var notification struct {
			Type      string
			SessionID string `json:"session_id"`
		}
		if err := json.NewDecoder(r.Body).Decode(&notification); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if notification.Type == "turn.completed" {
			sessions <- notification.SessionID
		}
	}
}

func (m *measured) appOf(tenant string) *client.Client {
	app := *m.app
	app.Tenant = tenant
	return &app
}

// sendTurns sends each turn to a new session, and waits for none of them.
func (m *measured) sendTurns(count int, tenant, agent string) []client.Turn {
	sent := make([]client.Turn, count)
	request := client.TurnRequest{Agent: agent, Input: client.Text("Refund it")}
	m.inParallel(count, 32, func(n int) (err error) {
		sent[n], err = m.appOf(tenant).Send(m.Context(), m.newSession(), request)
		return err
	})
	return sent
}
