package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// ResultRequest is a client's result for a call.
type ResultRequest struct {
	Output  json.RawMessage `json:"output" doc:"A string; a list of content blocks, each with a type; or any other JSON, which the model gets as text."`
	IsError bool            `json:"is_error,omitempty"`
}

func (s *Server) routeResults(api huma.API) {
	route(api, huma.Operation{
		OperationID: "post-result", Method: http.MethodPost, Path: "/v1/sessions/{id}/calls/{call}/result", Summary: "Post a call's result",
		Description: "Repeating a result is harmless. Any other late one gets a 409 whose code says why.",
	}, func(ctx context.Context, in *struct {
		InCall
		Body ResultRequest
	},
	) (*answer[session.ToolFinished], error) {
		ref, refErr := in.ref()
		result, err := in.Body.read()
		if err := cmp.Or(refErr, err); err != nil {
			return nil, err
		}
		return ok(s.Engine.PostResult(ctx, ref, session.PostResult{CallID: in.CallID, Result: result}))
	})
}

func (r ResultRequest) read() (session.Result, error) {
	result := session.Result{Outcome: session.OutcomeOK}
	if r.IsError {
		result.Outcome = session.OutcomeError
	}
	output, err := plainjson.Canonical(r.Output)
	if err != nil || json.Unmarshal(output, &result.Output) == nil {
		return result, err
	}
	type block struct{ Type, Text string }
	var blocks []block
	isList := json.Unmarshal(output, &blocks) == nil && len(blocks) > 0
	if !isList || slices.ContainsFunc(blocks, func(b block) bool { return b.Type == "" }) {
		result.Output = string(output)
		return result, nil
	}
	if err := json.Unmarshal(output, &result.Blocks); err != nil {
		return result, err
	}
	texts := make([]string, len(blocks))
	for i, block := range blocks {
		switch block.Type {
		case session.TextPart:
			texts[i] = block.Text
		case session.ImagePart, session.DocumentPart:
			texts[i] = "[" + block.Type + "]"
		default:
			texts[i] = string(result.Blocks[i])
		}
	}
	result.Output = strings.Join(texts, "\n")
	return result, nil
}
