package stream

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

const (
	// maxUnexplainedRetries bounds the retries of an error that is not known to pass. Each of them may be paid for.
	maxUnexplainedRetries  = 3
	failuresBeforeFallback = 2
)

// finish commits the exit that fits how the driver returned.
func (h *host) finish(ctx context.Context, end *provider.End, err error) error {
	switch {
	case h.commitErr != nil:
		return h.commitErr
	case end != nil && end.Compact:
		return h.leave(session.Compact{})
	case end != nil:
		exit, err := h.conclude(*end)
		if err != nil {
			return err
		}
		return h.leave(exit)
	case err == nil:
		return h.leave(session.Yield{VerdictsSent: h.active.Verdicts})
	case ctx.Err() != nil || errors.Is(err, session.ErrTurnOver):
		return h.leave(session.Yield{})
	}
	if wait, isWait := errors.AsType[quotaWait](err); isWait {
		return h.leave(wait.Pace)
	}
	exit, ok := exitFor(err, h.answer)
	if !ok {
		return err
	}
	if failed := provider.Details(err); failed.Code != event.CodeBudgetExceeded {
		slog.WarnContext(
			ctx,
			"the provider failed",
			"code",
			failed.Code,
			"status",
			failed.Status,
			"retried",
			failed.Retryable,
			telemetry.Content("message", err.Error()),
			telemetry.Measure(stackspec.ProviderErrors, 1),
		)
	}
	exit, err = h.afterError(provider.Details(err), exit)
	if err != nil {
		return err
	}
	return h.leave(exit)
}

// afterError looks for a better way on than the exit that an error has by itself.
func (h *host) afterError(failed provider.Error, exit session.Exit) (session.Exit, error) {
	isRefusal := failed.Invalid || failed.BadCall != "" || failed.Code == event.CodeContextLength
	hasTriesLeft := h.active.Streak.Unexplained < maxUnexplainedRetries
	switch {
	case h.chunk != nil && isRefusal:
		return h.chunkRefused(session.End{Failure: &failed.Failure}, exit, !failed.Filtered), nil
	case failed.BadCall != "" && hasTriesLeft && h.active.Pin.Mode == session.OwnLoop:
		reason := "Your tool call was not run, because " + strings.TrimSuffix(failed.BadCall, ".") +
			". Correct it, and try again."
		return session.SendBack{AnswerRejected: event.AnswerRejected{Reason: reason}, BadCall: true}, nil
	case h.shouldFallBack(failed):
		next := h.agent.OnModel(h.active.Fallback + 1)
		fellBack := event.ModelFellBack{From: h.model.Model, To: next.Model, Error: failed.Failure}
		return session.FallBack{ModelFellBack: fellBack}, nil
	case h.pausesForQuota(failed):
		return session.Retry{Failure: failed.Failure, After: failed.After, Jitter: engine.Jitter(), ForQuota: true}, nil
	case failed.Unexplained && !hasTriesLeft:
		return session.Fail{Failure: failed.Failure}, nil
	case failed.Invalid:
		return h.withoutSuspects(session.End{Failure: &failed.Failure}, exit)
	default:
		return exit, nil
	}
}

func (h *host) shouldFallBack(failed provider.Error) bool {
	isLasting := slices.Contains([]string{event.CodeQuota, event.CodeAuth, event.CodeModelUnavailable}, failed.Code)
	isRepeated := failed.Retryable && failed.Code != event.CodeBudgetExceeded &&
		h.active.Streak.Failures+1 >= failuresBeforeFallback
	return h.active.Fallback < len(h.agent.Fallback) && (isLasting || isRepeated)
}

func exitFor(err error, answer string) (session.Exit, bool) {
	if lost, ok := errors.AsType[*provider.Lost](err); ok {
		return session.Abandon{Begun: lost.Begun, Output: answer, Failure: event.Failure{
			Code: event.CodeProvider, Message: lost.Reason + "; a new one will be started from the ledger",
		}}, true
	}
	refusal, ok := errors.AsType[*provider.Error](err)
	switch {
	case !ok:
		return nil, false
	case refusal.Retryable:
		return session.Retry{
			Failure: refusal.Failure, After: refusal.After, Jitter: engine.Jitter(),
			Silent: refusal.Silent, Unexplained: refusal.Unexplained,
		}, true
	default:
		return session.Fail{Failure: refusal.Failure}, true
	}
}

// conclude turns the provider's end of a turn into an exit.
func (h *host) conclude(end provider.End) (session.Exit, error) {
	exit := session.End{
		Failure:    end.Failure,
		Output:     h.answer,
		StopReason: end.StopReason,
		Reading:    h.config.PricedTurn(end.Usage, h.active.Rounds, h.origin.Model, *h.model),
		Lost:       end.Lost,
	}
	if h.chunk != nil {
		return h.concludeChunk(exit), nil
	}
	if mayBeForContent(exit) {
		if rerun, err := h.withoutSuspects(exit, nil); rerun != nil || err != nil {
			return rerun, err
		}
	}
	if end.Failure != nil || !h.wantsJSON {
		return exit, nil
	}
	return h.checkOutput(exit)
}

// mayBeForContent reports whether a turn may have ended because of something in the conversation.
func mayBeForContent(end session.End) bool {
	if end.Failure == nil {
		return end.StopReason == provider.Refusal
	}
	return end.Failure.Code == event.CodeProvider && !provider.SoundsTransient(*end.Failure)
}
