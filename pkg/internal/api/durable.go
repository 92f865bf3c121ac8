package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// durableWriter lets out nothing that a crash could still undo.
type durableWriter struct {
	http.ResponseWriter
	ctx    context.Context
	ledger *ledger.Ledger
	began  time.Time
	// headed is set once the status is out, and failed if that told of a failure in place of the answer.
	headed, failed bool
}

func (w *durableWriter) sync() error {
	err := w.ledger.Sync(w.ctx)
	if stuck, ok := errors.AsType[*store.Stuck](err); ok && stuck.Since.Before(w.began) {
		return nil
	}
	return err
}

func (w *durableWriter) WriteHeader(status int) {
	w.headed = true
	if err := w.sync(); err != nil {
		w.failed = true
		w.Header().Del("Content-Disposition")
		writeProblem(w.ResponseWriter, problemFor(w.ctx, err))
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *durableWriter) Write(p []byte) (int, error) {
	if !w.headed {
		w.WriteHeader(http.StatusOK)
	}
	if w.failed {
		return len(p), nil
	}
	// A JSON answer was read before its status went out, and a stream or a download reads on.
	if w.Header().Get("Content-Type") == jsonType {
		return w.ResponseWriter.Write(p)
	}
	if err := w.sync(); err != nil {
		slog.ErrorContext(w.ctx, "an answer was cut off, since the rest is not on disk", "error", err)
		panic(http.ErrAbortHandler)
	}
	return w.ResponseWriter.Write(p)
}

func (w *durableWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
