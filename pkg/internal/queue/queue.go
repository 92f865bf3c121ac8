// Package queue is the interface for sending and handling wake-ups.
package queue

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// MaxDelay is SQS's limit. A wake-up further off is left to the reconciler.
const MaxDelay = stackspec.MaxDelay

// Sender delivers wake-ups, none before its NotBefore, which is at most MaxDelay away.
type Sender interface {
	Send(ctx context.Context, wakes ...session.Wake) error
}

// Handler acts on one wake-up. After an error it may get the wake-up again.
type Handler func(ctx context.Context, wake session.Wake) error

// Guarded runs the handler and logs its error. A panic becomes an error, so that one bad session cannot stop the others
// in the process.
func (h Handler) Guarded(ctx context.Context, wake session.Wake) (err error) {
	ctx = telemetry.AboutWake(ctx, wake)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
			slog.ErrorContext(ctx, "a worker failed, and its work will be tried again", "worker", wake.Worker, "error", err)
		}
	}()
	return h(ctx, wake)
}
