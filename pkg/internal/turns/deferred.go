package turns

import (
	"context"
	"errors"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Defer accepts a turn that Turnbook itself owes, under a key that follows from its cause. So it can be repeated. The
// request has been checked and redacted. If its agent has gone since, the turn is still accepted, and then fails.
func (s *Service) Defer(ctx context.Context, ref session.Ref, deferred session.Defer) error {
	deferred.TurnID = session.TurnID(ref, deferred.Key)
	deferred.Request.Kind = event.MessageTurn
	deferred.Request.IfBusy = session.Enqueue
	agent, err := s.Agents.Find(ctx, ref.Tenant, deferred.Request.Agent)
	if _, isGone := errors.AsType[*apierr.Error](err); err != nil && !isGone {
		return err
	}
	if err == nil {
		s.plan(ctx, &deferred.Accept, agent)
	}
	if parent := deferred.Parent; parent != nil {
		deferred.Notify = slices.DeleteFunc(deferred.Notify, func(subscription event.Subscription) bool {
			return slices.Contains(parent.Targets, subscription.Target)
		})
	}
	_, err = s.Engine.Apply(ctx, ref, deferred)
	return err
}
