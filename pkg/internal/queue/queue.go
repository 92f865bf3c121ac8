// Package queue is the port for wake-ups.
package queue

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// MaxDelay is SQS's limit. A wake-up further off is left to the reconciler.
const MaxDelay = 15 * time.Minute

// Sender delivers wake-ups, none before its NotBefore, which is at most MaxDelay away.
type Sender interface {
	Send(ctx context.Context, wakes ...session.Wake) error
}

// Handler acts on one wake-up. After an error it may get the wake-up again.
type Handler func(ctx context.Context, wake session.Wake) error

// Guarded turns a panic into an error, so that one poison session cannot take its neighbours down.
func (h Handler) Guarded(ctx context.Context, wake session.Wake) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return h(ctx, wake)
}
