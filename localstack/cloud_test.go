//go:build aws

package localstack

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/testproc"
)

// sweepEvery stands in for the schedule's minute.
const sweepEvery = time.Second

// cloud does what AWS does around the functions.
type cloud struct {
	template  *template
	functions map[string]*function
	*caller

	// deliverTwice delivers each batch twice.
	deliverTwice atomic.Bool
	sweeps       atomic.Int64
	mu           sync.Mutex
	deliveries   []*delivery
}

// delivery is one message handed to a function.
type delivery struct {
	queue, sessionID string
	slot             *slot
}

func deploy(t testing.TB, config string, lambdaTools http.Handler, slots int) *cloud {
	tmpl := synthesize(t, config)
	tmpl.create(t)
	c := &cloud{
		template:  tmpl,
		functions: map[string]*function{},
		caller:    newCaller(t, tmpl.value(t, tmpl.Outputs["OperatorKeySecretArn"].Value)),
	}
	for id, properties := range propertiesOf[functionProperties](t, tmpl, "AWS::Lambda::Function") {
		c.functions[shortName(id)] = startFunction(t, tmpl, shortName(id), properties, lambdaTools, slots)
	}
	for id := range propertiesOf[object](t, tmpl, "AWS::SQS::Queue") {
		c.queues[shortName(id)] = tmpl.value(t, ref(id))
	}
	require.Equal(t, c.queues["intake"], tmpl.value(t, tmpl.Outputs["IntakeQueueUrl"].Value))
	gateway := httptest.NewServer(http.HandlerFunc(c.serveGateway))
	t.Cleanup(gateway.Close)
	c.apiURL = gateway.URL + "/live"
	return c
}

func readSample(t testing.TB, name string) []byte {
	payload, err := os.ReadFile(filepath.Join(testproc.Root(), "events", name))
	require.NoError(t, err)
	return payload
}

// startTriggers starts the template's event source mappings and the schedule.
func (c *cloud) startTriggers(t testing.TB) {
	c.startMappings(t)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(sweepEvery) {
			c.sweep(t)
		}
	})
}

func (c *cloud) startMappings(t testing.TB) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, mapping := range propertiesOf[mappingProperties](t, c.template, "AWS::Lambda::EventSourceMapping") {
		queue := shortName(mapping.EventSourceArn.GetAtt[0])
		consumer := c.functions[shortName(mapping.FunctionName.Ref)]
		running.Go(func() { c.poll(t, &running, queue, consumer, mapping.BatchSize) })
	}
}

func (c *cloud) sweep(t testing.TB) {
	_, err := c.functions["reconcile"].invoke(t.Context(), readSample(t, "reconcile-schedule.json"), nil)
	assert.True(t, err == nil || t.Context().Err() != nil, "a sweep failed: %v", err)
	c.sweeps.Add(1)
}

func (c *cloud) awaitSweeps(t testing.TB, count int64) {
	wanted := c.sweeps.Load() + count
	require.Eventually(t, func() bool { return c.sweeps.Load() >= wanted }, patience, 50*time.Millisecond)
}

// poll reads a queue under the function's own role, as Lambda does.
func (c *cloud) poll(t testing.TB, running *sync.WaitGroup, queue string, f *function, batchSize int32) {
	ctx := t.Context()
	url := c.queues[queue]
	client := sqs.NewFromConfig(awstest.Config(), func(o *sqs.Options) { o.BaseEndpoint = &f.role.endpoint })
	for {
		received, err := client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl:            &url,
			MaxNumberOfMessages: batchSize,
			WaitTimeSeconds:     1,
			MessageAttributeNames: []string{
				"All",
			},
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		if ctx.Err() != nil || !assert.NoError(t, err) {
			return
		}
		var batch events.SQSEvent
		for _, m := range received.Messages {
			attributes := map[string]events.SQSMessageAttribute{}
			for name, value := range m.MessageAttributes {
				attributes[name] = events.SQSMessageAttribute{DataType: *value.DataType, StringValue: value.StringValue}
			}
			batch.Records = append(batch.Records, events.SQSMessage{
				MessageId:         *m.MessageId,
				ReceiptHandle:     *m.ReceiptHandle,
				Body:              *m.Body,
				Attributes:        m.Attributes,
				MessageAttributes: attributes,
				EventSource:       "aws:sqs",
			})
		}
		if len(batch.Records) == 0 {
			continue
		}
		if c.deliverTwice.Load() {
			running.Go(func() { c.deliver(ctx, queue, f, batch) })
		}
		running.Go(func() {
			for _, done := range c.deliver(ctx, queue, f, batch) {
				_, _ = client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &url, ReceiptHandle: &done.ReceiptHandle})
			}
		})
	}
}

// deliver returns the messages that the function is done with. The others stay hidden for the visibility timeout.
func (c *cloud) deliver(ctx context.Context, queue string, f *function, batch events.SQSEvent) []events.SQSMessage {
	answer, err := f.invoke(ctx, []byte(jsonText(batch)), func(s *slot) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, message := range batch.Records {
			var about struct {
				SessionID string `json:"session_id"`
			}
			_ = json.Unmarshal([]byte(message.Body), &about)
			c.deliveries = append(c.deliveries, &delivery{queue, about.SessionID, s})
		}
	})
	var response events.SQSEventResponse
	if err != nil || json.Unmarshal(answer, &response) != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(batch.Records), func(message events.SQSMessage) bool {
		return slices.Contains(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.MessageId})
	})
}

func (c *cloud) delivered(sessionID string, queues ...string) []*delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(
		slices.Clone(c.deliveries),
		func(d *delivery) bool { return d.sessionID != sessionID || !slices.Contains(queues, d.queue) },
	)
}

// working is the slot that took a session's latest message from a queue.
func (c *cloud) working(queue, sessionID string) *slot {
	all := c.delivered(sessionID, queue)
	return all[len(all)-1].slot
}

// serveGateway is a REST API's proxy integration in streaming mode.
func (c *cloud) serveGateway(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	proxy := strings.TrimPrefix(r.URL.EscapedPath(), "/live/")
	answer, err := c.functions["intake"].invoke(
		context.WithoutCancel(r.Context()),
		[]byte(jsonText(events.APIGatewayProxyRequest{
			Resource: "/{proxy+}", Path: "/" + proxy, PathParameters: map[string]string{"proxy": proxy}, HTTPMethod: r.Method,
			MultiValueHeaders: r.Header, MultiValueQueryStringParameters: r.URL.Query(), Body: string(body),
			RequestContext: events.APIGatewayProxyRequestContext{Stage: "live", Path: r.URL.Path},
		})),
		nil,
	)
	var response streamedResponse
	if err == nil {
		response, err = parseStreamed(answer)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	for name, value := range response.Headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(response.StatusCode)
	_, _ = w.Write(response.body)
}

type streamedResponse struct {
	StatusCode int
	Headers    map[string]string
	body       []byte
}

// parseStreamed reads the streaming format: JSON, eight NUL bytes, and then the body.
func parseStreamed(answer []byte) (response streamedResponse, _ error) {
	prelude, body, found := bytes.Cut(answer, make([]byte, 8))
	if !found {
		return response, errors.New("the function did not answer in the streaming format")
	}
	err := json.Unmarshal(prelude, &response)
	response.body = body
	return response, err
}
