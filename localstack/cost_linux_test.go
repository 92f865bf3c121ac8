//go:build aws

package localstack

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
	"github.com/turnbook/turnbook/pkg/client"
)

// List prices in us-east-1, in dollars for a million of each.
const (
	perWriteUnit, perReadUnit = 0.625, 0.125
	// A queue request includes the charge for fair queues.
	perQueueRequest, perInvocation, perAPIRequest = 0.50, 0.20, 3.50
	perGBSecond                                   = 13.3334
	perLogByte                                    = 0.50 / 1e3
	perByteOut                                    = 0.09 / 1e3
	// A stored byte is kept for a month, with point-in-time recovery.
	perStoredByte = (0.25 + 0.20) / 1e3
)

// What is assumed of AWS.
const (
	readLatency, writeLatency, transactionLatency, otherLatency = 5, 10, 20, 15 // milliseconds
	// memoryPerCore is the memory at which a function has a whole core.
	memoryPerCore = 1769
	// platformLogBytes is the three lines that Lambda logs for each invocation.
	platformLogBytes = 400
)

const chatConfig = `
providers:
  main: {kind: openai-chat, base_url: "%s/v1", api_key: "secret:%s"}
tools:
  find_order:
    description: Find an order
    parameters: {type: object, properties: {order_id: {type: string}}, required: [order_id]}
    http: {url: "%s"}
agents:
  support: {provider: main, model: test-model, instructions: You help with orders., tools: [find_order]}
prices:
  test-model: {input: 1.25, cache_read: 0.125, output: 10}
`

// chatModel takes a second to call a tool, another to begin its answer, and six to write it.
func chatModel(prompt agentsim.Prompt) agentsim.Step {
	if prompt.Round == 0 {
		return agentsim.Step{
			Think: time.Second,
			Calls: []agentsim.Call{{Name: "find_order", Arguments: `{"order_id":"1042"}`}},
		}
	}
	words := make([]string, 6*time.Second/wordEvery)
	for i := range words {
		words[i] = fmt.Sprintf("%x", uint32(i+1)*2654435761>>12)
	}
	return agentsim.Step{Think: time.Second, Say: []string{strings.Join(words, " ")}}
}

const wordEvery = 25 * time.Millisecond

// run is one invocation.
type run struct {
	span
	function string
	cpu      time.Duration
}

// tally is what a deployment has done.
type tally struct {
	runs  []run
	calls map[string][]awsCall
	// outside is when the model or the tool was at work.
	outside            []span
	logBytes, bytesOut int
}

// accountant watches a deployment.
type accountant struct {
	meter awstest.Meter
	mu    sync.Mutex
	tally tally
}

func (a *accountant) add(change func(*tally)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change(&a.tally)
}

func (a *accountant) take() (taken tally, _ awstest.Capacity) {
	a.add(func(t *tally) { taken, *t = *t, tally{calls: map[string][]awsCall{}} })
	return taken, a.meter.Take()
}

func (a *accountant) watchOutside(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		next.ServeHTTP(w, r)
		a.add(func(t *tally) {
			t.outside = append(t.outside, span{began, time.Now()})
			t.bytesOut += int(r.ContentLength)
		})
	})
}

func (a *accountant) watch(b *testing.B, name string, f *function) {
	f.role.mu.Lock()
	defer f.role.mu.Unlock()
	f.role.observe = func(call awsCall) {
		if strings.HasPrefix(call.target, "DynamoDB") {
			a.meter.Count(call.target, call.request, call.response)
		}
		// Lambda's own requests to a queue are counted by the message.
		if !strings.HasSuffix(call.target, "ReceiveMessage") && !strings.HasSuffix(call.target, "DeleteMessage") {
			a.add(func(t *tally) { t.calls[name] = append(t.calls[name], call) })
		}
	}
	f.observe.Store(new(func(s *slot) func([]byte) {
		cpu := testproc.CPU(b, s.pid())
		logged := len(strings.Join(s.ownLog(), "\n"))
		began := time.Now()
		return func(answer []byte) {
			ran := run{span{began, time.Now()}, name, testproc.CPU(b, s.pid()) - cpu}
			a.add(func(t *tally) {
				t.runs = append(t.runs, ran)
				t.logBytes += platformLogBytes + len(strings.Join(s.ownLog(), "\n")) - logged
				if name == "intake" {
					t.bytesOut += len(answer)
				}
			})
		}
	}))
}

func (s span) holds(at time.Time) bool { return !at.Before(s.from) && at.Before(s.to) }

func anyHolds(spans []span, at time.Time) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.holds(at) })
}

func latencyOf(call awsCall) time.Duration {
	_, operation, _ := strings.Cut(call.target, ".")
	known := map[string]time.Duration{
		"GetItem": readLatency, "Query": readLatency, "PutItem": writeLatency, "DeleteItem": writeLatency,
		"TransactWriteItems": transactionLatency,
	}
	return cmp.Or(known[operation], otherLatency) * time.Millisecond
}

// holdUps returns the AWS calls that an invocation had to wait for, while neither the model nor the tool was at work.
// A reader waits for the workers' calls, and for its own until it has woken one.
func (t tally) holdUps(of run) (calls []awsCall) {
	for name, made := range t.calls {
		for _, call := range made {
			isWaitedFor := name == of.function || of.function == "intake"
			if isWaitedFor && of.holds(call.from) && !anyHolds(t.outside, call.from) {
				calls = append(calls, call)
			}
			if name == "intake" && of.holds(call.from) && strings.HasPrefix(call.target, "AmazonSQS") {
				break
			}
		}
	}
	return calls
}

