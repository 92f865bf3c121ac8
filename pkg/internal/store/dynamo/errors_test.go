package dynamo_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

// No emulator raises these, so they are played back as DynamoDB documents them.
func TestALostRaceAndThrottlingAreToldFromOtherErrors(t *testing.T) {
	const cancelled = `"TransactionCanceledException", "CancellationReasons": [{"Code": "None"}, {"Code": %q}]`
	one := []store.Write{{Item: store.Item{Key: store.Key{Partition: "p", Sort: "a"}}}}
	two := []store.Write{one[0], {Item: store.Item{Key: store.Key{Partition: "p", Sort: "b"}}}}
	for _, test := range []struct {
		writes  []store.Write
		answer  string
		meaning error
	}{
		{one, `"TransactionConflictException"`, store.ErrConflict},
		{one, `"ProvisionedThroughputExceededException"`, store.ErrThrottled},
		{one, `"ValidationException"`, nil},
		{two, fmt.Sprintf(cancelled, "TransactionConflict"), store.ErrConflict},
		{two, fmt.Sprintf(cancelled, "ThrottlingError"), store.ErrThrottled},
		{two, fmt.Sprintf(cancelled, "ValidationError"), nil},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = fmt.Fprintf(w, `{"__type": %s}`, test.answer)
		}))
		// The SDK's allowance for retries is used up, as it is after a long spell of throttling.
		exhausted := retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.NewTokenRateLimit(0) })
		config := aws.Config{
			Region:       "us-east-1",
			BaseEndpoint: &server.URL,
			Credentials:  aws.AnonymousCredentials{},
			Retryer:      func() aws.Retryer { return exhausted },
		}
		err := dynamo.New(config, "table").Commit(t.Context(), test.writes...)
		server.Close()
		require.ErrorContains(t, err, "StatusCode: 400")
		for _, meaning := range []error{store.ErrConflict, store.ErrThrottled} {
			assert.Equal(t, errors.Is(test.meaning, meaning), errors.Is(err, meaning), "%s: %s", test.answer, meaning)
		}
	}
}
