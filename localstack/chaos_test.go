//go:build aws

package localstack

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// killsAndPausesPayNothingTwice strikes the function that is working for some of the turns. A stream function has a
// batch of them, so the others are hit wherever they happen to be.
func (s *suite) killsAndPausesPayNothingTwice(t *testing.T) {
	const turns = 20
	kill := (*slot).kill
	pause := func(at *slot) { at.pause(lease + 3*time.Second) }
	strikes := []struct {
		moment, queue string
		strike        func(*slot)
	}{
		{"model call 1", "stream", kill}, {"refund", "tool", pause}, {"model call 2", "stream", pause},
		{"refund", "tool", kill}, {"model call 2", "stream", kill},
	}
	idOf := func(n int) string { return fmt.Sprint("chaos-", n) }
	var struck atomic.Int32
	for i, planned := range strikes {
		id := idOf(i * turns / len(strikes))
		s.hooks.Store(planned.moment+id, func() {
			planned.strike(s.working(planned.queue, id))
			struck.Add(1)
		})
	}
	var apps sync.WaitGroup
	for n := range turns {
		apps.Go(func() {
			assert.Eventually(t, func() bool {
				status, _, err := s.request(
					"POST",
					sessionPath(idOf(n))+"/turns",
					object{"agent": "paying", "input": "Pay " + idOf(n)},
					"Idempotency-Key",
					"once",
				)
				return err == nil && status < http.StatusMultipleChoices
			}, patience, 100*time.Millisecond)
			switch n {
			case 3:
				kill(s.functions["intake"].slots[0])
			case 7:
				pause(s.functions["intake"].slots[1])
			}
		})
	}
	apps.Wait()

	for n := range turns {
		s.awaitTurn(t, idOf(n), "completed")
		types := map[string]int{}
		outcome := any(nil)
		for _, event := range s.eventsOf(t, idOf(n), "") {
			types[event.Type]++
			if event.Type == "tool.finished" {
				outcome = event.Data["outcome"]
			}
		}
		assert.Equal(
			t,
			[]int{1, 1, 1, 1},
			[]int{types["turn.accepted"], types["tool.started"], types["tool.finished"], types["turn.completed"]},
		)
		paid := s.refundsOf(idOf(n))
		assert.True(
			t,
			outcome == "ok" && paid == 1 || outcome == "unknown" && paid <= 1,
			"%s is %s, and paid %d times",
			idOf(n),
			outcome,
			paid,
		)
	}
	require.EqualValues(t, len(strikes), struck.Load())
}
