package main

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/turnbook/turnbook/pkg/client"
)

// A limit on the size of the server's files stands in for the disk.
func TestAFullDiskIsExplainedAndLosesNothingThatWasAcknowledged(t *testing.T) {
	for _, remedy := range []string{"room", "restart"} {
		t.Run(remedy, func(t *testing.T) {
			s := newShell(t, "TURNBOOK_API_KEY=key")
			shop := &till{refunds: map[string]int{}}
			s.configure(refundThenReport, shop.refund)
			s.editConfig("openai-agents", "openai-chat")
			server, _ := s.serve()
			limit := func(bytes uint64) {
				require.NoError(
					t,
					unix.Prlimit(server.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil),
				)
			}
			health := func() error { return s.client().Do(t.Context(), http.MethodGet, "/healthz", nil, nil) }
			limit(1 << 10)
			assert.ErrorContains(t, health(), "free some space", "nothing has tried to write yet")
			limit(2 << 20)
			require.NoError(t, health())
			var acknowledged []client.Turn
			var err error
			for n := 0; err == nil && n < 1000; n++ {
				var turn client.Turn
				turn, err = s.client().Send(t.Context(), fmt.Sprint("s", n), refundRequest())
				if err == nil {
					acknowledged = append(acknowledged, turn)
				}
			}
			var refused *client.Error
			require.ErrorAs(t, err, &refused)
			assert.Equal(t, []any{http.StatusInsufficientStorage, "storage_full"}, []any{refused.Status, refused.Code})
			assert.Contains(t, refused.Detail, "free some space")
			require.NotEmpty(t, acknowledged)
			assert.ErrorContains(t, health(), "free some space")
			_, err = s.client().Turn(t.Context(), acknowledged[0].SessionID, acknowledged[0].ID)
			assert.NoError(t, err, "a full disk keeps old turns from being read")

			if remedy == "room" {
				limit(unix.RLIM_INFINITY)
			} else {
				require.NoError(t, server.Process.Kill())
				_ = server.Wait()
				s.serve()
			}
			shop.reconcile(s, acknowledged)
			assert.NoError(t, health())
		})
	}
}