// onAWS estimates an invocation's duration there. It takes out the emulator's time, and puts in each call's latency. It
// also stretches all processor time to the function's share of a core, though much of that overlaps with waiting.
func (t tally) onAWS(of run, functions map[string]*function) time.Duration {
	duration := of.to.Sub(of.from)
	var inEmulator []span
	for _, call := range t.holdUps(of) {
		inEmulator = append(inEmulator, call.span)
		duration += latencyOf(call)
	}
	for at := of.from; at.Before(of.to); at = at.Add(time.Millisecond) {
		if anyHolds(inEmulator, at) && !anyHolds(t.outside, at) {
			duration -= time.Millisecond
		}
	}
	for _, other := range t.runs {
		if other == of || of.function == "intake" && of.holds(other.from) {
			slowdown := max(1, memoryPerCore/float64(functions[other.function].properties.MemorySize))
			duration += time.Duration((slowdown - 1) * float64(other.cpu))
		}
	}
	return duration
}

// quantities turns a tally into the things that have a price.
func (t tally) quantities(used awstest.Capacity, functions map[string]*function) map[string]float64 {
	counts := map[string]float64{
		"write-units": float64(used.WriteUnits), "read-units": float64(used.ReadUnits),
		"stored-bytes": float64(used.StoredBytes), "log-bytes": float64(t.logBytes), "bytes-out": float64(t.bytesOut),
		"invocations": float64(len(t.runs)),
	}
	for _, each := range t.runs {
		seconds := t.onAWS(each, functions).Seconds()
		counts[each.function+"-s"] += seconds
		counts["function-s"] += seconds
		counts["GB-s"] += seconds * float64(functions[each.function].properties.MemorySize) / 1024
		if each.function == "intake" {
			counts["api-requests"]++
		}
	}
	for call := range slices.Values(slices.Concat(slices.Collect(maps.Values(t.calls))...)) {
		// Each message is sent, received and deleted.
		if strings.HasPrefix(call.target, "AmazonSQS.Send") {
			counts["queue-requests"] += 1 + 2*float64(strings.Count(string(call.request), `"MessageBody"`))
		}
	}
	return counts
}

var prices = map[string]float64{
	"write-units": perWriteUnit, "read-units": perReadUnit, "stored-bytes": perStoredByte, "log-bytes": perLogByte,
	"bytes-out": perByteOut, "invocations": perInvocation, "GB-s": perGBSecond, "api-requests": perAPIRequest,
	"queue-requests": perQueueRequest,
}

// BenchmarkAStreamedChatTurn derives the whole cost of a turn that one reader streams, with no other turn to share an
// invocation. It includes the reconciler's totalling of the bill, as if for only that many turns a minute.
func BenchmarkAStreamedChatTurn(b *testing.B) {
	const turns = 10
	b.Cleanup(awstest.Start())
	a := &accountant{}
	sim := agentsim.New(providerKey, chatModel, agentsim.Quirks{DeltaPause: wordEvery})
	provider := httptest.NewServer(a.watchOutside(sim))
	shop := httptest.NewServer(a.watchOutside(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(200 * time.Millisecond)
		_, _ = io.WriteString(w, `{"order_id": "1042", "status": "shipped", "carrier": "Post", "arrives": "Thursday"}`)
	})))
	b.Cleanup(provider.Close)
	b.Cleanup(shop.Close)
	secretName := awstest.UniqueName()
	createSecret(b, secretName, providerKey)
	c := deploy(b, fmt.Sprintf(chatConfig, provider.URL, secretName, shop.URL), nil, slotsPerFunction)
	a.take()
	for name, f := range c.functions {
		for range slotsPerFunction {
			f.invokeForNothing(b, name)
		}
		a.watch(b, name, f)
	}
	c.startMappings(b)
	app := &client.Client{URL: c.apiURL, Key: c.operatorKey}
	key, err := app.CreateKey(b.Context(), client.KeyRequest{Scopes: []string{"read", "turns"}})
	require.NoError(b, err)
	app.Key = key.Secret
	chat := func(id string) {
		request := client.TurnRequest{Agent: "support", Input: client.Text("Where is my order 1042?"), User: id}
		text := ""
		for update, err := range app.Stream(b.Context(), id, request) {
			require.NoError(b, err)
			text += update.Text
		}
		require.Len(b, strings.Fields(text), int(6*time.Second/wordEvery))
	}
	// Each execution environment reads its secrets once.
	for i := range slotsPerFunction {
		chat(fmt.Sprint("warm-", i))
	}
	a.take()

	for i := range turns {
		chat(fmt.Sprint("chat-", i))
	}
	c.ageRows(b, "default")
	c.sweep(b)
	require.NotEmpty(b, c.items(b, "bill#default#u"), "the bill was not totalled")
	done, used := a.take()
	counts := done.quantities(used, c.functions)
	total := 0.0
	for name, count := range counts {
		b.ReportMetric(count/turns, name)
		total += prices[name] * count / turns
	}
	b.ReportMetric(total, "$/million")
	// A benchmark that fails prints none of its figures.
	assert.LessOrEqual(b, total, 140.0, "%d turns took %v", turns, counts)
	assert.LessOrEqual(b, counts["function-s"]/turns, 20.0, "%d turns took %v", turns, counts)
}
