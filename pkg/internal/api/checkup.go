package api

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/follow"
)

func (s *Server) routeCheckup(api huma.API) {
	route(api, huma.Operation{
		OperationID: "run-checkup",
		Method:      http.MethodPost,
		Path:        "/v1/checkup",
		Summary:     "Check the workers, their secrets and providers, and the reconciler",
		Description: "It calls no model and no tool, and takes up to 30 seconds.",
	}, s.runCheckup)
	documented := responses[Health](api, map[int]string{200: "Two frames, a second apart."})
	health := documented["200"].Content[jsonType].Schema
	documented["200"].Content = map[string]*huma.MediaType{eventStreamType: framesOf(health)}
	route(api, huma.Operation{
		OperationID: "check-streaming",
		Method:      http.MethodGet,
		Path:        "/v1/checkup/stream",
		Summary:     "Check that nothing on the way buffers a stream",
		Responses:   documented,
	}, checkStreaming)
}

func (s *Server) runCheckup(ctx context.Context, _ *struct{}) (*reply[List[checkup.Check]], error) {
	checks, err := checkup.Run(ctx, s.Runtime)
	if err != nil {
		return nil, err
	}
	sweep, err := s.LastSweep(ctx)
	return ok(List[checkup.Check]{Data: append(checks, sweep.Check(s.Config.Runtime.ReconcileEvery))}, err)
}

func checkStreaming(context.Context, *struct{}) (*huma.StreamResponse, error) {
	return framesResponse(func(ctx context.Context, out *follow.Frames) {
		_ = out.Data("", Health{"ok"})
		if out.Flush() == nil && engine.Sleep(ctx, time.Second) == nil {
			_ = out.Data("", Health{"ok"})
		}
	}), nil
}
