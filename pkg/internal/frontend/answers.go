package frontend

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Asks lists the states of the calls that a protocol can ask its user about.
type Asks []session.CallState

// MayAnswer reports whether a call waits for an answer that the caller can give.
func (a Asks) MayAnswer(ctx context.Context, call turns.Pending) bool {
	who := auth.CallerOf(ctx)
	hasVoted := slices.ContainsFunc(call.Votes, func(vote event.Author) bool { return vote.KeyID == who.ID })
	return slices.Contains(a, call.State) && who.Has(auth.ScopeApprove) && !hasVoted
}

func (a Asks) isForOthers(ctx context.Context, call turns.Pending) bool {
	return waitsForPerson(call) && !a.MayAnswer(ctx, call)
}

func waitsForPerson(call turns.Pending) bool {
	return slices.Contains(session.PersonStates, call.State)
}

// WaitsForClient reports whether the front end is to run a call.
func WaitsForClient(call turns.Pending) bool {
	return call.State == session.AwaitingResult && call.Runner == event.ByClient
}

// QuestionID differs for each of a call's questions. So an allow counts only for the arguments that were shown, and a
// late answer to one question is not mistaken for the answer to the next.
func QuestionID(call turns.Pending) string {
	if call.State == session.AwaitingResolution {
		return call.CallID + ":outcome"
	}
	return approvalID(call.CallID, call.Revision)
}

func approvalID(callID string, revision int) string {
	if revision > 1 {
		return fmt.Sprint(callID, ":", revision)
	}
	return callID
}

// CallOfQuestion is the id of the call that a question is about.
func CallOfQuestion(questionID string) string {
	id, _, _ := strings.Cut(questionID, ":")
	return id
}

// AsksOutcome reports whether a question is how an unknown call ended.
func AsksOutcome(questionID string) bool { return strings.HasSuffix(questionID, ":outcome") }

// Answers are what a front end says about a turn's calls.
type Answers struct {
	Results   []Result
	Decisions []Decision
}

// Result is how a client tool ended.
type Result struct {
	CallID string
	turns.ResultRequest
}

// Decision is a person's answer to a question.
type Decision struct {
	QuestionID string
	Approval   session.ResolveApproval
	// Outcome says how an unknown call ended. Without one, such a question's turn is cancelled.
	Outcome *turns.ResultRequest
	// Err is what is wrong with the answer. That matters only while its question is open.
	Err error
}

// Approve is a plain yes or no. Only an explicit yes allows a call.
func Approve(questionID string, isApproved bool, reason string) Decision {
	approval := session.ResolveApproval{
		CallID: CallOfQuestion(questionID), Decision: event.Deny, Reason: apierr.Shorten(reason),
	}
	if isApproved {
		approval.Decision = event.Allow
	}
	return Decision{QuestionID: questionID, Approval: approval}
}

// Apply records the answers to calls that still wait, once all have passed their checks. Other answers are ignored:
// they are old, or someone else answered first, and the turn will show that.
func (s Service) Apply(ctx context.Context, head session.Head, answers Answers) error {
	pending, err := s.Turns.AllPending(ctx, head)
	if err != nil {
		return err
	}
	byID := map[string]turns.Pending{}
	for _, call := range pending {
		byID[call.CallID] = call
	}
	answers.Results = slices.DeleteFunc(slices.Clone(answers.Results), func(result Result) bool {
		return !WaitsForClient(byID[result.CallID])
	})
	answers.Decisions = slices.DeleteFunc(slices.Clone(answers.Decisions), func(decision Decision) bool {
		call := byID[CallOfQuestion(decision.QuestionID)]
		return !waitsForPerson(call) || decision.QuestionID != QuestionID(call)
	})
	if err := answers.Check(auth.CallerOf(ctx)); err != nil {
		return err
	}
	for _, result := range answers.Results {
		_, err := s.Turns.PostResult(ctx, auth.CallerOf(ctx), head.Ref, result.CallID, result.ResultRequest)
		if err != nil && !isTooLate(err) {
			return err
		}
	}
	for _, decision := range answers.Decisions {
		err := s.decide(ctx, head, byID[CallOfQuestion(decision.QuestionID)], decision)
		if err != nil && !isTooLate(err) {
			return err
		}
	}
	return nil
}

// Check refuses answers that are malformed, or that the caller may not give.
func (a Answers) Check(who auth.Caller) error {
	hasOutcome := slices.ContainsFunc(a.Decisions, func(decision Decision) bool { return decision.Outcome != nil })
	if len(a.Decisions) > 0 && !who.Has(auth.ScopeApprove) {
		return auth.LacksScope(auth.ScopeApprove, "answering an approval")
	}
	if (len(a.Results) > 0 || hasOutcome) && !who.Has(auth.ScopeResults) {
		return auth.LacksScope(auth.ScopeResults, "a tool's result")
	}
	for _, decision := range a.Decisions {
		if decision.Err != nil {
			return decision.Err
		}
	}
	return nil
}

func (s Service) decide(ctx context.Context, head session.Head, call turns.Pending, decision Decision) (err error) {
	who := auth.CallerOf(ctx)
	switch {
	case call.State == session.AwaitingApproval:
		answer := turns.Answer{ResolveApproval: decision.Approval, Revision: call.Revision}
		if call.Revision > 1 {
			answer.Arguments = call.Arguments
		}
		_, err = s.Turns.Answer(ctx, who, head.Ref, answer)
	case decision.Outcome == nil:
		_, err = s.Turns.Engine.Apply(ctx, head.Ref, session.Cancel{TurnID: head.Active.ID})
	default:
		_, err = s.Turns.PostResult(ctx, who, head.Ref, call.CallID, *decision.Outcome)
	}
	return err
}

func isTooLate(err error) bool {
	refusal, isRefusal := errors.AsType[*apierr.Error](err)
	return isRefusal && refusal.Kind == apierr.Conflict
}
