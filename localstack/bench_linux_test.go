//go:build aws

package localstack

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
)

// BenchmarkFunctions reports each function's slowest cold start, up to the answer to an invocation that needs no work,
// and its most memory over ten turns with a tool, an approval and late usage.
func BenchmarkFunctions(b *testing.B) {
	b.Cleanup(awstest.Start())
	s := newSuite(b)
	names := slices.Sorted(maps.Keys(s.functions))
	for _, name := range names {
		payload := `{"Records": [{"eventSource": "aws:sqs", "body": "none"}]}`
		if name == "intake" {
			payload = `{"httpMethod": "GET", "path": "/healthz", "pathParameters": {"proxy": "healthz"}}`
		}
		var slowest time.Duration
		for range slotsPerFunction {
			began := time.Now()
			_, err := s.functions[name].invoke(b.Context(), []byte(payload), nil)
			require.NoError(b, err)
			slowest = max(slowest, time.Since(began))
		}
		b.ReportMetric(slowest.Seconds()*1000, name+"-cold-ms")
	}
	s.startTriggers(b)
	for n := range 10 {
		id := fmt.Sprint("usual-", n)
		s.enqueue(b, id, object{"agent": "support", "input": "Refund " + id, "notify": []string{"replies"}})
		s.approve(b, id)
		s.awaitTurn(b, id, "completed")
		s.awaitUsage(b, id)
	}
	for _, name := range names {
		var peak float64
		for _, slot := range s.functions[name].slots {
			peak = max(peak, testproc.PeakMB(b, slot.pid()))
		}
		b.ReportMetric(peak, name+"-MB")
	}
}
