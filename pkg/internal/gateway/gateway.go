// Package gateway serves API Gateway's REST proxy events with an http.Handler, streaming the response.
package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"runtime/debug"

	"github.com/aws/aws-lambda-go/events"
)

// Serve returns as soon as the response has begun, and the handler goes on writing its body. done is called once the
// whole body is written, and before it is closed, since that ends the invocation.
func Serve(
	ctx context.Context,
	handler http.Handler,
	event events.APIGatewayProxyRequest,
	done func(),
) (*events.APIGatewayProxyStreamingResponse, error) {
	request, err := newRequest(ctx, event)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	w := &responseWriter{
		header:  http.Header{},
		body:    writer,
		started: make(chan *events.APIGatewayProxyStreamingResponse, 1),
	}
	go func() {
		err := w.finish(run(handler, w, request))
		done()
		_ = writer.CloseWithError(err)
	}()
	response := <-w.started
	response.Body = reader
	return response, nil
}

// run reports whether the handler returned, as opposed to panicking.
func run(handler http.Handler, w http.ResponseWriter, r *http.Request) (returned bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // It is never wrapped.
			slog.ErrorContext(r.Context(), "a request panicked", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
		}
	}()
	handler.ServeHTTP(w, r)
	return true
}

func newRequest(ctx context.Context, event events.APIGatewayProxyRequest) (*http.Request, error) {
	body := []byte(event.Body)
	if event.IsBase64Encoded {
		var err error
		body, err = base64.StdEncoding.DecodeString(event.Body)
		if err != nil {
			return nil, fmt.Errorf("decode the request's body: %w", err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, event.HTTPMethod, "/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	// Unlike the path, the proxy parameter never holds a custom domain's base path. Both arrive percent-encoded.
	path := event.Path
	if proxy, ok := event.PathParameters["proxy"]; ok {
		path = "/" + proxy
	}
	unescaped, _ := url.PathUnescape(path)
	request.URL = &url.URL{
		Path: cmp.Or(unescaped, path), RawPath: path,
		RawQuery: url.Values(merge(event.QueryStringParameters, event.MultiValueQueryStringParameters)).Encode(),
	}
	for name, values := range merge(event.Headers, event.MultiValueHeaders) {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	return request, nil
}

func merge(single map[string]string, multiple map[string][]string) map[string][]string {
	all := make(map[string][]string, len(single))
	for name, value := range single {
		all[name] = []string{value}
	}
	maps.Copy(all, multiple)
	return all
}
