package memory

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// consume handles each wake-up in a second, and counts those that have begun.
func consume(t *testing.T, q *Queue, limit int64) *atomic.Int64 {
	var begun atomic.Int64
	slots := admit.NewPool(limit, admit.Shares{Tenant: 1, Destination: 1})
	go q.Consume(t.Context(), t.Context(), session.Lane{}, slots, func(context.Context, session.Wake) error {
		begun.Add(1)
		time.Sleep(time.Second)
		return nil
	})
	return &begun
}

func TestEachBurstIsHandledWholeAndAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, rounds = 128, 3
		q := New()
		begun := consume(t, q, limit)
		for range 2 {
			for i := range rounds * limit {
				require.NoError(t, q.Send(t.Context(), session.Wake{Item: fmt.Sprint(i)}))
			}
			for range rounds {
				synctest.Wait()
				assert.EqualValues(t, limit, begun.Load())
				time.Sleep(time.Second / 2)
				begun.Store(0)
				time.Sleep(time.Second / 2)
			}
			synctest.Wait()
			assert.Zero(t, begun.Load())
		}
	})
}

func TestARepeatIsDroppedOnlyWhileTheFirstStillWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New()
		begun := consume(t, q, 1)
		for repeats := range 10 {
			require.NoError(t, q.Send(t.Context(), session.Wake{Repeats: repeats}))
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		assert.EqualValues(t, 2, begun.Load())
	})
}

func TestATenantsBacklogIsBoundedAndLeavesRoomForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New()
		for i := range maxWaiting + 10 {
			require.NoError(t, q.Send(t.Context(), session.Wake{Item: fmt.Sprint(i)}))
		}
		require.NoError(t, q.Send(t.Context(), session.Wake{Ref: session.Ref{Tenant: "other"}}))
		begun := consume(t, q, 100)
		time.Sleep(time.Hour)
		assert.EqualValues(t, maxWaiting+1, begun.Load())
	})
}
