package loop

import (
	"context"
	"net/http"
	"regexp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file keeps one refused message from failing every later turn of its session.
//
// It does not depend on the provider's words. It asks again with one thing changed, from the least loss to the most,
// and the first answer is the step's. Only then is the change recorded, so a refusal that has another cause, such as
// a bad setting, costs the conversation nothing. A refused request is free. A probe is a request for part of the
// conversation, made only to learn where the cause lies: its answer is paid for and thrown away.

// aboutConversation matches the names of the request's fields that a recovery can change.
var aboutConversation = regexp.MustCompile(
	`^($|messages|input|prompt|content|tools|text|response_format|output_config)`,
)

// recovery is the search for a request that the provider takes.
type recovery struct {
	*step
	// reply and err are the result of the step's first call.
	reply *Reply
	err   error
	first provider.Error
}

// recover ends the step.
func (r recovery) recover(ctx context.Context) (*provider.End, error) {
	switch first := r.first; {
	case r.err == nil && r.reply.StopReason != provider.Refusal, r.inputIndex(r.entries) < 0:
	case r.err == nil:
		// The model ran and refused. Unless something else is new to it, that is simply its answer to the input.
		if len(history.Suspects(r.entries, r.turn.ID)) > 0 || r.isNewToModel() {
			return r.searchContent(ctx)
		}
	case first.Status == http.StatusNotFound && first.Mentions("signature", "encrypted", "reasoning", "item with id"):
		return r.search(ctx)
	case first.MayHideARefusal():
		// Most often this is about the key or the model, so content is suspected only once a turn has failed on it.
		if r.followsAnUnansweredTurn() {
			return r.search(ctx)
		}
	case first.Status == http.StatusRequestEntityTooLarge && first.Invalid:
		return r.tryEach(ctx, r.withoutAttachments(history.LastAnswer(r.entries)), r.giveUp)
	case first.Invalid && aboutConversation.MatchString(first.Param) && !r.hasBegun(r.reply):
		return r.search(ctx)
	case first.Retryable && r.isDueALook():
		return r.lookBehindRetries(ctx)
	}
	return r.giveUp(ctx)
}

// hasBegun reports whether the model wrote anything, which shows that the provider took the request.
func (s *step) hasBegun(reply *Reply) bool {
	return s.previewed || reply != nil && reply.Tokens != nil && usage.OrZero(reply.Tokens.Output) > 0
}

// isNewToModel reports whether the last answer was imported, or was given under another model or prompt.
func (r recovery) isNewToModel() bool {
	last := history.LastAnswer(r.entries)
	return last >= 0 && (r.entries[last].Response == nil || r.entries[last].Response.ReplayKey != r.replayKey)
}

func (r recovery) followsAnUnansweredTurn() bool {
	return r.inputIndex(r.entries) > history.LastAnswer(r.entries) && len(history.Suspects(r.entries, r.turn.ID)) > 0
}

func (r recovery) giveUp(context.Context) (*provider.End, error) { return r.conclude(r.reply, r.err) }

func (r recovery) search(ctx context.Context) (*provider.End, error) {
	return r.tryEach(ctx, r.plainerForms(r.first.Filtered), r.searchContent)
}

// searchContent decides between what has come since the last answer, and what is older or the size of it all.
func (r recovery) searchContent(ctx context.Context) (*provider.End, error) {
	leaveOutSuspects := func(ctx context.Context) (*provider.End, error) {
		return r.tryEach(ctx, r.withoutSuspects(), r.probeInput)
	}
	// A refusal by the model is paid for and is not about size, so there the likely cause is tried at once.
	if last := history.LastAnswer(r.entries); last > 0 && r.err != nil && !r.first.Filtered {
		return r.probe(ctx, r.entries[last:], leaveOutSuspects)
	}
	return leaveOutSuspects(ctx)
}

// probeInput asks with nothing but the turn's input. If even that is refused, the conversation is not the cause.
func (r recovery) probeInput(ctx context.Context) (*provider.End, error) {
	if history.LastAnswer(r.entries) < 0 {
		return r.giveUp(ctx)
	}
	return r.probe(ctx, []event.Entry{r.inputIn(r.entries)}, r.giveUp)
}

type next func(context.Context) (*provider.End, error)

// probe sends part of the conversation. If that is taken, the cause is in the rest or is the size, and a compaction
// deals with either.
func (r recovery) probe(ctx context.Context, part []event.Entry, ifRefused next) (*provider.End, error) {
	reply, err := r.call(ctx, r.probeOf(part))
	switch {
	case r.isRefused(reply, err), provider.Details(err).Code == event.CodeContextLength:
		return ifRefused(ctx)
	case err != nil && provider.Details(err).BadCall == "":
		return r.conclude(reply, err)
	}
	// A compaction cannot be undone, so make sure that the refusal was not a passing one.
	if r.err != nil {
		if reply, err := r.call(ctx, r.request(r.entries, nil)); !r.isRefused(reply, err) {
			return r.conclude(reply, err)
		}
	}
	return r.compactOr(r.reply, r.err)
}

// probeOf is a request for part of the conversation, in the plainest form, so that only its content can be refused.
func (r recovery) probeOf(part []event.Entry, omissions ...event.Omission) Request {
	if part[0].Role != event.UserRole {
		opening := event.Entry{Role: event.UserRole, Content: textParts("[The start of the conversation is left out.]")}
		part = slices.Concat([]event.Entry{opening}, part)
	}
	request := r.request(part, slices.Concat(omissions, allForms(part), []event.Omission{{What: event.OmitReasoning}}))
	request.Delta = func(int, string) {}
	return request
}

// tryEach asks without each set of things in turn, until the provider takes the request.
func (r recovery) tryEach(ctx context.Context, sets [][]event.Omission, ifAllRefused next) (*provider.End, error) {
	for _, omissions := range sets {
		omissions = r.sparingSignatures(omissions)
		reply, err := r.call(ctx, r.request(r.entries, omissions))
		if r.isRefused(reply, err) {
			continue
		}
		if err != nil {
			return r.conclude(reply, err)
		}
		r.fresh = r.fresh || dropsReasoning(omissions)
		r.host.Emit(event.HistoryOmitted{Omissions: omissions, Reason: r.reason(), ModelKey: r.turn.Agent.ModelKey()})
		// The server has taken the request, but its model may have refused something else in it.
		r.entries = history.Omit(r.entries, omissions)
		return recovery{step: r.step, reply: reply}.recover(ctx)
	}
	return ifAllRefused(ctx)
}

func (r recovery) reason() string {
	if r.err == nil {
		return "the model refused to answer"
	}
	return r.first.Message
}

// isRefused reports whether a later call has fared no better than the first.
func (r recovery) isRefused(reply *Reply, err error) bool {
	failed := provider.Details(err)
	switch {
	case err == nil:
		return r.err == nil && reply.StopReason == provider.Refusal
	case failed.BadCall != "", failed.Code == event.CodeContextLength:
		return false
	case failed.MayHideARefusal():
		return true
	case r.mayBeServerBug(reply, failed) && r.turn.Failures >= firstLookAtServerBugs:
		// The search has been cut short by this before.
		return true
	default:
		return failed.Invalid || failed.Status != 0 && failed.Status == r.first.Status
	}
}
