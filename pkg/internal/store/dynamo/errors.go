package dynamo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/turnbook/turnbook/pkg/internal/store"
)

// classify adds the store's own error to one of DynamoDB's that has that meaning.
func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case lostRace(err):
		return fmt.Errorf("%w: %w", store.ErrConflict, err)
	case wasThrottled(err):
		return fmt.Errorf("%w: %w", store.ErrThrottled, err)
	default:
		return err
	}
}

func lostRace(err error) bool {
	_, conditionFailed := errors.AsType[*types.ConditionalCheckFailedException](err)
	_, metTransaction := errors.AsType[*types.TransactionConflictException](err)
	return conditionFailed || metTransaction || cancelledFor(err, "ConditionalCheckFailed", "TransactionConflict")
}

// wasThrottled also knows a throttled transaction, which the SDK takes for a final refusal.
func wasThrottled(err error) bool {
	return retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool() ||
		cancelledFor(err, "ThrottlingError", "ProvisionedThroughputExceeded")
}

// cancelledFor reports whether a transaction was cancelled with one of the codes, for any of its items.
func cancelledFor(err error, codes ...string) bool {
	cancelled, ok := errors.AsType[*types.TransactionCanceledException](err)
	return ok && slices.ContainsFunc(cancelled.CancellationReasons, func(reason types.CancellationReason) bool {
		return slices.Contains(codes, aws.ToString(reason.Code))
	})
}
