package gateway

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/aws/aws-lambda-go/events"
)

// maxHeldBytes is the longest response that gets a Content-Length. A longer one is streamed without.
const maxHeldBytes = 1 << 20

// responseWriter holds a response back until it is flushed or complete. A complete one gets a Content-Length, so that
// the client need not wait for the invocation to end. Without that, a streamed response with no body may also hang.
type responseWriter struct {
	header  http.Header
	status  int
	held    []byte
	body    io.Writer
	started chan *events.APIGatewayProxyStreamingResponse
	// isStreaming is set once the status has been sent.
	isStreaming bool
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

func (w *responseWriter) Write(p []byte) (int, error) {
	if len(w.held)+len(p) <= maxHeldBytes {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	if err := w.FlushError(); err != nil {
		return 0, err
	}
	return w.body.Write(p)
}

// FlushError is what http.ResponseController calls to flush.
func (w *responseWriter) FlushError() (err error) {
	if !w.isStreaming {
		w.sendStatus()
	}
	if len(w.held) > 0 {
		_, err = w.body.Write(w.held)
	}
	w.held = w.held[:0]
	return err
}

func (w *responseWriter) sendStatus() {
	w.isStreaming = true
	headers := make(map[string]string, len(w.header))
	for name, values := range w.header {
		headers[name] = strings.Join(values, ", ")
	}
	w.started <- &events.APIGatewayProxyStreamingResponse{StatusCode: cmp.Or(w.status, http.StatusOK), Headers: headers}
}

// finish sends what is left. It returns an error if the body must be broken off, so that the client does not take a
// part for the whole.
func (w *responseWriter) finish(isComplete bool) error {
	switch {
	case w.isStreaming && !isComplete:
		return http.ErrAbortHandler
	case !isComplete:
		w.status = http.StatusInternalServerError
		w.held = nil
	}
	w.header.Set("Content-Length", strconv.Itoa(len(w.held)))
	return w.FlushError()
}
