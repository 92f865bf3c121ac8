package engine

import (
	"context"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Decide records a person's answer on a call. Repeating an answer is harmless; any other late one is refused with the reason.
func (e *Engine) Decide(ctx context.Context, ref session.Ref, answer session.Decide) (session.ApprovalResolved, error) {
	head, err := e.Apply(ctx, ref, answer)
	if err != nil && !errors.Is(err, session.ErrNotHeld) {
		return session.ApprovalResolved{}, err
	}
	resolved, err := e.resolution(ctx, head, answer.CallID)
	switch {
	case err != nil:
	case resolved.Cause == session.CauseExpired:
		err = session.Refuse(session.Conflict, "approval_expired", "nobody answered call %s in time, so it was denied", answer.CallID)
	case resolved.Cause == session.CauseCancelled:
		err = session.Refuse(session.Conflict, "approval_cancelled", "the turn of call %s ended before it was answered", answer.CallID)
	case resolved.Decision != answer.Decision:
		err = session.Refuse(session.Conflict, "already_resolved",
			"call %s was already answered with %s, which is final", answer.CallID, resolved.Decision)
	}
	return resolved, err
}

// resolution finds how a call that is not held was resolved.
func (e *Engine) resolution(ctx context.Context, head session.Head, callID string) (none session.ApprovalResolved, _ error) {
	requested := false
	for data, err := range ledger.Payloads(e.Ledger.Events(ctx, head, session.CallSeq(callID), head.Seq)) {
		if err != nil {
			return none, err
		}
		if !requested {
			if request, ok := data.(session.ToolRequested); !ok || request.CallID != callID {
				break
			}
			requested = true
		}
		if resolved, ok := data.(session.ApprovalResolved); ok && resolved.CallID == callID {
			return resolved, nil
		}
		if finished, ok := data.(session.ToolFinished); ok && finished.CallID == callID {
			break
		}
	}
	if requested {
		return none, session.Refuse(session.Conflict, "approval_not_requested", "call %s never waited for an approval", callID)
	}
	return none, session.Refuse(session.NotFound, "call_not_found",
		"session %q has no call %q; GET /v1/approvals lists the calls that wait", head.Ref.ID, callID)
}
