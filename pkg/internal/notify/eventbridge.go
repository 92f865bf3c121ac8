package notify

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/smithy-go"
)

// recheckBusAfter keeps the checks far below EventBridge's quota for them.
const recheckBusAfter = time.Minute

func (s *Sender) putEvent(ctx context.Context, account aws.Config, bus string, n Notification, body string) error {
	client := eventbridge.NewFromConfig(account)
	if err := s.checkBus(ctx, client, bus); err != nil {
		return err
	}
	entry := types.PutEventsRequestEntry{EventBusName: &bus, Source: new("turnbook"), DetailType: &n.Type, Detail: &body}
	put, err := client.PutEvents(ctx, &eventbridge.PutEventsInput{Entries: []types.PutEventsRequestEntry{entry}})
	// EventBridge reports a failed entry inside a success.
	if err == nil && put.FailedEntryCount > 0 {
		err = &smithy.GenericAPIError{Code: aws.ToString(put.Entries[0].ErrorCode)}
	}
	return err
}

// checkBus fails if a bus does not exist. PutEvents would report success, and drop the event.
func (s *Sender) checkBus(ctx context.Context, client *eventbridge.Client, bus string) error {
	// Round(0) compares by the wall clock, which keeps running while Lambda is frozen.
	now := time.Now().Round(0)
	if seen, ok := s.busesSeen.Load(bus); ok && now.Sub(seen.(time.Time)) < recheckBusAfter {
		return nil
	}
	_, err := client.DescribeEventBus(ctx, &eventbridge.DescribeEventBusInput{Name: &bus})
	refusal, isRefusal := errors.AsType[smithy.APIError](err)
	// Another account's bus may take our events, and not let us look at it.
	if err == nil || isRefusal && refusal.ErrorCode() == "AccessDeniedException" {
		s.busesSeen.Store(bus, now)
		return nil
	}
	return err
}
