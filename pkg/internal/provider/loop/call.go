package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	defaultIdleTimeout = 5 * time.Minute
	// tailTimeout is how long to wait for the usage that follows a whole answer.
	tailTimeout = 10 * time.Second
	// maxDoublings only keeps the idle timeout from overflowing. The turn's own timeout ends the retries long before.
	maxDoublings = 16
)

var errSilent = errors.New("the provider is silent")

// call makes one model call. It commits the intent first, because a call whose reply is lost is still paid for.
func (s *step) call(ctx context.Context, request Request) (*Reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.commitIntent(&request); err != nil {
		return nil, err
	}
	reply, err := s.callUntilSilent(ctx, request)
	// A server that throws a call away has still run its model.
	if failed := provider.Details(err); (failed.NotSent || failed.Answered()) && failed.BadCall == "" {
		withdrawErr := s.host.WithdrawIntent()
		return reply, cmp.Or(withdrawErr, err)
	}
	s.host.SetOrigin(session.Origin{Model: cmp.Or(reply.Model, request.Agent.Model)})
	reading := usage.OfCall(reply.Tokens)
	// Some servers report zeros for what they do not count.
	isUncounted := reply.Tokens != nil && reply.Tokens.AllInput() == 0 && len(reply.Messages) > 0 && !reply.IsFree
	wasCutOff := errors.Is(err, provider.ErrAnswerTooLarge)
	reading.Incomplete = reply.Inexact || isUncounted || wasCutOff
	s.host.AddUsage(reading)
	return reply, err
}

// commitIntent also lowers the request's output limit to what a strict budget has left.
func (s *step) commitIntent(request *Request) (err error) {
	if !s.host.IsStrict() {
		return s.host.CommitIntent()
	}
	worst := worstCase(*request)
	request.Agent = new(*request.Agent)
	request.Agent.MaxOutputTokens, err = s.host.ReserveIntent(worst)
	return err
}

// callUntilSilent gives a call up once nothing has arrived for the provider's idle timeout. The timeout doubles each
// time that happens, since the model may only have been thinking.
func (s *step) callUntilSilent(ctx context.Context, request Request) (*Reply, error) {
	idle := cmp.Or(request.Agent.Provider.IdleTimeout, defaultIdleTimeout) << min(s.turn.Silences, maxDoublings)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(idle, func() { cancel(errSilent) })
	defer watchdog.Stop()
	var isWhole atomic.Bool
	request.Admit = func(size *provider.AnswerSize) error {
		// A wait for memory is not the provider's silence.
		if !isWhole.Load() && watchdog.Stop() {
			defer watchdog.Reset(idle)
		}
		return size.Admit(ctx)
	}
	request.Whole = func() {
		if !isWhole.Swap(true) {
			watchdog.Reset(min(idle, tailTimeout))
		}
	}
	reply, err := s.model.Call(provider.Listen(provider.WithOwnLimit(ctx), func() {
		if !isWhole.Load() {
			watchdog.Reset(idle)
		}
	}), request)
	if err == nil || !errors.Is(context.Cause(ctx), errSilent) {
		return reply, err
	}
	silent := provider.Retryable(fmt.Sprintf(
		"the provider sent nothing for %s; if its model needs longer, raise the provider's idle_timeout", idle,
	))
	silent.Silent = true
	return reply, silent
}
