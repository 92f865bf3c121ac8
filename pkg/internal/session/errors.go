package session

import (
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
)

var (
	// ErrFenced tells a worker that its lease is gone.
	ErrFenced = errors.New("the lease has passed to another worker")
	// ErrStale tells a worker that what it read has changed, so it must read the session again.
	ErrStale = errors.New("the session has changed since it was read")
	// ErrTurnOver tells a stream worker that its turn has ended meanwhile, as by a cancel.
	ErrTurnOver = errors.New("the turn has ended")
	// ErrNotPending refuses a decision or a result for a call that is not waiting for it. The ledger says why.
	ErrNotPending = errors.New("the call is not waiting for that")
)

// These are the codes of refusals that a caller in this program tells apart.
const (
	CodeSessionDeleted      = "session_deleted"
	CodeIdempotencyConflict = "idempotency_conflict"
)

// NoSession refuses a session that does not exist in the caller's tenant.
func NoSession(ref Ref) *apierr.Error {
	return apierr.New(apierr.NotFound, "session_not_found",
		"tenant %q has no session %q; open it, or name an agent in its first turn", ref.Tenant, ref.ID)
}

// NoTurn refuses a turn that does not exist.
func NoTurn(ref Ref, id string) *apierr.Error {
	return apierr.New(
		apierr.NotFound,
		"turn_not_found",
		"session %q has no turn %q; list its turns to find the id",
		ref.ID,
		id,
	)
}
