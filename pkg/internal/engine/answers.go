package engine

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Decide records a person's answer on a call. Repeating an answer is harmless; any other late one is refused with the reason.
func (e *Engine) Decide(ctx context.Context, ref session.Ref, answer session.Decide) (session.ApprovalResolved, error) {
	if answer.OptionID != "" {
		if err := e.readOption(ctx, ref, &answer); err != nil {
			return session.ApprovalResolved{}, err
		}
	}
	story, err := e.answer(ctx, ref, answer.CallID, answer)
	resolved := story.Resolved
	late := func(code, format string, args ...any) error {
		return session.Refuse(session.Conflict, code, "call %s "+format, append([]any{answer.CallID}, args...)...)
	}
	switch {
	case err != nil:
	case resolved.Cause == "":
		err = late("approval_not_requested", "never waited for an approval")
	case resolved.Cause == session.CauseExpired:
		err = late("approval_expired", "was not answered in time, so it was denied")
	case resolved.Cause == session.CauseCancelled:
		err = late("approval_cancelled", "was closed before it was answered")
	case resolved.Cause == session.CauseAgentExited:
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
func (e *Engine) readOption(ctx context.Context, ref session.Ref, answer *session.Decide) error {
	head, err := e.Answerable(ctx, ref)
	if err != nil {
		return err
	}
	story, err := e.Story(ctx, head, answer.CallID)
	if err != nil {
		return err
	}
	var offered []string
	for _, option := range story.Requested.Options {
		if offered = append(offered, option.ID); option.ID != answer.OptionID {
			continue
		}
		if answer.Decision = cmp.Or(answer.Decision, option.Verdict()); answer.Decision != option.Verdict() {
			return session.Invalid("decision", "that option means %s; send only one of the two", option.Verdict())
		}
		return nil
	}
	return session.Invalid("option_id", "this call has no such option; send a decision, or one of: %s", cmp.Or(strings.Join(offered, ", "), "(none)"))
}

// PostResult records a result, which is late if its call had ended as unknown. Repeating it is harmless; any other
// result is refused with the reason.
func (e *Engine) PostResult(ctx context.Context, ref session.Ref, posted session.PostResult) (_ session.ToolFinished, late bool, _ error) {
	story, err := e.answer(ctx, ref, posted.CallID, posted)
	finished := story.Finished
	if late = story.Late != nil && !reflect.DeepEqual(finished.Result, posted.Result); late {
		finished.Result, finished.Author = story.Late.Result, story.Late.Author
	}
	switch {
	case err != nil:
	case finished.Outcome == "":
		err = session.Refuse(session.Conflict, "result_not_requested", "call %s is not waiting for a result; see its turn's pending list", posted.CallID)
	case finished.Outcome == session.OutcomeCancelled:
		err = session.Refuse(session.Conflict, "call_cancelled", "call %s was closed before it ran", posted.CallID)
	case !reflect.DeepEqual(finished.Result, posted.Result):
		err = session.Refuse(session.Conflict, "already_resolved", "call %s has already ended as %s, which is final", posted.CallID, finished.Outcome)
	}
	return finished, late, err
}

// answer applies an input about a call, and returns where the call then stands.
func (e *Engine) answer(ctx context.Context, ref session.Ref, callID string, input session.Input) (session.CallStory, error) {
	decision, err := e.decide(ctx, ref, input)
	if err != nil && !errors.Is(err, session.ErrNotPending) {
		return session.CallStory{}, err
	}
	// An answer that was taken is in its own commit. Reading the ledger for each of a round's would cost their square.
	var story session.CallStory
	for _, event := range decision.Events {
		if err := story.Add(callID, event); err != nil {
			return story, err
		}
	}
	if story.Resolved.CallID != "" || story.Finished.CallID != "" {
		return story, nil
	}
	return e.Story(ctx, decision.Head, callID)
}

// Story reads what the ledger says of a call that must exist.
func (e *Engine) Story(ctx context.Context, head session.Head, callID string) (session.CallStory, error) {
	story, err := e.Ledger.Story(ctx, head, callID)
	if err == nil && story.TurnID == "" {
		err = session.Refuse(session.NotFound, "call_not_found", "session %q has no call %q; a turn's pending list has the calls that wait", head.Ref.ID, callID)
	}
	return story, err
}
