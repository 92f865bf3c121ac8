package engine

import (
	"context"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Env is the present time and the lease, for a decision.
func (e *Engine) Env() session.Env { return session.Env{Now: Now(), Lease: e.Timing.Lease} }

// SaveDelivery stores a delivery over the version that was read, and wakes a worker for its next try.
// Losing a race is no error: whoever won has done the same.
func (e *Engine) SaveDelivery(ctx context.Context, delivery *session.Delivery, over int64) error {
	err := outbox.Save(ctx, e.DB, delivery, over)
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	if err == nil && len(delivery.Events) > 0 && !delivery.GivenUp() {
		e.Wake(ctx, delivery.Wake())
	}
	return err
}
