package gateway

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/aws/aws-lambda-go/events"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARequestArrivesAsItWasSent(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/sessions/{id}", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusAccepted)
		_, _ = fmt.Fprintln(w, r.PathValue("id"), r.URL.Query().Get("user"), r.Header.Get("Idempotency-Key"), string(body))
	})
	response, err := Serve(t.Context(), mux, events.APIGatewayProxyRequest{
		HTTPMethod:     "POST",
		Path:           "/base-path/v1/sessions/a%40b%2Fc",
		PathParameters: map[string]string{"proxy": "v1/sessions/a%40b%2Fc"},
		MultiValueQueryStringParameters: map[string][]string{
			"user": {"x&y=z"},
		},
		Headers:         map[string]string{"idempotency-key": "k"},
		Body:            "aGk=",
		IsBase64Encoded: true,
	}, func() {})
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, http.StatusAccepted, response.StatusCode)
	assert.Equal(t, "a@b/c x&y=z k hi\n", string(body))
}

// The Runtime Interface Emulator buffers responses, so only this test sees bytes leave while the handler runs.
func TestTheBodyIsStreamed(t *testing.T) {
	firstRead := make(chan struct{})
	response, err := Serve(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "first")
		_ = http.NewResponseController(w).Flush()
		<-firstRead
		panic("a handler's panic breaks the body off")
	}), events.APIGatewayProxyRequest{HTTPMethod: "GET", Path: "/"}, func() {})
	require.NoError(t, err)
	first := make([]byte, 5)
	_, err = io.ReadFull(response.Body, first)
	require.NoError(t, err)
	close(firstRead)
	rest, err := io.ReadAll(response.Body)
	require.ErrorIs(t, err, http.ErrAbortHandler)
	assert.Equal(t, "first", string(first)+string(rest))
}

func TestAWholeAnswerHasALengthAndDoesNotWaitForTheTraces(t *testing.T) {
	for name, test := range map[string]struct {
		handler http.HandlerFunc
		status  int
		body    string
	}{
		"a body":    {func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "whole") }, 200, "whole"},
		"no body":   {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }, 204, ""},
		"no status": {func(http.ResponseWriter, *http.Request) {}, 200, ""},
		"a panic": {func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			panic(http.ErrAbortHandler)
		}, 500, ""},
	} {
		t.Run(name, func(t *testing.T) {
			answered := make(chan struct{})
			exported := false
			response, err := Serve(t.Context(), test.handler, events.APIGatewayProxyRequest{HTTPMethod: "GET"}, func() {
				<-answered
				exported = true
			})
			require.NoError(t, err)
			assert.Equal(t, test.status, response.StatusCode)
			assert.Equal(t, fmt.Sprint(len(test.body)), response.Headers["Content-Length"])
			body := make([]byte, len(test.body))
			_, err = io.ReadFull(response.Body, body)
			require.NoError(t, err)
			assert.Equal(t, test.body, string(body))

			close(answered)
			rest, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Empty(t, rest)
			assert.True(t, exported, "the invocation ended before the traces were exported")
		})
	}
}
