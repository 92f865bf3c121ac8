package turns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/redact"
)

// This file passes things up from a child session to its parent.

// maxStaleReports bounds the tries of a report that others keep getting ahead of.
const maxStaleReports = 5

// ReportToParent tells a child's parent how the child's turn stands.
func (s *Service) ReportToParent(
	ctx context.Context, child session.Head, turn *session.Turn, report session.TurnReport,
) (err error) {
	for range maxStaleReports {
		err = s.tryReport(ctx, child, turn, report)
		if !errors.Is(err, session.ErrStale) {
			break
		}
	}
	return err
}

func (s *Service) tryReport(
	ctx context.Context, child session.Head, turn *session.Turn, report session.TurnReport,
) error {
	input := session.ChildReport{Caller: child.Parent.Caller(), TurnReport: report, ThroughSeq: child.Seq}
	writer := s.Engine.Writer(session.Ref{Tenant: child.Ref.Tenant, ID: input.Caller.SessionID})
	parent, err := writer.Load(ctx)
	if err != nil {
		return err
	}
	caller, err := writer.Turn(ctx, input.Caller.TurnID)
	if err != nil || caller == nil || caller.ChildSession(input.Caller.CallID) == nil {
		// The parent has been purged.
		return err
	}
	input.AfterSeq = caller.ChildSession(input.Caller.CallID).RelayedSeq
	if call := parent.Call(input.Caller.CallID); call != nil {
		input.Result = redact.Filter{}.Apply(ctx, tool.NewContext(parent, call.ID).Public(call.Name), resultOf(turn))
		input.Events, err = s.eventsToRelay(ctx, child, input.AfterSeq)
	}
	// The parent must never know more than a crash would leave of the child.
	if err := cmp.Or(err, s.Engine.Ledger.Sync(ctx)); err != nil {
		return err
	}
	_, err = writer.Apply(ctx, input)
	return err
}

func resultOf(turn *session.Turn) event.Result {
	const warning = " It may have done part of the work; check before repeating the call."
	switch {
	case turn.Status == session.Completed && turn.StopReason != session.EndOfTurn:
		return event.Result{
			Outcome: event.OutcomeError,
			Output:  fmt.Sprintf("The agent stopped early (%s).%s It had said: %s", turn.StopReason, warning, turn.Output),
		}
	case turn.Status == session.Completed:
		return event.Result{Outcome: event.OutcomeOK, Output: turn.Output}
	case turn.Error != nil:
		return event.Result{Outcome: event.OutcomeError, Output: "The agent failed: " + turn.Error.Message + "." + warning}
	default:
		return event.Result{Outcome: event.OutcomeError, Output: "The agent's turn was cancelled." + warning}
	}
}

func (s *Service) eventsToRelay(ctx context.Context, child session.Head, after int64) (all []event.Payload, _ error) {
	for ev, err := range s.Engine.Ledger.Reader(child).Events(ctx, after+1, child.Seq) {
		if err != nil {
			return nil, err
		}
		relayed := event.Relay(ev.Payload, child.Ref.ID)
		if wanted, isResult := relayed.(event.ResultRequested); isResult && wanted.Arguments == nil {
			past, err := s.Engine.Ledger.CallHistory(ctx, child, wanted.CallID)
			if err != nil {
				return nil, err
			}
			wanted.Arguments = past.LatestRequest().Arguments
			relayed = wanted
		}
		if relayed != nil {
			all = append(all, relayed)
		}
	}
	return all, nil
}

// reportAnswer does at once what the handoffs will do after an answer to a child's call. Otherwise whoever answered
// could next read a parent that still waits.
func (s *Service) reportAnswer(ctx context.Context, ref session.Ref, callID string) {
	if session.ChildSessionOf(callID) != ref.ID {
		return
	}
	if err := s.reportUpward(ctx, ref); err != nil {
		slog.WarnContext(ctx, "a parent was not told of an answer yet; a job will do that", "error", err)
	}
}

func (s *Service) reportUpward(ctx context.Context, ref session.Ref) error {
	snapshot, err := s.Engine.Ledger.Load(ctx, ref)
	if err != nil || snapshot.Parent == nil {
		return err
	}
	turn, err := snapshot.Turn(ctx, session.TurnID(ref, childKey))
	if turn == nil {
		return err
	}
	if report, ok := snapshot.ReportOn(turn); ok {
		err = s.ReportToParent(ctx, snapshot.Head, turn, report)
	}
	if err != nil {
		return err
	}
	return s.reportUpward(ctx, session.Ref{Tenant: ref.Tenant, ID: snapshot.ParentID()})
}

// AllPending is the calls that wait for anyone outside: the session's own, and then those of the sessions below it.
func (s *Service) AllPending(ctx context.Context, head session.Head) ([]Pending, error) {
	all, err := s.Pending(ctx, head, session.PendingStates...)
	if err != nil {
		return nil, err
	}
	for _, call := range head.Calls(session.AwaitingChild) {
		child, err := s.load(ctx, head, head.ChildSessionID(call.ID))
		if err != nil {
			return nil, err
		}
		below, err := s.AllPending(ctx, child.Head)
		if err != nil {
			return nil, err
		}
		for _, pending := range below {
			pending.SessionID = cmp.Or(pending.SessionID, child.Ref.ID)
			all = append(all, pending)
		}
	}
	return all, nil
}
