package turns

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// Pending is a call that waits for someone.
type Pending struct {
	CallID string `json:"call_id"`
	Kind   string `json:"kind" enum:"approval,result,resolution"`
	event.ToolName
	Runner    event.Runner    `json:"runner" enum:"turnbook,client,provider" doc:"A result is for your app to post only if this is client."`
	Arguments json.RawMessage `json:"arguments" doc:"Exactly what the tool gets if it is allowed."`
	event.Question
	event.Conditions
	Votes     []event.Author `json:"votes,omitempty" doc:"Who has allowed it so far."`
	ExpiresAt time.Time      `json:"expires_at"`
	// Reason and UnknownAt are for a resolution.
	Reason    string     `json:"reason,omitempty" doc:"For a resolution: why the outcome is unknown."`
	UnknownAt *time.Time `json:"unknown_at,omitempty" doc:"For a resolution: since when."`
	event.Relayed
	State session.CallState `json:"-"`
}

// ResultRequest is a call's result, from a client, an async tool, or a person who knows how an unknown call ended.
type ResultRequest struct {
	Output  json.RawMessage `json:"output" doc:"A string; a list of parts, as in a turn's input; or any other JSON, which the model gets as text."`
	IsError bool            `json:"is_error,omitempty"`
	Actor   string          `json:"actor,omitempty" maxLength:"256" doc:"Who says so, for the ledger."`
}

// PostedResult is a result as the ledger has it.
type PostedResult struct {
	event.ToolFinished
	Late bool `json:"late" doc:"The call had already ended as unknown. The result is recorded, and the model is not told."`
}

// PostResult redacts and records a result that comes from outside, if the caller may give it.
func (s *Service) PostResult(
	ctx context.Context,
	who auth.Caller,
	ref session.Ref,
	callID string,
	posted ResultRequest,
) (none PostedResult, _ error) {
	ref, err := s.SessionOfCall(ctx, ref, callID)
	if err != nil {
		return none, err
	}
	defer s.reportAnswer(ctx, ref, callID)
	head, err := s.Engine.Answerable(ctx, ref)
	if err != nil {
		return none, err
	}
	value, err := plainjson.Canonical(posted.Output)
	if err != nil {
		return none, err
	}
	outcome := event.OutcomeOK
	if posted.IsError {
		outcome = event.OutcomeError
	}
	call, err := s.findCall(ctx, head, callID)
	if err != nil {
		return none, err
	}
	if who.Kind == auth.SessionToken && call.State == session.AwaitingResolution && !who.Has(auth.ScopeApprove) {
		return none, auth.LacksScope(auth.ScopeApprove, "saying how an unknown call ended")
	}
	if who.Kind == auth.SessionToken && call.State != session.AwaitingResolution && call.Runner != event.ByClient {
		return none, auth.Forbidden(
			"a session token answers only client tools; post this result from your server, with a key",
		)
	}
	unredacted := output.Join(outcome, output.Value(value)...)
	result := s.Redact.Apply(ctx, tool.NewContext(head, callID).Public(call.Name), unredacted, who.Secret)
	finished, late, err := s.Engine.PostResult(ctx, head.Ref, session.PostResult{
		CallID: callID, Result: result, Author: event.Author{Actor: posted.Actor, KeyID: who.ID},
		NoEffect: posted.IsError && who.Kind != auth.SessionToken && who.Has(auth.ScopeApprove),
	})
	return PostedResult{finished, late}, err
}

// findCall returns an open or a closed call. If a person was asked how a closed call ended, it is shown as still
// waiting for that, so that repeating the result needs the same scope.
func (s *Service) findCall(ctx context.Context, head session.Head, callID string) (session.Call, error) {
	if call := head.Call(callID); call != nil {
		return *call, nil
	}
	history, err := s.Engine.CallHistory(ctx, head, callID)
	call := session.Call{ToolName: history.Requested.ToolName, Runner: history.Requested.Runner}
	if history.PersonAsked {
		call.State = session.AwaitingResolution
	}
	return call, err
}

var pendingKinds = map[session.CallState]string{
	session.AwaitingApproval:   "approval",
	session.AwaitingResult:     "result",
	session.AwaitingResolution: "resolution",
}

// Pending describes the open calls that are in any of some states.
func (s *Service) Pending(ctx context.Context, head session.Head, states ...session.CallState) ([]Pending, error) {
	calls := head.Calls(states...)
	requests, err := s.Engine.Ledger.Requests(ctx, head, calls)
	pending := make([]Pending, len(requests))
	for i, request := range requests {
		pending[i] = Pending{
			CallID: request.CallID, Kind: pendingKinds[calls[i].State], ToolName: request.ToolName, Runner: request.Runner,
			Arguments: request.Arguments, Question: request.Question, ExpiresAt: calls[i].ExpiresAt, State: calls[i].State,
		}
		if calls[i].State == session.AwaitingApproval {
			pending[i].Conditions = calls[i].Conditions(s.Config.PresentPolicy(request.ToolName).Approval.Editable)
			pending[i].Votes = calls[i].Approvals()
		}
		if calls[i].State == session.AwaitingResolution && err == nil {
			err = s.explainResolution(ctx, head, calls[i].ResolutionSeq, &pending[i])
		}
	}
	return pending, err
}

// explainResolution does nothing for a call that an earlier version asked about, whose seq is 0.
func (s *Service) explainResolution(ctx context.Context, head session.Head, seq int64, pending *Pending) error {
	if seq == 0 {
		return nil
	}
	for ev, err := range s.Engine.Ledger.Events(ctx, head, seq, seq) {
		var asked event.ResolutionRequested
		if err := cmp.Or(err, json.Unmarshal(ev.Data, &asked)); err != nil {
			return err
		}
		pending.Reason = asked.Reason
		pending.UnknownAt = &ev.Time
	}
	return nil
}
