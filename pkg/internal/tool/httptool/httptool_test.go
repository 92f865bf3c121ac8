package httptool

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/tool"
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
	runner := Runner{Secrets: &secret.Resolver{}, Transport: outbound.NewTransport()}
	for _, want := range []event.Outcome{event.OutcomeOK, event.OutcomeUnknown} {
		prepared, err := runner.Prepare(t.Context(), tool.Call{
			Context: tool.Context{
				IdempotencyKey: "call",
			},
			Tool:      config.Tool{HTTP: config.HTTPTarget{URL: server.URL}},
			Arguments: []byte("{}"),
		})
		require.NoError(t, err)
		assert.Equal(t, want, prepared.Send(t.Context()).Outcome)
	}
	assert.EqualValues(t, 2, calls.Load())
}
