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

var errAnswered = errors.New("a problem went out in place of the answer")

// durableWriter lets out nothing that a crash could still undo.
type durableWriter struct {
	http.ResponseWriter
	ctx    context.Context
	ledger *ledger.Ledger
	began  time.Time
	// headed is set once the status is out, and streams if the body reads on after that.
	headed, streams bool
	// failed is set if a problem went out in place of the answer.
	failed bool
}

func (w *durableWriter) sync() error {
	err := w.ledger.Sync(w.ctx)
	if stuck, ok := errors.AsType[*store.BacklogError](err); ok && stuck.Since.Before(w.began) {
		return nil
	}
	return err
}

func (w *durableWriter) WriteHeader(status int) {
	w.headed, w.streams = true, !slices.Contains([]string{jsonType, problemType}, w.Header().Get("Content-Type"))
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
	if !w.headed {
		w.WriteHeader(http.StatusOK)
	}
	switch {
	case w.failed && w.streams:
		return 0, errAnswered
	case w.failed:
		// huma panics if it cannot write.
		return len(p), nil
	case w.streams:
		if err := w.sync(); err != nil {
			slog.ErrorContext(w.ctx, "an answer was cut off, since the rest is not on disk", "error", err)
			panic(http.ErrAbortHandler)
		}
	}
	return w.ResponseWriter.Write(p)
}

func (w *durableWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
