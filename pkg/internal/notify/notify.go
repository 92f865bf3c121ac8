// Package notify sends one notification to one target.
package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/signing"
)

const (
	// Timeout limits one attempt to send a notification.
	Timeout = 15 * time.Second
	// maxBytes fits every kind of target, with room for EventBridge's own fields.
	maxBytes = 240 << 10
)

// Notification is what a target gets.
type Notification struct {
	ID             string          `json:"id"`
	Type           string          `json:"type"`
	Tenant         string          `json:"tenant"`
	SessionID      *string         `json:"session_id"`
	TurnID         *string         `json:"turn_id"`
	Agent          *string         `json:"agent"`
	User           *string         `json:"user"`
	Seq            *int64          `json:"seq"`
	IdempotencyKey *string         `json:"idempotency_key"`
	Metadata       event.Metadata  `json:"metadata"`
	Data           json.RawMessage `json:"data" doc:"The data of the event of this type."`
	// Truncated means that Data was too large, and is to be read from the ledger.
	Truncated bool `json:"truncated,omitzero" required:"false" doc:"The data was too large; read it from the ledger."`
}

// SQS refuses these two characters, which JSON would otherwise leave as they are.
var nonCharacters = strings.NewReplacer("\uFFFE", `\ufffe`, "\uFFFF", `\uffff`)

func (n Notification) encode() (string, error) {
	encoded, err := plainjson.Marshal(n)
	body := nonCharacters.Replace(string(encoded))
	if len(body) <= maxBytes || n.Truncated {
		return body, err
	}
	n.Data = nil
	n.Truncated = true
	return n.encode()
}

// Failure is why a target did not take a notification. Any caller may read it, so it holds no address.
type Failure struct {
	Reason string
	// Final means that sending must not be tried again.
	Final bool
	// After is the wait that the target asked for with Retry-After.
	After time.Duration
	// Particular means that the failure may concern only this notification: the target is up, and may take others.
	Particular bool
}

// Sender reaches every kind of target.
type Sender struct {
	Secrets   *secret.Resolver
	Transport http.RoundTripper
	Account   awsaccount.Account
	// busesSeen says when each bus was last found to exist.
	busesSeen sync.Map
}

// Send returns nil once the target has the notification.
func (s *Sender) Send(ctx context.Context, target config.Target, n Notification) *Failure {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	body, err := n.encode()
	switch {
	case err != nil:
		return &Failure{Reason: "the notification could not be encoded", Final: true}
	case target.URL != "":
		return s.post(ctx, target, n.ID, body)
	}
	account, err := s.Account.For(target.QueueURL + target.Bus)
	if err == nil && target.Bus != "" {
		err = s.putEvent(ctx, account, target.Bus, n, body)
	} else if err == nil {
		err = enqueue(ctx, account, target.QueueURL, n, body)
	}
	if err == nil {
		return nil
	}
	slog.WarnContext(ctx, "AWS did not take a notification", "target", target.Target, "error", err)
	if refused, ok := errors.AsType[smithy.APIError](err); ok {
		return &Failure{Reason: "AWS answered " + refused.ErrorCode()}
	}
	return &Failure{Reason: "AWS could not be reached, or there are no credentials or region for it"}
}

func (s *Sender) post(ctx context.Context, target config.Target, id, body string) *Failure {
	signer, err := signing.New(ctx, s.Secrets, target.Secrets)
	if errors.Is(err, signing.ErrBadSecret) {
		return &Failure{Reason: err.Error()}
	}
	if err != nil {
		slog.WarnContext(ctx, "a webhook's secret could not be read", "target", target.Target, "error", err)
		return &Failure{Reason: "the webhook's secret could not be read"}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.URL, strings.NewReader(body))
	if err != nil {
		return &Failure{Reason: "the request could not be built", Final: true}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "turnbook")
	signer.Sign(request.Header, id, []byte(body))

	response, err := s.Transport.RoundTrip(request)
	switch {
	case err != nil && ctx.Err() != nil:
		return &Failure{Reason: fmt.Sprintf("the webhook gave no answer within %s", Timeout)}
	case err != nil:
		return &Failure{Reason: "the webhook could not be reached, or hung up"}
	}
	_ = response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	return &Failure{
		Reason: fmt.Sprintf("the webhook answered HTTP %d", response.StatusCode),
		Final:  response.StatusCode == http.StatusGone,
		After:  outbound.RetryAfter(response.Header),
		Particular: slices.Contains([]int{
			http.StatusBadRequest,
			http.StatusNotFound,
			http.StatusConflict,
			http.StatusRequestEntityTooLarge,
			http.StatusUnprocessableEntity,
			http.StatusInternalServerError,
		}, response.StatusCode),
	}
}

func enqueue(ctx context.Context, account aws.Config, queueURL string, n Notification, body string) error {
	message := &sqs.SendMessageInput{QueueUrl: &queueURL, MessageBody: &body}
	if strings.HasSuffix(queueURL, ".fifo") {
		message.MessageGroupId = cmp.Or(n.SessionID, &n.ID)
		message.MessageDeduplicationId = &n.ID
	}
	_, err := sqs.NewFromConfig(account).SendMessage(ctx, message)
	return err
}
