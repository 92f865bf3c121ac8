package httptool

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Left to itself, net/http would send the second call again on a new connection, because it has an Idempotency-Key.
func TestACallIsNotResentWhenAReusedConnectionBreaks(t *testing.T) {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if calls.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	transport := NewTransport()
	for _, want := range []session.Outcome{session.OutcomeOK, session.OutcomeUnknown} {
		prepared, err := Prepare(t.Context(), &secret.Resolver{},
			config.Tool{HTTP: config.HTTPTarget{URL: server.URL}, Timeout: time.Minute}, Call{ID: "call", Arguments: []byte("{}")})
		require.NoError(t, err)
		assert.Equal(t, want, prepared.Send(t.Context(), transport).Outcome)
	}
	assert.EqualValues(t, 2, calls.Load())
}
