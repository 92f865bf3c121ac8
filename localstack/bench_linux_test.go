//go:build aws

package localstack

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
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
		var slowest time.Duration
		for range slotsPerFunction {
			began := time.Now()
			s.functions[name].invokeForNothing(b, name)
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
		b.ReportMetric(s.functions[name].peakMB(b), name+"-MB")
	}
}

// invokeForNothing makes an invocation that needs no work.
func (f *function) invokeForNothing(b *testing.B, name string) {
	payload := `{"Records": [{"eventSource": "aws:sqs", "body": "none"}]}`
	if name == "intake" || name == "producers" {
		payload = `{"httpMethod": "GET", "path": "/healthz", "pathParameters": {"proxy": "healthz"}}`
	}
	_, err := f.invoke(b.Context(), []byte(payload), nil)
	require.NoError(b, err)
}

func (f *function) peakMB(b *testing.B) (peak float64) {
	for _, slot := range f.slots {
		if slot.pid() != 0 {
			peak = max(peak, testproc.PeakMB(b, slot.pid()))
		}
	}
	return peak
}

// BenchmarkTheLargestInputs fails if a function outgrows its memory. Stream gets a full batch of turns with 4 MiB of
// input, and then a conversation of such turns. Producers gets as many messages of 1 MiB as an invocation can carry.
func BenchmarkTheLargestInputs(b *testing.B) {
	const batchSize, largest, largestMessage = 10, 4<<20 - 200, 1<<20 - 200
	b.Cleanup(awstest.Start())
	sim := agentsim.New(providerKey, agentsim.Script(agentsim.Step{Think: time.Second, Say: []string{"Done."}}),
		agentsim.Quirks{})
	// This provider takes a conversation of any size, and reads none of it.
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		r.Body = io.NopCloser(strings.NewReader(`{"model": "test-model", "stream": true,
			"stream_options": {"include_usage": true}, "messages": [{"role": "user", "content": "Hello"}]}`))
		sim.ServeHTTP(w, r)
	}))
	b.Cleanup(provider.Close)
	secretName := awstest.UniqueName()
	createSecret(b, secretName, providerKey)
	c := deploy(b, fmt.Sprintf(chatConfig, provider.URL, secretName, provider.URL), nil, slotsPerFunction)
	request := func(id string, size int) object {
		return object{"agent": "support", "input": id + strings.Repeat("word ", size/5)}
	}
	for i := range batchSize {
		c.post(b, fmt.Sprint("large-", i), request(fmt.Sprint(i), largest))
	}
	c.startTriggers(b)
	for i := range batchSize {
		assert.Zero(b, c.awaitTurn(b, fmt.Sprint("large-", i), "completed").Recoveries)
	}
	b.ReportMetric(c.functions["stream"].peakMB(b), "stream-batch-MB")

	for i := range batchSize {
		var done turn
		c.call(b, "POST", sessionPath("large-0")+"/turns?wait=60", request(fmt.Sprint("more", i), largest), &done)
		require.Equal(b, "completed", done.Status)
	}
	var batch events.SQSEvent
	for i := range 5 {
		message := request(fmt.Sprint(i), largestMessage)
		message["session_id"] = fmt.Sprint("produced-", i)
		batch.Records = append(batch.Records, events.SQSMessage{MessageId: fmt.Sprint(i), Body: jsonText(message)})
	}
	answer, err := c.functions["producers"].invoke(b.Context(), []byte(jsonText(batch)), nil)
	require.NoError(b, err)
	require.JSONEq(b, `{"batchItemFailures": []}`, string(answer))
	c.awaitTurn(b, "produced-4", "completed")
	for _, name := range []string{"intake", "producers", "stream"} {
		f := c.functions[name]
		b.ReportMetric(f.peakMB(b), name+"-MB")
		assert.Less(b, f.peakMB(b), float64(f.properties.MemorySize), name)
	}
}
