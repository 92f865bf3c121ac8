package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

// Each figure is of a whole command, from its start to its exit.
func BenchmarkLookingAfterSessions(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			m := measure(b, "openai-chat", refundThenReport)
			m.inParallel(count, 32, func(n int) error {
				id := fmt.Sprint("s", n)
				options := client.SessionOptions{
					ID: id, Agent: "support", User: fmt.Sprint("u", n/10), Metadata: map[string]any{"order": n},
				}
				_, err := m.app.OpenSession(b.Context(), options)
				m.turn(id, "support", "Refund it")
				return err
			})
			timed := func(metric, wanted string, args ...string) {
				began := time.Now()
				printed, _ := m.shell.run(0, args...)
				b.ReportMetric(milliseconds(time.Since(began)), metric)
				require.Contains(b, printed, wanted)
			}
			timed("find-ms", "s0 ", "sessions", "--metadata", "order=0")
			timed("gate-only-ms", fmt.Sprint(count, " the same"), "replay", "--gate-only", "--limit", "0")
			timed("replay-ms", fmt.Sprint(count, " the same"), "replay", "--limit", "0")
			timed("backup-ms", "The backup is in", "backup", "copy")
			timed("erase-ms", "has been erased", "users", "erase", "u0", "--wait")
		})
	}
}
