package producer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/client/producer"
)

// printer stands in for sqs.NewFromConfig(awsConfig).
type printer struct{}

func (printer) SendMessage(
	_ context.Context,
	in *sqs.SendMessageInput,
	_ ...func(*sqs.Options),
) (*sqs.SendMessageOutput, error) {
	body, err := json.MarshalIndent(json.RawMessage(*in.MessageBody), "", "  ")
	fmt.Println(string(body))
	return &sqs.SendMessageOutput{}, err
}

func ExampleProducer() {
	nightly := producer.Producer{SQS: printer{}, QueueURL: "the stack's IntakeQueueUrl", Notify: []string{"replies"}}
	turn := client.TurnRequest{
		Agent:          "support",
		Input:          client.Text("Chase it"),
		Priority:       "batch",
		IdempotencyKey: "chase-1042",
	}
	if _, err := nightly.Send(context.Background(), "order-1042", turn); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {
	//   "input": [
	//     {
	//       "type": "text",
	//       "text": "Chase it"
	//     }
	//   ],
	//   "agent": "support",
	//   "priority": "batch",
	//   "tenant": "default",
	//   "session_id": "order-1042",
	//   "idempotency_key": "chase-1042",
	//   "notify": [
	//     "replies"
	//   ]
	// }
}
