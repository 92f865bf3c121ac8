package engine

import (
	"context"
	"errors"
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Decide records a person's answer on a call. Repeating an answer is harmless; any other late one is refused with the reason.
func (e *Engine) Decide(ctx context.Context, ref session.Ref, answer session.Decide) (session.ApprovalResolved, error) {
	head, err := e.Apply(ctx, ref, answer)
	if err != nil && !errors.Is(err, session.ErrNotPending) {
		return session.ApprovalResolved{}, err
	}
	story, err := e.callStory(ctx, head, answer.CallID)
	resolved := story.resolved
	switch {
	case err != nil:
	case resolved.Cause == "":
		err = session.Refuse(session.Conflict, "approval_not_requested", "call %s never waited for an approval", answer.CallID)
	case resolved.Cause == session.CauseExpired:
		err = session.Refuse(session.Conflict, "approval_expired", "nobody answered call %s in time, so it was denied", answer.CallID)
	case resolved.Cause == session.CauseCancelled:
		err = session.Refuse(session.Conflict, "approval_cancelled", "call %s was closed before it was answered", answer.CallID)
	case resolved.Decision != answer.Decision:
		err = session.Refuse(session.Conflict, "already_resolved",
			"call %s was already answered with %s, which is final", answer.CallID, resolved.Decision)
	}
	return resolved, err
}

// PostResult records a client's result. Repeating it is harmless; any other late one is refused with the reason.
func (e *Engine) PostResult(ctx context.Context, ref session.Ref, posted session.PostResult) (session.ToolFinished, error) {
	head, err := e.Apply(ctx, ref, posted)
	if err != nil && !errors.Is(err, session.ErrNotPending) {
		return session.ToolFinished{}, err
	}
	story, err := e.callStory(ctx, head, posted.CallID)
	finished := story.finished
	switch {
	case err != nil:
	case story.requested.Runner != session.ByClient || finished.Outcome == "":
		err = session.Refuse(session.Conflict, "result_not_requested", "call %s is not waiting for a result; see its turn's pending list", posted.CallID)
	case !reflect.DeepEqual(finished.Result(), posted.Result):
		err = session.Refuse(session.Conflict, "already_resolved", "call %s has already ended as %s, which is final", posted.CallID, finished.Outcome)
	}
	return finished, err
}

// callStory is what the ledger says of one call.
type callStory struct {
	requested session.ToolRequested
	resolved  session.ApprovalResolved
	finished  session.ToolFinished
}

func (e *Engine) callStory(ctx context.Context, head session.Head, callID string) (story callStory, _ error) {
	for data, err := range ledger.Payloads(e.Ledger.Events(ctx, head, session.CallSeq(callID), head.Seq)) {
		if err != nil {
			return story, err
		}
		if story.requested.CallID == "" {
			story.requested, _ = data.(session.ToolRequested)
		}
		if resolved, ok := data.(session.ApprovalResolved); ok && resolved.CallID == callID {
			story.resolved = resolved
		}
		if finished, ok := data.(session.ToolFinished); ok && finished.CallID == callID {
			story.finished = finished
		}
		if story.requested.CallID != callID || story.finished.CallID != "" {
			break
		}
	}
	if story.requested.CallID != callID {
		return story, session.Refuse(session.NotFound, "call_not_found",
			"session %q has no call %q; a turn's pending list has the calls that wait", head.Ref.ID, callID)
	}
	return story, nil
}
