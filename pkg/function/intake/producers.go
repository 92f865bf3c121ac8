package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/turnbook/turnbook/pkg/internal/api"
)

const (
	// refusalAttribute holds the problem document on a dead letter.
	refusalAttribute = "turnbook_refusal"
	// maxMessageBytes is SQS's limit, which counts attributes too.
	maxMessageBytes = 1 << 20
)

// producers accepts turns from the FIFO queue.
type producers struct {
	server        *api.Server
	sqs           *sqs.Client
	deadLetterURL string
}

// handle takes a batch in order. After a message that must come again, the rest of its group must too, to keep their order.
func (p producers) handle(ctx context.Context, batch events.SQSEvent) events.SQSEventResponse {
	response := events.SQSEventResponse{BatchItemFailures: []events.SQSBatchItemFailure{}}
	stalled := map[string]bool{}
	for _, message := range batch.Records {
		group := cmp.Or(message.Attributes["MessageGroupId"], message.MessageId)
		if stalled[group] = stalled[group] || !p.settle(ctx, message, group); stalled[group] {
			response.BatchItemFailures = append(response.BatchItemFailures, events.SQSBatchItemFailure{ItemIdentifier: message.MessageId})
		}
	}
	return response
}

// settle reports whether a message is done with. A refused one is reported or moved aside at once, so as not to hold up its session.
func (p producers) settle(ctx context.Context, message events.SQSMessage, group string) bool {
	problem, reported := p.server.Submit(ctx, message.MessageId, []byte(message.Body))
	if problem == nil || problem.Status >= http.StatusInternalServerError {
		return problem == nil
	}
	slog.WarnContext(ctx, "a producer's message was refused", "message_id", message.MessageId, "code", problem.Code, "detail", problem.Detail)
	if reported {
		return true
	}
	letter := &sqs.SendMessageInput{
		QueueUrl: &p.deadLetterURL, MessageBody: &message.Body, MessageGroupId: &group, MessageDeduplicationId: &message.MessageId,
	}
	// A message with no room left for its reason has it in the log only.
	const dataType = "String"
	if reason, err := json.Marshal(problem); err == nil && len(message.Body)+len(refusalAttribute+dataType)+len(reason) <= maxMessageBytes {
		letter.MessageAttributes = map[string]types.MessageAttributeValue{refusalAttribute: {DataType: new(dataType), StringValue: new(string(reason))}}
	}
	_, err := p.sqs.SendMessage(ctx, letter)
	if err != nil {
		slog.ErrorContext(ctx, "a refused message could not be moved to the dead-letter queue", "message_id", message.MessageId, "error", err)
	}
	return err == nil
}
