package engine

import (
	"cmp"
	"context"
	"errors"
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Answerable reads the head of a session whose calls can be answered.
func (e *Engine) Answerable(ctx context.Context, ref session.Ref) (session.Head, error) {
	snapshot, err := e.Ledger.Load(ctx, ref)
	return snapshot.Head, cmp.Or(err, snapshot.CheckAnswerable())
}

// PostResult records a result, which is late if its call had ended as unknown. Repeating it is harmless; any other
// result is refused with the reason.
func (e *Engine) PostResult(
	ctx context.Context,
	ref session.Ref,
	posted session.PostResult,
) (_ event.ToolFinished, late bool, _ error) {
	_, past, err := e.Writer(ref).Answer(ctx, posted.CallID, posted)
	finished := past.Finished
	late = past.Late != nil && !reflect.DeepEqual(finished.Result, posted.Result)
	if late {
		finished.Result = past.Late.Result
		finished.Author = past.Late.Author
	}
	switch {
	case err != nil:
	case finished.Outcome == "":
		err = apierr.New(
			apierr.Conflict,
			"result_not_requested",
			"call %s is not waiting for a result; see its turn's pending list",
			posted.CallID,
		)
	case finished.Outcome == event.OutcomeCancelled:
		err = apierr.New(apierr.Conflict, "call_cancelled", "call %s was closed before it ran", posted.CallID)
	case !reflect.DeepEqual(finished.Result, posted.Result):
		err = apierr.New(
			apierr.Conflict,
			"already_resolved",
			"call %s has already ended as %s, which is final",
			posted.CallID,
			finished.Outcome,
		)
	}
	return finished, late, err
}

// Answer applies an input about a call, and returns the head and the call's history afterwards.
func (w *Writer) Answer(
	ctx context.Context,
	callID string,
	input session.Input,
) (session.Head, event.CallHistory, error) {
	decision, err := w.applyWithRetry(ctx, input, briefly(ctx))
	if err != nil && !errors.Is(err, session.ErrNotPending) {
		return decision.Head, event.CallHistory{}, err
	}
	// An answer that was just accepted is in its own commit, which saves reading the ledger for each call of a large
	// round.
	var past event.CallHistory
	for _, ev := range decision.Events {
		if err := past.Add(callID, ev); err != nil {
			return decision.Head, past, err
		}
	}
	if past.Resolved.CallID == "" && past.Finished.CallID == "" {
		past, err = w.engine.CallHistory(ctx, decision.Head, callID)
		return decision.Head, past, err
	}
	return decision.Head, past, nil
}

// CallHistory reads what the ledger says of a call that must exist.
func (e *Engine) CallHistory(ctx context.Context, head session.Head, callID string) (event.CallHistory, error) {
	past, err := e.Ledger.CallHistory(ctx, head, callID)
	if err == nil && past.TurnID == "" {
		err = apierr.New(
			apierr.NotFound,
			"call_not_found",
			"session %q has no call %q; a turn's pending list has the calls that wait",
			head.Ref.ID,
			callID,
		)
	}
	return past, err
}
