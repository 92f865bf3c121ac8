package memory

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestEachBurstIsHandledWholeAndAtTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, rounds = 128, 3
		var begun atomic.Int64
		q := New()
		wake := session.Wake{Worker: session.StreamWorker}
		go q.Consume(t.Context(), t.Context(), wake.Lane(), limit, func(context.Context, session.Wake) error {
			begun.Add(1)
			time.Sleep(time.Second)
			return nil
		})
		for range 2 {
			for range rounds * limit {
				require.NoError(t, q.Send(t.Context(), wake))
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
