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
	"strings"

	"github.com/aws/aws-lambda-go/events"
)

// Serve returns as soon as the handler has chosen its status. The body ends when the handler does.
func Serve(
	ctx context.Context,
	handler http.Handler,
	event events.APIGatewayProxyRequest,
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
		defer func() {
			if cause := recover(); cause != nil {
				if cause != http.ErrAbortHandler { //nolint:errorlint // It is never wrapped.
					slog.ErrorContext(ctx, "a request panicked", "error", fmt.Sprint(cause), "stack", string(debug.Stack()))
				}
				// If the body has begun, break it, so that the client does not take it for complete.
				if w.sent {
					_ = writer.CloseWithError(http.ErrAbortHandler)
				}
				w.WriteHeader(http.StatusInternalServerError)
			}
			w.WriteHeader(http.StatusOK)
			_ = writer.Close()
		}()
		handler.ServeHTTP(w, request)
	}()
	response := <-w.started
	response.Body = reader
	return response, nil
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

type responseWriter struct {
	header  http.Header
	body    io.Writer
	started chan *events.APIGatewayProxyStreamingResponse
	sent    bool
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.sent {
		return
	}
	w.sent = true
	headers := make(map[string]string, len(w.header))
	for name, values := range w.header {
		headers[name] = strings.Join(values, ", ")
	}
	w.started <- &events.APIGatewayProxyStreamingResponse{StatusCode: status, Headers: headers}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(p)
}

// Flush has nothing to do but send the status, since the pipe holds nothing back.
func (w *responseWriter) Flush() { w.WriteHeader(http.StatusOK) }
