package loop

import (
	"context"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file is about refusals that look like other errors, as when a server answers 500 to an image.

const (
	// A retryable error is looked into at every eighth failure in a row. The first time is at the eighth, when a
	// minute's rate limit is surely over, or for a 500 at the third.
	lookEvery             = 8
	firstLookAtAnyError   = 7
	firstLookAtServerBugs = 2
	// A 429 is put down to size only if the conversation is this many times its turn's input.
	minOversize = 4
)

// mayBeServerBug reports whether an error is of a kind that a server gives when it chokes on a request: a 500, an error
// that nobody knows, or a connection that closes before any answer.
func (s *step) mayBeServerBug(reply *Reply, failed provider.Error) bool {
	closedEarly := failed.Retryable && failed.Status == 0 && !failed.NotSent && !failed.Silent && !failed.Transient &&
		!s.hasBegun(reply)
	return failed.Status == http.StatusInternalServerError || failed.Status == http.StatusNotImplemented ||
		failed.Unexplained || closedEarly
}

func (r recovery) isDueALook() bool {
	if r.mayBeServerBug(r.reply, r.first) {
		return r.turn.Failures%lookEvery == firstLookAtServerBugs
	}
	return r.first.Answered() && r.turn.Failures%lookEvery == firstLookAtAnyError
}

// lookBehindRetries searches for a refusal if the bare text of the input is answered, and the whole request is not.
func (r recovery) lookBehindRetries(ctx context.Context) (*provider.End, error) {
	input := []event.Entry{r.inputIn(r.entries)}
	isThrottled := r.first.Code == event.CodeRateLimit
	isAlreadyBare := len(r.entries) == 1 && !hasAttachments(input[0].Content) && r.withoutOutputSchema() == nil
	if isAlreadyBare || isThrottled && r.estimate(r.entries) < minOversize*r.estimate(input) {
		return r.giveUp(ctx)
	}
	control := r.probeOf(
		input, history.OmissionAt(input, 0, event.OmitAttachments), history.OmissionAt(input, 0, event.OmitOutputSchema),
	)
	return r.compare(ctx, control, func(ctx context.Context) (*provider.End, error) {
		if isThrottled {
			return r.compactOr(r.reply, r.err)
		}
		// If the input itself turns out to be the cause, waiting will not help.
		r.err = r.asRefusal()
		return r.search(ctx)
	})
}

// compare sends a request that holds nothing to refuse, and straight after that the step's own. If only the step's
// fails, the provider is well, and the error is a refusal.
func (r recovery) compare(ctx context.Context, control Request, ifRefused next) (*provider.End, error) {
	if _, err := r.call(ctx, control); provider.Details(err).Code != "" {
		return r.giveUp(ctx)
	} else if err != nil {
		// This is the host's error, such as a lost lease.
		return nil, err
	}
	reply, err := r.call(ctx, r.request(r.entries, nil))
	if r.isRefused(reply, err) {
		return ifRefused(ctx)
	}
	return r.conclude(reply, err)
}

func (r recovery) asRefusal() *provider.Error {
	refusal := r.first
	refusal.Retryable = false
	refusal.Unexplained = false
	refusal.Invalid = true
	return &refusal
}
