package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	// refusalAttribute holds the problem document on a dead letter.
	refusalAttribute = "turnbook_refusal"
	// idAttribute holds its first message id, which may be its idempotency key.
	idAttribute = "turnbook_message_id"
	// maxMessageBytes is SQS's limit, which counts attributes too.
	maxMessageBytes = 1 << 20
)

// producers accepts turns from the FIFO queue.
type producers struct {
	server        *api.Server
	sqs           *sqs.Client
	deadLetterURL string
}

// handle submits a batch in order. If a message fails, the rest of its group fails too, so that SQS delivers them again
// in the same order.
func (p producers) handle(ctx context.Context, batch events.SQSEvent) events.SQSEventResponse {
	response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	stalled := map[string]bool{}
	for _, message := range batch.Records {
		group := groupOf(message)
		if !stalled[group] {
			stalled[group] = p.submit(ctx, message) == failed
		}
		if stalled[group] {
			response.BatchItemFailures = append(
				response.BatchItemFailures,
				events.SQSBatchItemFailure{ItemIdentifier: message.MessageId},
			)
		}
	}
	return response
}

func groupOf(message events.SQSMessage) string {
	return cmp.Or(message.Attributes["MessageGroupId"], message.MessageId)
}

func attribute(message events.SQSMessage, name string) string {
	return aws.ToString(message.MessageAttributes[name].StringValue)
}

// disposition is what became of a message.
type disposition int

const (
	// failed means that the message stays in its queue, to be tried again.
	failed disposition = iota
	// handled means that it was accepted, or that its refusal is being reported to its producer.
	handled
	// deadLettered means that it was refused, and copied to the dead-letter queue.
	deadLettered
)

// submit hands a message to the API. A refused one is reported or moved to the dead-letter queue at once, so that it
// does not hold up its session.
func (p producers) submit(ctx context.Context, message events.SQSMessage) disposition {
	id := cmp.Or(attribute(message, idAttribute), message.MessageId)
	traced := telemetry.Continue(ctx, attribute(message, telemetry.ParentHeader))
	problem, reported := p.server.Submit(traced, id, []byte(message.Body))
	if problem == nil {
		return handled
	}
	if problem.Status >= http.StatusInternalServerError {
		return failed
	}
	slog.WarnContext(ctx, "a producer's message was refused",
		"message_id", id, "code", problem.Code, telemetry.Content("detail", problem.Detail))
	if reported {
		return handled
	}
	letter := &sqs.SendMessageInput{
		QueueUrl:       &p.deadLetterURL,
		MessageBody:    &message.Body,
		MessageGroupId: new(groupOf(message)),
		// SQS uses the bare id for a message that it has moved by itself.
		MessageDeduplicationId: new("refused." + message.MessageId),
		MessageAttributes:      map[string]types.MessageAttributeValue{},
	}
	// An attribute is left out if it would take the message over SQS's limit. The refusal's code is then only in the log.
	const dataType = "String"
	reason, _ := json.Marshal(problem)
	size := len(message.Body)
	for _, pair := range [][2]string{{idAttribute, id}, {refusalAttribute, string(reason)}} {
		size += len(pair[0] + dataType + pair[1])
		if size <= maxMessageBytes {
			letter.MessageAttributes[pair[0]] = types.MessageAttributeValue{DataType: new(dataType), StringValue: &pair[1]}
		}
	}
	if _, err := p.sqs.SendMessage(ctx, letter); err != nil {
		slog.ErrorContext(ctx, "a refused message could not be moved to the dead-letter queue",
			"message_id", id, "error", err)
		return failed
	}
	return deadLettered
}
