package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const resultPath = "/v1/sessions/{id}/calls/{call}/result"

func (s *Server) routeResults(api huma.API) {
	route(api, huma.Operation{
		OperationID: "post-result",
		Method:      http.MethodPost,
		Path:        resultPath,
		Summary:     "Post a call's result",
		Description: "An async tool may use its callback token as the key. Repeating a result is harmless. " +
			"Any other one gets a 409 whose code says why.",
	}, s.postResult)
}

func (s *Server) postResult(ctx context.Context, in *struct {
	InCall
	Body turns.ResultRequest
},
) (*reply[turns.PostedResult], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	return ok(s.Turns.PostResult(ctx, auth.CallerOf(ctx), ref, in.CallID, in.Body))
}
