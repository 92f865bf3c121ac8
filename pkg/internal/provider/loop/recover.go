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

const (
	// A retryable error may hide a refusal, as when a server answers 500 to an image. That is looked into at every
	// eighth failure in a row: first at the eighth, when a minute's rate limit is surely over, or else at the third.
	lookEvery             = 8
	firstLookAtAnyError   = 7
	firstLookAtServerBugs = 2
	// A 429 is put down to size only if the conversation is this many times its turn's input.
	minOversize = 4
)

// aboutConversation matches the names of the request's fields that a recovery can change.
var aboutConversation = regexp.MustCompile(`^($|messages|input|prompt|content|tools|text|response_format|output_config)`)

// recovery is the search for a request that the provider takes.
type recovery struct {
	*step
	// reply and err are the result of the step's first call.
	reply *Reply
	err   error
	first provider.Error
}

// recover ends the step, given the result of its first call.
func (s *step) recover(ctx context.Context, reply *Reply, err error) (*provider.End, error) {
	r := recovery{step: s, reply: reply, err: err, first: provider.Details(err)}
	switch first := r.first; {
	case err == nil && reply.StopReason != provider.Refusal, s.inputIndex(s.entries) < 0:
	case err == nil:
		// The model ran and refused. Unless something else is new to it, that is simply its answer to the input.
		if len(history.Suspects(s.entries, s.turn.ID)) > 0 {
			return r.searchContent(ctx)
		}
	case first.Status == http.StatusForbidden:
		// Some gateways and firewalls answer so to content. It is suspected only once an earlier turn has failed on it.
		if r.followsAnUnansweredTurn() {
			return r.searchContent(ctx)
		}
	case first.Status == http.StatusNotFound && first.Code != event.CodeModelUnavailable:
		return r.tryEach(ctx, s.withoutReasoning(), r.giveUp)
	case first.Status == http.StatusRequestEntityTooLarge && first.Invalid:
		return r.tryEach(ctx, s.withoutAttachments(history.LastAnswer(s.entries)), r.giveUp)
	case first.Invalid && aboutConversation.MatchString(first.Param) && !s.hasBegun(reply):
		return r.search(ctx)
	case first.Retryable && r.isDueALook():
		return r.lookBehindRetries(ctx)
	}
	return r.giveUp(ctx)
}

// hasBegun reports whether the model wrote anything, which shows that the provider took the request.
func (s *step) hasBegun(reply *Reply) bool {
	return s.previewed || reply.Tokens != nil && usage.OrZero(reply.Tokens.Output) > 0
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
	default:
		return r.compactOr(r.reply, r.err)
	}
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
		if err == nil {
			r.fresh = dropsReasoning(omissions)
			r.host.Emit(event.HistoryOmitted{Omissions: omissions, Reason: r.reason(), ModelKey: r.turn.Agent.ModelKey()})
		}
		return r.conclude(reply, err)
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
	default:
		return failed.Invalid || failed.Status != 0 && failed.Status == r.first.Status ||
			failed.Unexplained && r.first.Unexplained
	}
}

func (r recovery) isDueALook() bool {
	if r.first.Status == http.StatusInternalServerError || r.first.Unexplained {
		return r.turn.Failures%lookEvery == firstLookAtServerBugs
	}
	return r.first.Answered() && r.turn.Failures%lookEvery == firstLookAtAnyError
}

// lookBehindRetries takes a retryable error for a refusal if the provider answers the bare text of the input, and
// straight after that fails the whole request again.
func (r recovery) lookBehindRetries(ctx context.Context) (*provider.End, error) {
	input := []event.Entry{r.inputIn(r.entries)}
	isThrottled := r.first.Code == event.CodeRateLimit
	isAlreadyBare := len(r.entries) == 1 && !hasAttachments(input[0].Content)
	if isAlreadyBare || isThrottled && r.estimate(r.entries) < minOversize*r.estimate(input) {
		return r.giveUp(ctx)
	}
	if _, err := r.call(ctx, r.probeOf(input, history.OmissionAt(input, 0, event.OmitAttachments))); err != nil {
		return r.conclude(nil, keepHostError(err, r.err))
	}
	reply, err := r.call(ctx, r.request(r.entries, nil))
	if !r.isRefused(reply, err) {
		return r.conclude(reply, err)
	}
	if isThrottled {
		return r.compactOr(r.reply, r.err)
	}
	// If the input itself turns out to be the cause, waiting will not help.
	final := r.first
	final.Retryable = false
	r.err = &final
	return r.search(ctx)
}

// keepHostError returns the first call's error in place of a later one from the provider. Any other error, such as a
// lost lease, must reach the host.
func keepHostError(later, first error) error {
	if provider.Details(later).Code == "" {
		return later
	}
	return first
}
