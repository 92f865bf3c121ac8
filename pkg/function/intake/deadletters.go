package intake

import (
	"cmp"
	"context"
	"errors"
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
	// redriveFor bounds one request. What it has tried and kept stays hidden for a little longer.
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
	for _, worker := range []session.Worker{session.StreamWorker, session.ChildWorker, session.ToolWorker, session.UsageWorker, session.NotifyWorker} {
		names = append(names, string(worker))
	}
	return slices.DeleteFunc(names, func(name string) bool { return os.Getenv(deadLetterVariable(name)) == "" })
}

func (d deadLetters) Count(ctx context.Context, queue string) (int, error) {
	const visible = types.QueueAttributeNameApproximateNumberOfMessages
	out, err := d.SQS.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl: new(os.Getenv(deadLetterVariable(queue))), AttributeNames: []types.QueueAttributeName{visible},
	})
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(out.Attributes[string(visible)])
}

func (d deadLetters) Redrive(ctx context.Context, queue string) (api.Redrive, error) {
	url, outcome, tried := os.Getenv(deadLetterVariable(queue)), api.Redrive{Queue: queue}, map[string]bool{}
	for began, found := time.Now(), true; found; {
		if outcome.More = time.Since(began) > redriveFor; outcome.More {
			break
		}
		received, err := d.SQS.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
			QueueUrl: &url, MaxNumberOfMessages: 10, WaitTimeSeconds: 1, VisibilityTimeout: int32(1.5 * redriveFor.Seconds()),
			MessageAttributeNames: []string{"All"}, MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		if err != nil {
			return outcome, err
		}
		found = len(received.Messages) > 0
		for _, message := range received.Messages {
			if err := d.redriveOne(ctx, url, asEvent(message), tried, &outcome); err != nil {
				return outcome, err
			}
		}
	}
	return outcome, nil
}

func (d deadLetters) redriveOne(ctx context.Context, url string, message events.SQSMessage, tried map[string]bool, outcome *api.Redrive) error {
	// One that is refused again goes to the back of the queue, and so comes round.
	id := cmp.Or(attribute(message, idAttribute), message.MessageId)
	if tried[id] {
		return nil
	}
	tried[id] = true
	wake, isWake := sqsqueue.Decode(message.Body)
	switch {
	case outcome.Queue == intakeQueue:
		switch d.producers.settle(ctx, message) {
		case failed:
			return errors.New("a dead letter could not be submitted")
		case movedAside:
			outcome.Kept++
		default:
			outcome.Redriven++
		}
	case !isWake:
		outcome.Kept++
		return nil
	default:
		if err := d.Wakes.Send(ctx, wake); err != nil {
			return err
		}
		outcome.Redriven++
	}
	_, err := d.SQS.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: &url, ReceiptHandle: &message.ReceiptHandle})
	return err
}

func asEvent(message types.Message) events.SQSMessage {
	event := events.SQSMessage{
		MessageId: *message.MessageId, ReceiptHandle: *message.ReceiptHandle, Body: *message.Body, Attributes: message.Attributes,
		MessageAttributes: map[string]events.SQSMessageAttribute{},
	}
	for name, value := range message.MessageAttributes {
		event.MessageAttributes[name] = events.SQSMessageAttribute{StringValue: value.StringValue}
	}
	return event
}
