package turns

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file passes things down from a session to its children.

// childKey is the idempotency key of a child session's one turn.
const childKey = "call"

const childrenAtOnce = 8

// SteerChildren starts each of a turn's children that has not started, and cancels each that is no longer waited for.
func (s *Service) SteerChildren(ctx context.Context, parent session.Head, turn *session.Turn) error {
	// The head can be visible before the record of its commit.
	for _, call := range parent.Calls(session.AwaitingChild) {
		if parent.IsActive(turn.ID) && turn.ChildSession(call.ID) == nil {
			return session.ErrStale
		}
	}
	var steering errgroup.Group
	steering.SetLimit(childrenAtOnce)
	for _, child := range turn.Children {
		isWanted := parent.Call(child.CallID) != nil
		hasStarted := child.Handoff > 0
		if !child.Status.Terminal() && (!isWanted || !hasStarted) {
			steering.Go(func() error { return s.steerChild(ctx, parent, turn, child, isWanted) })
		}
	}
	return steering.Wait()
}

func (s *Service) steerChild(
	ctx context.Context, parent session.Head, turn *session.Turn, child session.ChildSession, isWanted bool,
) error {
	deferred, err := s.childTurn(ctx, parent, turn, child)
	if err != nil {
		return err
	}
	deferred.Cancel = !isWanted
	err = s.Defer(ctx, session.Ref{Tenant: parent.Ref.Tenant, ID: child.SessionID}, deferred)
	refusal, isRefused := errors.AsType[*apierr.Error](err)
	switch {
	case !isRefused:
		return err
	case refusal.Code == session.CodeSessionDeleted:
		// It was started before it was deleted, so it reports its own end.
		return nil
	}
	_, err = s.Engine.Apply(ctx, parent.Ref, session.ChildReport{
		Caller:     deferred.Parent.Caller(),
		TurnReport: session.TurnReport{Handoff: 1, Status: session.Failed, Usage: usage.Final},
		Result:     event.NotRun(refusal.Message),
	})
	return err
}

// childTurn is the same each time. Of the parent's policies it takes only the one that is stricter than none.
func (s *Service) childTurn(
	ctx context.Context, parent session.Head, turn *session.Turn, child session.ChildSession,
) (deferred session.Defer, _ error) {
	input, err := s.childInput(ctx, parent, child.CallID)
	if err != nil {
		return deferred, err
	}
	details, err := s.Engine.Ledger.Details(ctx, parent)
	deferred.Key = childKey
	deferred.Request = session.TurnRequest{Agent: child.Agent, User: parent.User, Batch: turn.Batch, Input: input}
	deferred.Details.Metadata = details.Metadata
	if parent.Policy == event.RejectAll {
		deferred.Details.PermissionPolicy = event.RejectAll
	}
	above := cmp.Or(parent.Parent, &session.Parent{})
	caller := session.Caller{
		SessionID: parent.Ref.ID, Incarnation: parent.Incarnation, TurnID: turn.ID, CallID: child.CallID,
	}
	deferred.Parent = &session.Parent{
		Callers: slices.Concat(above.Callers, []session.Caller{caller}),
		Budget:  child.Budget,
		Targets: slices.Clone(above.Targets),
	}
	for _, subscription := range turn.Notify {
		deferred.Parent.Targets = append(deferred.Parent.Targets, subscription.Target)
	}
	return deferred, err
}

func (s *Service) childInput(ctx context.Context, parent session.Head, callID string) ([]event.Part, error) {
	past, err := s.Engine.CallHistory(ctx, parent, callID)
	if err != nil {
		return nil, err
	}
	var arguments struct{ Input string }
	err = json.Unmarshal(past.LatestRequest().Arguments, &arguments)
	return []event.Part{{Type: event.TextPart, Text: arguments.Input}}, err
}

// DeleteChildren deletes a deleted session's children. It reports whether all of them have reported their usage.
func (s *Service) DeleteChildren(ctx context.Context, parent session.Head) (haveSettled bool, _ error) {
	haveSettled = true
	for turn, err := range s.Engine.Ledger.AllTurns(ctx, parent) {
		if err != nil {
			return false, err
		}
		for _, child := range turn.Children {
			haveSettled = haveSettled && child.Usage != usage.Pending
			snapshot, err := s.Engine.Ledger.Load(ctx, session.Ref{Tenant: parent.Ref.Tenant, ID: child.SessionID})
			if err == nil && snapshot.Exists() && descends(snapshot.Head, parent.Ref.ID) {
				_, err = s.Engine.Apply(ctx, snapshot.Ref, session.Delete{})
			}
			if err != nil {
				return false, err
			}
		}
	}
	return haveSettled, nil
}

func descends(head session.Head, ancestorID string) bool {
	isAncestor := func(caller session.Caller) bool { return caller.SessionID == ancestorID }
	return head.Parent != nil && slices.ContainsFunc(head.Parent.Callers, isAncestor)
}

// CancelIfAbandoned cancels a child's turn if a session above it no longer waits for it. A cancel takes a moment to
// pass down, and no call may be allowed or started meanwhile.
func (s *Service) CancelIfAbandoned(ctx context.Context, head session.Head) (isAbandoned bool, _ error) {
	if head.Parent == nil || head.Active == nil {
		return false, nil
	}
	for i, caller := range head.Parent.Callers {
		above, err := s.load(ctx, head, caller.SessionID)
		if err != nil {
			return false, err
		}
		if above.Call(caller.CallID) == nil {
			return true, s.cancelDownTo(ctx, head, head.Parent.Callers[i+1:])
		}
	}
	return false, nil
}

// cancelDownTo cancels the turns above a child first, or they would take its end for an answer and go on.
func (s *Service) cancelDownTo(ctx context.Context, child session.Head, callers []session.Caller) error {
	for _, caller := range callers {
		ref := session.Ref{Tenant: child.Ref.Tenant, ID: caller.SessionID}
		_, err := s.Engine.Apply(ctx, ref, session.Cancel{TurnID: caller.TurnID})
		if _, isGone := errors.AsType[*apierr.Error](err); err != nil && !isGone {
			return err
		}
	}
	_, err := s.Engine.Apply(ctx, child.Ref, session.Cancel{TurnID: child.Active.ID})
	return err
}

// load reads another session of the same tenant.
func (s *Service) load(ctx context.Context, beside session.Head, id string) (ledger.Snapshot, error) {
	return s.Engine.Ledger.Load(ctx, session.Ref{Tenant: beside.Ref.Tenant, ID: id})
}

// SessionOfCall finds the session that a call is in, which is either the one given or one below it.
func (s *Service) SessionOfCall(ctx context.Context, ref session.Ref, callID string) (session.Ref, error) {
	below := session.Ref{Tenant: ref.Tenant, ID: session.ChildSessionOf(callID)}
	if below.ID == "" {
		return ref, nil
	}
	snapshot, err := s.Engine.Ledger.Load(ctx, below)
	if err != nil || below != ref && !descends(snapshot.Head, ref.ID) {
		return ref, err
	}
	_, err = s.CancelIfAbandoned(ctx, snapshot.Head)
	return below, err
}
