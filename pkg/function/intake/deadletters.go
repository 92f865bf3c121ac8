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
	// redriveFor bounds one request.
	redriveFor = 20 * time.Second
)

func deadLetterVariable(queue string) string {
	return stackspec.QueueVariable(queue + stackspec.DeadLettersSuffix)
}

// deadLetters redrives by itself. SQS's own redrive gives a message a new id, and so perhaps a new idempotency key.
type deadLetters struct {
	*onaws.Function
	producers producers
}

func (deadLetters) Names() []string {
	names := []string{intakeQueue}
	for _, worker := range []session.Worker{session.StreamWorker, session.ChildWorker, session.ToolWorker, session.JobWorker, session.NotifyWorker} {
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

// redrive is one go at a queue.
type redrive struct {
	deadLetters
	api.Redrive
	url string
	// tried goes by a message's first id, and stalled by its group.
	tried, stalled map[string]bool
}

func (d deadLetters) Redrive(ctx context.Context, queue string) (api.Redrive, error) {
	r := &redrive{d, api.Redrive{Queue: queue}, os.Getenv(deadLetterVariable(queue)), map[string]bool{}, map[string]bool{}}
	// What stays is hidden while this goes on, so that it can get past, and shown again at the end.
	var held []*string
	defer func() {
		for _, receipt := range held {
			_, _ = d.SQS.ChangeMessageVisibility(
				ctx,
				&sqs.ChangeMessageVisibilityInput{QueueUrl: &r.url, ReceiptHandle: receipt},
			)
		}
	}()
	for began := time.Now(); !r.More; r.More = time.Since(began) > redriveFor {
		received, err := d.SQS.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl:            &r.url,
			MaxNumberOfMessages: 10,
			WaitTimeSeconds:     1,
			VisibilityTimeout:   int32(stackspec.IntakeTimeout.Seconds()),
			MessageAttributeNames: []string{
				"All",
			},
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		if err != nil || len(received.Messages) == 0 {
			return r.Redrive, err
		}
		for _, message := range received.Messages {
			if !r.try(ctx, asEvent(message)) {
				held = append(held, message.ReceiptHandle)
			} else if _, err := d.SQS.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &r.url, ReceiptHandle: message.ReceiptHandle}); err != nil {
				return r.Redrive, err
			}
		}
	}
	return r.Redrive, nil
}

// try reports whether a message is done with. One that is refused again goes to the back of the queue, and so comes round.
func (r *redrive) try(ctx context.Context, message events.SQSMessage) bool {
	id := cmp.Or(attribute(message, idAttribute), message.MessageId)
	outcome := failed
	if r.tried[id] {
		return false
	}
	r.tried[id] = true
	if wake, isWake := sqsqueue.Decode(message.Body); r.Queue != intakeQueue {
		if isWake && r.Wakes.Send(ctx, wake) == nil {
			outcome = taken
		}
	} else if !r.stalled[groupOf(message)] {
		outcome = r.producers.settle(ctx, message)
		r.stalled[groupOf(message)] = outcome == failed
	}
	if outcome == taken {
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
