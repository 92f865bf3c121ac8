package engine

import (
	"context"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Env is the present, for a decision that needs no session.
func (e *Engine) Env() session.Env { return session.Env{Now: Now(), Lease: e.Timing.Lease} }

// SaveNotice stores a notice over the version that was read, and wakes a worker for its next try.
// Losing a race is no error: whoever won has done the same.
func (e *Engine) SaveNotice(ctx context.Context, notice *session.Notice, over int64) error {
	err := e.Ledger.SaveNotice(ctx, notice, over)
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	if err == nil && len(notice.Events) > 0 && !notice.GivenUp() {
		e.Wake(ctx, notice.Wake())
	}
	return err
}
