package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

// till counts the refunds that reach it, by session.
type till struct {
	mu      sync.Mutex
	refunds map[string]int
}

func (c *till) refund(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	c.refunds[r.Header.Get("Turnbook-Session")]++
	c.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	refunding(w, r)
}

func (s *shell) client() *client.Client {
	return &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: s.getenv("TURNBOOK_API_KEY")}
}

func refundRequest() client.TurnRequest {
	return client.TurnRequest{Agent: "support", Input: client.Text("Refund it"), IdempotencyKey: "once"}
}

// reconcile checks that each acknowledged turn completes, with one refund at most, and with one for certain if it says
// so.
func (c *till) reconcile(s *shell, acknowledged []client.Turn) {
	app := s.client()
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	defer cancel()
	for _, turn := range acknowledged {
		turn, err := app.Wait(ctx, turn)
		require.NoError(s, err)
		require.Equal(s, client.Completed, turn.Status, "%+v", turn.Error)
		types := map[string]int{}
		for event, err := range app.Events(ctx, turn.SessionID, 0) {
			require.NoError(s, err)
			types[event.Type]++
		}
		assert.Equal(s, []int{1, 1, 1}, []int{types["turn.accepted"], types["tool.started"], types["turn.completed"]})
		c.mu.Lock()
		refunds := c.refunds[turn.SessionID]
		c.mu.Unlock()
		if turn.Output == "refunded" {
			assert.Equal(s, 1, refunds)
		} else {
			assert.LessOrEqual(s, refunds, 1)
			assert.Contains(s, turn.Output, "may have taken effect")
		}
	}
}

func TestAServerThatIsKilledAndStoppedUnderLoadRefundsNothingTwice(t *testing.T) {
	for _, kind := range []string{"openai-agents", "openai-chat"} {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t, "TURNBOOK_API_KEY=key")
			shop := &till{refunds: map[string]int{}}
			s.configure(refundThenReport, shop.refund)
			s.editConfig("openai-agents", kind)
			server, _ := s.serve()

			app := s.client()
			acknowledged := make(chan client.Turn, 1000)
			loading, stopLoad := context.WithCancel(t.Context())
			var users sync.WaitGroup
			for user := range 6 {
				users.Go(func() {
					for n := 0; loading.Err() == nil && n < 100; time.Sleep(30 * time.Millisecond) {
						if turn, err := app.Send(loading, fmt.Sprint("u", user, "-", n), refundRequest()); err == nil {
							acknowledged <- turn
							n++
						}
					}
				})
			}
			var turns []client.Turn
			dice := rand.New(rand.NewPCG(1, 2))
			for strike := range 4 {
				for range 8 + dice.IntN(8) {
					turns = append(turns, <-acknowledged)
				}
				if strike == 1 {
					require.NoError(t, server.Process.Signal(syscall.SIGSTOP))
					time.Sleep(4 * time.Second)
					require.NoError(t, server.Process.Signal(syscall.SIGCONT))
					continue
				}
				require.NoError(t, server.Process.Kill())
				_ = server.Wait()
				server, _ = s.serve("--listen", strings.TrimPrefix(app.URL, "http://"))
			}
			stopLoad()
			users.Wait()
			for len(acknowledged) > 0 {
				turns = append(turns, <-acknowledged)
			}
			shop.reconcile(s, turns)
		})
	}
}
