package engine

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// ResolveApproval records a person's answer on a call. Repeating an answer is harmless. Any other late one is refused
// with the reason.
func (e *Engine) ResolveApproval(
	ctx context.Context,
	ref session.Ref,
	answer session.ResolveApproval,
) (event.ApprovalResolved, error) {
	if answer.OptionID != "" {
		if err := e.readOption(ctx, ref, &answer); err != nil {
			return event.ApprovalResolved{}, err
		}
	}
	past, err := e.answer(ctx, ref, answer.CallID, answer)
	resolved := past.Resolved
	late := func(code, format string, args ...any) error {
		return apierr.New(apierr.Conflict, code, "call %s "+format, append([]any{answer.CallID}, args...)...)
	}
	switch {
	case err != nil:
	case resolved.Cause == "":
		err = late("approval_not_requested", "never waited for an approval")
	case resolved.Cause == event.CauseExpired:
		err = late("approval_expired", "was not answered in time, so it was denied")
	case resolved.Cause == event.CauseCancelled:
		err = late("approval_cancelled", "was closed before it was answered")
	case resolved.Cause == event.CauseAgentExited:
		err = late("agent_exited", "was closed before it was answered, because the agent ended its turn or exited")
	case resolved.Decision != answer.Decision:
		err = late("already_resolved", "was already answered with %s, which is final", resolved.Decision)
	case answer.OptionID != "" && answer.OptionID != resolved.OptionID:
		err = late("already_resolved", "was already answered without that option, which is final")
	case answer.Remember && !resolved.Remember:
		err = late("already_resolved", "was already answered without remember; send that with the tool's next approval")
	}
	return resolved, err
}

// Answerable reads the head of a session whose calls can be answered.
func (e *Engine) Answerable(ctx context.Context, ref session.Ref) (session.Head, error) {
	snapshot, err := e.Ledger.Load(ctx, ref)
	return snapshot.Head, cmp.Or(err, snapshot.CheckAnswerable())
}

// readOption fills in the decision that one of an agent's own options stands for.
func (e *Engine) readOption(ctx context.Context, ref session.Ref, answer *session.ResolveApproval) error {
	head, err := e.Answerable(ctx, ref)
	if err != nil {
		return err
	}
	past, err := e.CallHistory(ctx, head, answer.CallID)
	if err != nil {
		return err
	}
	var offered []string
	for _, option := range past.Requested.Options {
		offered = append(offered, option.ID)
		if option.ID != answer.OptionID {
			continue
		}
		answer.Decision = cmp.Or(answer.Decision, option.Verdict())
		if answer.Decision != option.Verdict() {
			return apierr.Invalid("decision", "that option means %s; send only one of the two", option.Verdict())
		}
		return nil
	}
	return apierr.Invalid(
		"option_id",
		"this call has no such option; send a decision, or one of: %s",
		cmp.Or(strings.Join(offered, ", "), "(none)"),
	)
}

// PostResult records a result, which is late if its call had ended as unknown. Repeating it is harmless; any other
// result is refused with the reason.
func (e *Engine) PostResult(
	ctx context.Context,
	ref session.Ref,
	posted session.PostResult,
) (_ event.ToolFinished, late bool, _ error) {
	past, err := e.answer(ctx, ref, posted.CallID, posted)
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

// answer applies an input about a call, and returns the call's history afterwards.
func (e *Engine) answer(
	ctx context.Context,
	ref session.Ref,
	callID string,
	input session.Input,
) (event.CallHistory, error) {
	decision, err := e.Writer(ref).applyWithRetry(ctx, input, briefly(ctx))
	if err != nil && !errors.Is(err, session.ErrNotPending) {
		return event.CallHistory{}, err
	}
	// An answer that was just accepted is in its own commit, which saves reading the ledger for each call of a large
	// round.
	var past event.CallHistory
	for _, ev := range decision.Events {
		if err := past.Add(callID, ev); err != nil {
			return past, err
		}
	}
	if past.Resolved.CallID != "" || past.Finished.CallID != "" {
		return past, nil
	}
	return e.CallHistory(ctx, decision.Head, callID)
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
