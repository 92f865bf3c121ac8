package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/agui"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

func (s *Server) routeAGUI(api huma.API) {
	documented := withMediaType(responses[Turn](api, map[int]string{200: "AG-UI events."}), eventStreamType)
	delete(documented["200"].Content, jsonType)
	route(api, huma.Operation{
		OperationID: "run-ag-ui",
		Method:      http.MethodPost,
		Path:        "/v1/agents/{name}/ag-ui",
		Summary:     "Run an agent for an AG-UI front end",
		Responses:   documented,
		Description: "It needs the scope read too; results for a front-end tool's result, " +
			"and approve for an interrupt's answer.",
	}, s.runAGUI)
}

func (s *Server) runAGUI(ctx context.Context, in *struct {
	InAgent
	Body agui.Input
},
) (*huma.StreamResponse, error) {
	ref := session.Ref{Tenant: in.Tenant, ID: agui.SessionID(in.Body.ThreadID)}
	if err := cmp.Or(in.check(), tokensWith(auth.ScopeRead).admit(auth.CallerOf(ctx), ref.ID)); err != nil {
		return nil, err
	}
	if _, err := s.readAgent(ctx, in.InAgent); err != nil {
		return nil, err
	}
	handler := agui.Handler{Turns: s.Turns, Follower: s.follower(), MaxRun: cmp.Or(s.MaxRun, stackspec.MaxTurnStream)}
	stream, err := handler.Start(ctx, ref, in.Name, in.Body)
	return &huma.StreamResponse{Body: func(response huma.Context) {
		_, writer := humago.Unwrap(response)
		stream(response.Context(), writer)
	}}, err
}
