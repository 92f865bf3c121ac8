//go:build aws

package localstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
)

// outside is what the config's tools and targets lead to.
type outside struct {
	// replies is a FIFO queue, and fromBus a queue that a rule fills from the bus.
	replies, fromBus string
	parked           chan http.Header
	webhooks         chan notification
}

type notification struct {
	ID, Type       string
	SessionID      string `json:"session_id"`
	TurnID         string `json:"turn_id"`
	IdempotencyKey string `json:"idempotency_key"`
	Data           object
}

func (s *suite) services(t testing.TB) http.Handler {
	s.parked = make(chan http.Header, 10)
	s.webhooks = make(chan notification, 10)
	docs := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	mcp.AddTool(
		docs,
		&mcp.Tool{Name: "search"},
		func(_ context.Context, request *mcp.CallToolRequest, _ object) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{
				Content: []mcp.Content{&mcp.TextContent{Text: "found with " + request.Extra.Header.Get("Authorization")}},
			}, nil, nil
		},
	)
	verifier, err := standardwebhooks.NewWebhook(hookSecret)
	require.NoError(t, err)

	mux := http.NewServeMux()
	mux.HandleFunc("/", s.serveShop)
	mux.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return docs }, nil))
	mux.HandleFunc("/later", func(w http.ResponseWriter, r *http.Request) {
		s.parked <- r.Header
		w.WriteHeader(http.StatusAccepted)
	})
	mux.HandleFunc("/hook", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var heard notification
		assert.NoError(t, errors.Join(verifier.Verify(body, r.Header), json.Unmarshal(body, &heard)))
		s.webhooks <- heard
	})
	return mux
}

func serveLambdaTool(w http.ResponseWriter, r *http.Request) {
	var event struct{ Arguments json.RawMessage }
	_ = json.NewDecoder(r.Body).Decode(&event)
	_, _ = w.Write(event.Arguments)
}

func (o *outside) makeTargets(t testing.TB, name string) {
	ctx := t.Context()
	queues := sqs.NewFromConfig(awstest.Config())
	buses := eventbridge.NewFromConfig(awstest.Config())
	replies, err := queues.CreateQueue(
		ctx,
		&sqs.CreateQueueInput{QueueName: new(name + ".fifo"), Attributes: map[string]string{"FifoQueue": "true"}},
	)
	require.NoError(t, err)
	fromBus, err := queues.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name})
	require.NoError(t, err)
	o.replies = *replies.QueueUrl
	o.fromBus = *fromBus.QueueUrl

	bus, err := buses.CreateEventBus(ctx, &eventbridge.CreateEventBusInput{Name: &name})
	require.NoError(t, err)
	_, err = buses.PutRule(ctx, &eventbridge.PutRuleInput{
		Name: &name, EventBusName: &name, EventPattern: new(`{"source": ["turnbook"], "detail-type": ["turn.completed"]}`),
	})
	require.NoError(t, err)
	queueARN := strings.NewReplacer(":events:", ":sqs:", "event-bus/", "").Replace(*bus.EventBusArn)
	_, err = buses.PutTargets(
		ctx,
		&eventbridge.PutTargetsInput{Rule: &name, EventBusName: &name, Targets: []types.Target{{Id: &name, Arn: &queueARN}}},
	)
	require.NoError(t, err)
}

// receive takes so many messages off a queue.
func receive[T any](t *testing.T, client *sqs.Client, queueURL string, count int) (all []T) {
	for deadline := time.Now().Add(3 * patience); len(all) < count; {
		require.True(t, time.Now().Before(deadline), "only %d messages came", len(all))
		received, err := client.ReceiveMessage(
			t.Context(),
			&sqs.ReceiveMessageInput{QueueUrl: &queueURL, MaxNumberOfMessages: 10, WaitTimeSeconds: 1},
		)
		require.NoError(t, err)
		for _, message := range received.Messages {
			var body T
			_, err := client.DeleteMessage(
				t.Context(),
				&sqs.DeleteMessageInput{QueueUrl: &queueURL, ReceiptHandle: message.ReceiptHandle},
			)
			require.NoError(t, errors.Join(err, json.Unmarshal([]byte(*message.Body), &body)))
			all = append(all, body)
		}
	}
	return all
}

