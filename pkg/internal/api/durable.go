package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

var errProblemSent = errors.New("a problem went out in place of the answer")

// durableWriter waits for commits to reach the disk before it writes, so that a client is never shown something that a
// crash could undo.
type durableWriter struct {
	http.ResponseWriter
	ctx    context.Context
	ledger *ledger.Ledger
	began  time.Time
	// wroteHeader is set once the status has been sent.
	wroteHeader bool
	// streaming is set if the handler goes on reading the ledger while it writes the body. Each write must then wait too.
	streaming bool
	// failed is set if the wait failed, and an error was sent in place of the handler's response.
	failed bool
}

func (w *durableWriter) sync() error {
	err := w.ledger.Sync(w.ctx)
	// Commits that were already stuck when the request began are hidden from its reads, so it need not wait for them.
	if stuck, ok := errors.AsType[*store.BacklogError](err); ok && stuck.Since.Before(w.began) {
		return nil
	}
	return err
}

func (w *durableWriter) WriteHeader(status int) {
	w.wroteHeader = true
	w.streaming = !slices.Contains([]string{jsonType, problemType}, w.Header().Get("Content-Type"))
	err := w.sync()
	w.failed = err != nil
	if !w.failed {
		w.ResponseWriter.WriteHeader(status)
		return
	}
	w.Header().Del("Content-Disposition")
	writeProblem(w.ResponseWriter, problemFor(w.ctx, err))
}

func (w *durableWriter) Write(p []byte) (int, error) {
	if !w.wroteHeader {
		w.WriteHeader(http.StatusOK)
	}
	switch {
	case w.failed && w.streaming:
		return 0, errProblemSent
	case w.failed:
		// huma panics if it cannot write.
		return len(p), nil
	case w.streaming:
		if err := w.sync(); err != nil {
			slog.ErrorContext(w.ctx, "an answer was cut off, since the rest is not on disk", "error", err)
			panic(http.ErrAbortHandler)
		}
	}
	return w.ResponseWriter.Write(p)
}

func (w *durableWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
