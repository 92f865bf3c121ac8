// Package producer sends turns to a deployment's intake queue. It is apart from client so that only producers link the
// AWS SDK.
package producer

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const maxMessageBytes = 1 << 20

// Sender is the part of *sqs.Client that a Producer uses.
type Sender interface {
	SendMessage(context.Context, *sqs.SendMessageInput, ...func(*sqs.Options)) (*sqs.SendMessageOutput, error)
}

// Producer sends turns, in order within each session.
type Producer struct {
	SQS Sender
	// QueueURL is the stack's IntakeQueueUrl.
	QueueURL string
	Tenant   string
	// Notify names the targets of the config that are to hear each outcome or refusal.
	Notify []string
}

// Send enqueues a turn, and returns the id that it will have. A refusal goes to the Notify targets, or else to the
// dead-letter queue.
func (p Producer) Send(ctx context.Context, sessionID string, turn client.TurnRequest) (turnID string, _ error) {
	ref := session.Ref{Tenant: cmp.Or(p.Tenant, ids.DefaultTenant), ID: sessionID}
	key := cmp.Or(turn.IdempotencyKey, rand.Text())
	body, err := plainjson.Marshal(struct {
		client.TurnRequest
		session.Ref
		Key    string   `json:"idempotency_key"`
		Notify []string `json:"notify,omitempty"`
	}{turn, ref, key, p.Notify})
	if err := cmp.Or(err, ids.Check("the session's id", ref.ID), ids.Check("the tenant", ref.Tenant)); err != nil {
		return "", err
	}
	if len(body) > maxMessageBytes {
		return "", fmt.Errorf("the turn is %d bytes, over SQS's limit of 1 MiB; send it with the HTTP client", len(body))
	}
	_, err = p.SQS.SendMessage(ctx, &sqs.SendMessageInput{
		QueueUrl: &p.QueueURL, MessageBody: new(string(body)),
		// The group includes the tenant, because two tenants may use the same session id.
		MessageGroupId: new(ids.Digest(ref.Tenant, ref.ID)),
		// SQS drops only exact repeats. A key that is used again for a different request must arrive, to be refused.
		MessageDeduplicationId: new(ids.Digest(string(body))),
	})
	return session.TurnID(ref, key), err
}