func (s *suite) everyKindOfToolAndTarget(t *testing.T) {
	s.post(t, "varied", object{"agent": "varied", "input": "Use find_order in_lambda later docs__search"})
	s.awaitTurn(t, "varied", "waiting")
	request := <-s.parked
	s.call(
		t,
		"POST",
		"/v1/sessions/varied/calls/"+request.Get("Turnbook-Call")+"/result",
		object{"output": "at last"},
		&object{},
		"Authorization",
		"Bearer "+request.Get("Turnbook-Callback-Token"),
	)
	done := s.awaitTurn(t, "varied", "completed")

	outputs := object{}
	for _, finished := range s.eventsOf(t, "varied", "tool.finished") {
		outputs[finished.Data["name"].(string)] = finished.Data["output"]
	}
	assert.Equal(t, object{
		"find_order": `{"order_id":"1042","item":"Teapot","card":"[redacted]","paid_cents":5990,"refunded_cents":0}`,
		"in_lambda":  `{"order_id":"1042"}`, "later": "at last", "docs__search": "found with Bearer [redacted]",
	}, outputs)

	onBus := receive[struct{ Detail notification }](t, s.sqs, s.fromBus, 1)[0].Detail
	assert.Equal(t, []string{"turn.completed", done.ID}, []string{onBus.Type, onBus.TurnID})
	assert.Equal(t, onBus, <-s.webhooks)

	var server struct{ Status string }
	s.call(t, "POST", "/v1/mcp-servers/docs/reconnect", nil, &server)
	assert.Equal(t, "connected", server.Status)
}

func (s *suite) fiftyTurnsSentTwice(t *testing.T) {
	const sessions, turnsEach = 5, 10
	var said []string
	for turn := range turnsEach {
		said = append(said, fmt.Sprint(turn))
		for id := range sessions {
			for range 2 {
				s.enqueue(
					t,
					fmt.Sprint("batch-", id),
					object{
						"agent":           "plain",
						"input":           "Say " + said[turn],
						"idempotency_key": said[turn],
						"notify":          []string{"replies"},
					},
				)
			}
		}
	}
	s.enqueue(t, "batch-0", object{"input": "Say otherwise", "idempotency_key": "0", "notify": []string{"replies"}})

	kinds := map[string]int{}
	turns := map[string]bool{}
	for _, heard := range receive[notification](t, s.sqs, s.replies, sessions*turnsEach+1) {
		kinds[heard.Type]++
		if heard.Type == "turn.completed" {
			turns[heard.TurnID] = true
			assert.Equal(t, heard.IdempotencyKey, heard.Data["output"])
		}
	}
	assert.Equal(t, map[string]int{"turn.completed": 50, "turn.rejected": 1}, kinds)
	assert.Len(t, turns, 50)
	for id := range sessions {
		var outputs []string
		for _, ended := range s.eventsOf(t, fmt.Sprint("batch-", id), "turn.completed") {
			outputs = append(outputs, ended.Data["output"].(string))
		}
		assert.Equal(t, said, outputs)
		assert.Len(t, s.turns(t, fmt.Sprint("batch-", id)), turnsEach)
	}
}

func (s *suite) racingSessionsKeepToALimit(t *testing.T) {
	const sessions = 40
	for i := range sessions {
		s.enqueue(t, fmt.Sprint("racing-", i), object{"agent": "careful", "user": "auth0|ann", "input": "Give 30"})
	}
	paid := 0
	for i := range sessions {
		s.awaitTurn(t, fmt.Sprint("racing-", i), "completed")
		paid += s.refundsOf(fmt.Sprint("racing-", i))
	}
	assert.Equal(t, 16, paid)
	var limits struct{ Data []struct{ Left string } }
	s.call(t, "GET", "/v1/limits?session_id=racing-0", nil, &limits)
	assert.Equal(t, "20", limits.Data[0].Left)
}
