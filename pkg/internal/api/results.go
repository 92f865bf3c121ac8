package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

const resultPath = "/v1/sessions/{id}/calls/{call}/result"

// ResultRequest is a call's result, from a client, an async tool, or a person who knows how an unknown call ended.
type ResultRequest struct {
	Output  json.RawMessage `json:"output" doc:"A string; a list of parts, as in a turn's input; or any other JSON, which the model gets as text."`
	IsError bool            `json:"is_error,omitempty"`
	Actor   string          `json:"actor,omitempty" maxLength:"256" doc:"Who says so, for the ledger."`
}

// PostedResult is a result as the ledger has it.
type PostedResult struct {
	session.ToolFinished
	Late bool `json:"late" doc:"The call had already ended as unknown. The result is recorded, and the model is not told."`
}

func (s *Server) routeResults(api huma.API) {
	route(api, huma.Operation{
		OperationID: "post-result", Method: http.MethodPost, Path: resultPath, Summary: "Post a call's result",
		Description: "An async tool may use its callback token as the key. Repeating a result is harmless. Any other one gets a 409 whose code says why.",
	}, s.postResult)
}

func (s *Server) postResult(ctx context.Context, in *struct {
	InCall
	Body ResultRequest
},
) (*answer[PostedResult], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	return ok(s.takeResult(ctx, ref, in.CallID, in.Body))
}

func (s *Server) takeResult(ctx context.Context, ref session.Ref, callID string, posted ResultRequest) (none PostedResult, _ error) {
	head, err := s.Engine.Answerable(ctx, ref)
	if err != nil {
		return none, err
	}
	value, err := plainjson.Canonical(posted.Output)
	if err != nil {
		return none, err
	}
	outcome := session.OutcomeOK
	if posted.IsError {
		outcome = session.OutcomeError
	}
	who := callerOf(ctx)
	call, err := s.calledTool(ctx, head, callID)
	if err != nil {
		return none, err
	}
	if who.kind == sessionToken && call.State == session.Unresolved && !who.has(scopeApprove) {
		return none, lacking(scopeApprove, "saying how an unknown call ended")
	}
	if who.kind == sessionToken && call.State != session.Unresolved && call.Runner != session.ByClient {
		return none, forbidden("a session token answers only client tools; post this result from your server, with a key")
	}
	result := s.Redact.Apply(ctx, tool.NewContext(head, callID).Public(call.Name), output.Join(outcome, output.Value(value)...), who.secret)
	finished, late, err := s.Engine.PostResult(ctx, head.Ref, session.PostResult{
		CallID: callID, Result: result, Author: session.Author{Actor: posted.Actor, KeyID: who.ID},
	})
	return PostedResult{finished, late}, err
}

// calledTool shows a closed call that a person was asked about as still unresolved, so that a repeat meets the same rule.
func (s *Server) calledTool(ctx context.Context, head session.Head, callID string) (session.Call, error) {
	if call := head.Call(callID); call != nil {
		return *call, nil
	}
	story, err := s.Engine.Story(ctx, head, callID)
	call := session.Call{ToolName: story.Requested.ToolName, Runner: story.Requested.Runner}
	if story.Doubted {
		call.State = session.Unresolved
	}
	return call, err
}
