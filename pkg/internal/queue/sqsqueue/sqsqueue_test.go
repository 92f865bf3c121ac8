package sqsqueue

import (
	"context"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

func TestAPoisonMessageFailsAloneAndHoldsNoneUp(t *testing.T) {
	healthyDone := make(chan struct{})
	response := HandleBatch(t.Context(), events.SQSEvent{Records: []events.SQSMessage{
		{MessageId: "panics", Body: `{"tenant": "t", "session_id": "poison"}`},
		{MessageId: "garbage", Body: `hello`},
		{MessageId: "healthy", Body: `{"tenant": "t", "session_id": "healthy"}`},
	}}, func(_ context.Context, wake session.Wake) error {
		if wake.ID == "poison" {
			<-healthyDone
			panic("poison")
		}
		close(healthyDone)
		return nil
	})
	assert.Equal(
		t,
		[]events.SQSBatchItemFailure{{ItemIdentifier: "panics"}, {ItemIdentifier: "garbage"}},
		response.BatchItemFailures,
	)
}
