package intake

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/queue/sqsqueue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	intakeQueue = "intake"
	// redriveTimeout bounds one request.
	redriveTimeout = 20 * time.Second
	// hiddenFor outlasts a request whose last batch is throttled throughout.
	hiddenFor = redriveTimeout + time.Minute
)

func deadLetterVariable(queue string) string {
	return stackspec.QueueVariable(queue + stackspec.DeadLettersSuffix)
}

// deadLetters counts and retries dead letters. It does not use SQS's own redrive, which gives a message a new id, and
// so perhaps a new idempotency key.
type deadLetters struct {
	*onaws.Function
	producers producers
}

func (deadLetters) Names() []string {
	names := []string{intakeQueue}
	workers := []session.Worker{
		session.StreamWorker, session.ChildWorker, session.ToolWorker, session.JobWorker, session.NotifyWorker,
	}
	for _, worker := range workers {
		names = append(names, string(worker))
	}
	return slices.DeleteFunc(names, func(name string) bool { return os.Getenv(deadLetterVariable(name)) == "" })
}

func (d deadLetters) Count(ctx context.Context, queue string) (count int, _ error) {
	out, err := d.SQS.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl: new(os.Getenv(deadLetterVariable(queue))), AttributeNames: []types.QueueAttributeName{
			types.QueueAttributeNameApproximateNumberOfMessages, types.QueueAttributeNameApproximateNumberOfMessagesNotVisible,
		},
	})
	if err != nil {
		return 0, err
	}
	for _, text := range out.Attributes {
		some, _ := strconv.Atoi(text)
		count += some
	}
	return count, nil
}

// redrive is one pass over a dead-letter queue.
type redrive struct {
	deadLetters
	api.Redrive
	url string
	// tried has the original ids of the messages tried so far. stalled has the groups in which a message failed.
	tried, stalled map[string]bool
}

func (d deadLetters) Redrive(ctx context.Context, queue string) (api.Redrive, error) {
	r := &redrive{d, api.Redrive{Queue: queue}, os.Getenv(deadLetterVariable(queue)), map[string]bool{}, map[string]bool{}}
	// Messages that stay in the queue are kept hidden, so that the pass can reach the ones behind them. They are made
	// visible again at the end.
	var held []*string
	defer func() {
		for _, receipt := range held {
			_, _ = d.SQS.ChangeMessageVisibility(
				ctx,
				&sqs.ChangeMessageVisibilityInput{QueueUrl: &r.url, ReceiptHandle: receipt},
			)
		}
	}()
	for began := time.Now(); !r.More; r.More = time.Since(began) > redriveTimeout {
		received, err := d.SQS.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl:                    &r.url,
			MaxNumberOfMessages:         10,
			WaitTimeSeconds:             1,
			VisibilityTimeout:           int32(hiddenFor.Seconds()),
			MessageAttributeNames:       []string{"All"},
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		if err != nil || len(received.Messages) == 0 {
			return r.Redrive, err
		}
		for _, message := range received.Messages {
			if !r.try(ctx, asEvent(message)) {
				held = append(held, message.ReceiptHandle)
				continue
			}
			_, err := d.SQS.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &r.url, ReceiptHandle: message.ReceiptHandle})
			if err != nil {
				return r.Redrive, err
			}
		}
	}
	return r.Redrive, nil
}

// try retries a message, and reports whether it can be deleted. One that is refused again is copied to the back of the
// queue, so the pass may see it twice.
func (r *redrive) try(ctx context.Context, message events.SQSMessage) bool {
	id := cmp.Or(attribute(message, idAttribute), message.MessageId)
	outcome := failed
	if r.tried[id] {
		return false
	}
	r.tried[id] = true
	if r.Queue != intakeQueue {
		wake, isWake := sqsqueue.Decode(message.Body)
		if isWake && r.Wakes.Send(ctx, wake) == nil {
			outcome = handled
		}
	} else if !r.stalled[groupOf(message)] {
		outcome = r.producers.submit(ctx, message)
		r.stalled[groupOf(message)] = outcome == failed
	}
	if outcome == handled {
		r.Redriven++
	} else {
		r.Kept++
	}
	return outcome != failed
}

func asEvent(message types.Message) events.SQSMessage {
	event := events.SQSMessage{
		MessageId:         *message.MessageId,
		ReceiptHandle:     *message.ReceiptHandle,
		Body:              *message.Body,
		Attributes:        message.Attributes,
		MessageAttributes: map[string]events.SQSMessageAttribute{},
	}
	for name, value := range message.MessageAttributes {
		event.MessageAttributes[name] = events.SQSMessageAttribute{StringValue: value.StringValue}
	}
	return event
}
