package dynamo_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
)

// No emulator raises these, so they are played back as DynamoDB documents them.
func TestOnlyALostRaceIsAConflict(t *testing.T) {
	const cancelled = `"TransactionCanceledException", "CancellationReasons": [{"Code": "None"}, {"Code": %q}]`
	one := []store.Write{{Item: store.Item{Key: store.Key{Partition: "p", Sort: "a"}}}}
	two := []store.Write{one[0], {Item: store.Item{Key: store.Key{Partition: "p", Sort: "b"}}}}
	for _, test := range []struct {
		writes   []store.Write
		answer   string
		conflict bool
	}{
		{one, `"TransactionConflictException"`, true},
		{one, `"ProvisionedThroughputExceededException"`, false},
		{two, fmt.Sprintf(cancelled, "TransactionConflict"), true},
		{two, fmt.Sprintf(cancelled, "ThrottlingError"), false},
		{two, fmt.Sprintf(cancelled, "ValidationError"), false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = fmt.Fprintf(w, `{"__type": %s}`, test.answer)
		}))
		config := aws.Config{
			Region:           "us-east-1",
			BaseEndpoint:     &server.URL,
			Credentials:      aws.AnonymousCredentials{},
			RetryMaxAttempts: 1,
		}
		err := dynamo.New(config, "table").Commit(t.Context(), test.writes...)
		server.Close()
		require.ErrorContains(t, err, "StatusCode: 400")
		assert.Equal(t, test.conflict, errors.Is(err, store.ErrConflict), test.answer)
	}
}
