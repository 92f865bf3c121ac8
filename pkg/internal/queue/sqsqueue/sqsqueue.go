// Package sqsqueue carries wake-ups over SQS.
package sqsqueue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const maxBatch = 10

// Sender sends each wake-up to its lane's queue.
type Sender struct {
	Client *sqs.Client
	URLs   map[session.Lane]string
}

// Send groups messages by tenant, which a standard queue uses for fairness and not for order.
func (s Sender) Send(ctx context.Context, wakes ...session.Wake) error {
	entries := map[session.Lane][]types.SendMessageBatchRequestEntry{}
	for i, wake := range wakes {
		body, err := json.Marshal(wake)
		if err != nil {
			return err
		}
		entries[wake.Lane()] = append(entries[wake.Lane()], types.SendMessageBatchRequestEntry{
			Id: new(strconv.Itoa(i)), MessageBody: new(string(body)), MessageGroupId: &wake.Tenant,
			DelaySeconds: int32(math.Ceil(max(0, time.Until(wake.NotBefore).Seconds()))),
		})
	}
	var failures []error
	for lane, all := range entries {
		for batch := range slices.Chunk(all, maxBatch) {
			out, err := s.Client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: new(s.URLs[lane]), Entries: batch})
			if err == nil && len(out.Failed) > 0 {
				err = fmt.Errorf("SQS refused %d wake-ups: %s", len(out.Failed), aws.ToString(out.Failed[0].Code))
			}
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// HandleBatch handles a batch's wake-ups at the same time, and reports those to deliver again.
func HandleBatch(ctx context.Context, batch events.SQSEvent, handle queue.Handler) events.SQSEventResponse {
	failures := make([]error, len(batch.Records))
	var running sync.WaitGroup
	for i, message := range batch.Records {
		running.Go(func() {
			if wake, isWake := Decode(message.Body); isWake {
				failures[i] = handle.Guarded(ctx, wake)
			} else {
				failures[i] = errors.New("a message is not a wake-up; producers must send to the intake queue")
				slog.ErrorContext(ctx, failures[i].Error(), "message_id", message.MessageId)
			}
		})
	}
	running.Wait()
	response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	for i, err := range failures {
		if err != nil {
			response.BatchItemFailures = append(
				response.BatchItemFailures,
				events.SQSBatchItemFailure{ItemIdentifier: batch.Records[i].MessageId},
			)
		}
	}
	return response
}

// Decode reads a message's body.
func Decode(body string) (wake session.Wake, isWake bool) {
	err := json.Unmarshal([]byte(body), &wake)
	aboutNothing := session.Wake{Worker: wake.Worker, Ref: session.Ref{Tenant: wake.Tenant}, Batch: wake.Batch}
	return wake, err == nil && wake.Tenant != "" && wake != aboutNothing
}
