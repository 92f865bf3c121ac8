package api

import (
	"net/http"
	"slices"
	"time"
)

// This file keeps a client that stops sending, or stops reading, from holding a connection and its memory for ever.
// Lambda's writer has no deadlines, and needs none.

const (
	// A client must take each writeBytes of an answer within writeTimeout, which is about 2 KB a second.
	writeBytes   = 64 << 10
	writeTimeout = 30 * time.Second
	// discardTimeout is how long net/http may wait for the rest of a body that no handler has read.
	discardTimeout = 5 * time.Second
)

func withDeadlines(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		timed := deadlineWriter{w, http.NewResponseController(w)}
		if r.ContentLength != 0 {
			_ = timed.connection.SetReadDeadline(time.Now().Add(discardTimeout))
		}
		next.ServeHTTP(timed, r)
		// What is still buffered is written after this.
		timed.extend()
	})
}

type deadlineWriter struct {
	http.ResponseWriter
	connection *http.ResponseController
}

func (w deadlineWriter) extend() { _ = w.connection.SetWriteDeadline(time.Now().Add(writeTimeout)) }

func (w deadlineWriter) Write(p []byte) (written int, _ error) {
	for piece := range slices.Chunk(p, writeBytes) {
		w.extend()
		n, err := w.ResponseWriter.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
