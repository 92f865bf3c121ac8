package stream

import (
	"context"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/pace"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// maxRefusalsOffClock is how many 429s in a row a batch turn's clock leaves out. A provider that refuses for ever must
// not keep the turn from ending.
const maxRefusalsOffClock = 20

// quotaWait ends a hop whose request may not be sent yet.
type quotaWait struct{ session.Pace }

func (quotaWait) Error() string { return "the provider's quota has no room yet" }

// awaitQuota returns once the hop may send its request, or with a quotaWait if that is more than a moment away.
func (h *host) awaitQuota(ctx context.Context) error {
	// With calls open, the hop only passes on a verdict.
	isPaced := h.head.IsBatch() || h.config.RateLimitOf(h.model.Provider).IsSet()
	if !isPaced || len(h.active.Calls) > 0 {
		return nil
	}
	quota := h.pacer.For(h.model.Provider)
	if quota.Limit.TokensPerMinute > 0 && h.active.Pin.Mode == session.OwnLoop {
		entries, err := h.History()
		if err != nil {
			return err
		}
		h.estimatedTokens = loop.Estimate(h.model, entries)
	}
	if h.head.Stream.Quota == session.Granted {
		return nil
	}
	answer, err := quota.Take(ctx, pace.Request{
		Tokens: h.estimatedTokens, IsBatch: h.head.IsBatch(), HasQueued: h.head.Stream.Quota == session.InLine,
	})
	wait := time.Until(answer.At)
	until := answer.At.Truncate(time.Millisecond)
	switch {
	case err != nil:
		slog.WarnContext(ctx, "a request goes unpaced, since its provider's schedule could not be used", "error", err)
		return nil
	case !answer.IsGranted:
		return quotaWait{session.Pace{Quota: session.InLine, Until: until}}
	case wait > pace.Moment:
		return quotaWait{session.Pace{Quota: session.Granted, Until: until}}
	default:
		return engine.Sleep(ctx, wait)
	}
}

// settleQuota tells the pacer how a hop's request went.
func (h *host) settleQuota(sentAt time.Time, end *provider.End, err error) {
	if failed := provider.Details(err); isRateLimit(failed) {
		if err := h.pacer.For(h.model.Provider).Slow(h.ctx, pace.Refusal{SentAt: sentAt, After: failed.After}); err != nil {
			slog.WarnContext(h.ctx, "a provider's schedule was not slowed", "error", err)
		}
	}
	if h.config.RateLimitOf(h.model.Provider).TokensPerMinute == 0 {
		return
	}
	used := h.used
	if h.active.Pin.Mode == session.Hosted && end != nil && end.Usage.Tokens != nil {
		used = *end.Usage.Tokens
	}
	if used != (usage.Tokens{}) {
		h.pacer.For(h.model.Provider).Correct(used.AllInput() + usage.OrZero(used.Output) - h.estimatedTokens)
	}
}

func isRateLimit(failed provider.Error) bool {
	return failed.Retryable && failed.Code == event.CodeRateLimit
}

// pausesForQuota reports whether the pause after an error is off the turn's clock.
func (h *host) pausesForQuota(failed provider.Error) bool {
	return isRateLimit(failed) && h.head.IsBatch() && h.active.Streak.Failures < maxRefusalsOffClock
}
