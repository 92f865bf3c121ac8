package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	openai "github.com/turnbook/turnbook/pkg/internal/responses"
)

// This file has the routes that make /v1 a base URL for OpenAI's SDKs.

// maxResponseWait is below the five minutes after which API Gateway, and Node, give up on a silent request.
const maxResponseWait = 270 * time.Second

func (s *Server) routeOpenAI(api huma.API) {
	const all, one = "/v1/responses", "/v1/responses/{response}"
	streamable := func(op huma.Operation) huma.Operation {
		op.Responses = responses[openai.Response](api, map[int]string{200: "The response, or with stream its events."})
		op.Responses["200"].Content[eventStreamType] = anyFrames()
		return op
	}
	create := operation("create-response", http.MethodPost, all, "Run an agent, as OpenAI's Responses API runs a model")
	create.Description = chatScopes
	route(api, streamable(create), s.createResponse)
	route(api, streamable(operation("get-response", http.MethodGet, one, "Read or stream a response")), s.getResponse)
	route(api, operation("cancel-response", http.MethodPost, one+"/cancel", "Cancel a response's turn"), s.cancelResponse)
	route(
		api,
		operation("delete-response", http.MethodDelete, one, "Delete a response's session, if it has no other turn"),
		s.deleteResponse,
	)
	route(api, operation("list-input-items", http.MethodGet, one+"/input_items", "List what a response began with"),
		s.listInputItems)
	route(api, operation("create-conversation", http.MethodPost, "/v1/conversations", "Make up an id for a conversation"),
		createConversation)
	route(api, operation("list-models", http.MethodGet, "/v1/models", "List the agents, as models"), s.listModels)
	route(api, operation("get-model", http.MethodGet, "/v1/models/{name}", "Read an agent, as a model"), s.getModel)
}

// InResponse is the part of a request that names a response.
type InResponse struct {
	InTenant
	ResponseID string `path:"response"`
}

func (s *Server) openAI(in InTenant) openai.Handler {
	return openai.Handler{Service: s.frontend(), Tenant: in.Tenant}
}

func (in InResponse) id() (openai.ID, error) {
	id, err := openai.ParseID(in.ResponseID)
	return id, cmp.Or(in.check(), err)
}

func checkMayRead(ctx context.Context) error {
	return tokensWith(auth.ScopeRead).admit(auth.CallerOf(ctx), "")
}

func (s *Server) createResponse(ctx context.Context, in *struct {
	InTenant
	InUser
	openai.Attempt
	Body openai.Request
},
) (*huma.StreamResponse, error) {
	if err := cmp.Or(in.check(), checkMayRead(ctx)); err != nil {
		return nil, err
	}
	request := in.Body
	request.User = cmp.Or(request.User, in.User)
	// huma keeps this until the wait is over, and the input may be megabytes.
	in.Body = openai.Request{}
	handler := s.openAI(in.InTenant)
	created, err := handler.Create(ctx, request, in.Attempt)
	switch {
	case err != nil:
		return nil, err
	case request.Stream:
		return streamResponse(handler.Follow(ctx, created.ID, -1))
	case request.Background:
		response, err := handler.Get(ctx, created.ID, 0)
		return jsonResponse(http.StatusOK, response), err
	}
	response, err := handler.Get(ctx, created.ID, maxResponseWait)
	if failure, hasFailed := response.Error.(map[string]string); hasFailed {
		// No SDK retries this status. The turn has had its retries.
		err = newProblem(http.StatusFailedDependency, failure["code"], failure["message"]+" ("+response.ID+")")
	}
	if err == nil && !response.HasEnded() && created.IsRepeatable {
		detail := fmt.Sprintf("%s is still in progress; repeat this request, or retrieve that", response.ID)
		err = newProblem(http.StatusServiceUnavailable, "unfinished", detail)
	}
	return jsonResponse(http.StatusOK, response), err
}

func (s *Server) getResponse(ctx context.Context, in *struct {
	InResponse
	Stream        bool        `query:"stream"`
	StartingAfter optionalSeq `query:"starting_after" doc:"For a stream: only events with a higher sequence_number."`
},
) (*huma.StreamResponse, error) {
	id, err := in.id()
	if err != nil {
		return nil, err
	}
	if !in.Stream {
		response, err := s.openAI(in.InTenant).Get(ctx, id, 0)
		return jsonResponse(http.StatusOK, response), err
	}
	after := -1
	if in.StartingAfter.Given {
		after = int(in.StartingAfter.Seq)
	}
	return streamResponse(s.openAI(in.InTenant).Follow(ctx, id, after))
}

func (s *Server) cancelResponse(ctx context.Context, in *InResponse) (*reply[openai.Response], error) {
	id, err := in.id()
	if err := cmp.Or(checkMayRead(ctx), err); err != nil {
		return nil, err
	}
	return ok(s.openAI(in.InTenant).Cancel(ctx, id))
}

// OpenAIDeleted says that a response is gone.
type OpenAIDeleted struct {
	ID      string `json:"id"`
	Object  string `json:"object" enum:"response"`
	Deleted bool   `json:"deleted"`
}

func (s *Server) deleteResponse(ctx context.Context, in *InResponse) (*reply[OpenAIDeleted], error) {
	id, err := in.id()
	if err != nil {
		return nil, err
	}
	return ok(OpenAIDeleted{in.ResponseID, "response", true}, s.openAI(in.InTenant).Delete(ctx, id))
}

// OpenAIItems is a page of input items.
type OpenAIItems struct {
	Object  string           `json:"object" enum:"list"`
	Data    []map[string]any `json:"data" nullable:"false"`
	FirstID any              `json:"first_id"`
	LastID  any              `json:"last_id"`
	HasMore bool             `json:"has_more"`
}

func (s *Server) listInputItems(ctx context.Context, in *struct {
	InResponse
	After string `query:"after" doc:"The id of the last item of the page before."`
	Limit int    `query:"limit" minimum:"1" maximum:"100" default:"20"`
	Order string `query:"order" enum:"asc,desc" default:"desc"`
},
) (*reply[OpenAIItems], error) {
	id, err := in.id()
	if err != nil {
		return nil, err
	}
	items, err := s.openAI(in.InTenant).InputItems(ctx, id)
	if err != nil {
		return nil, err
	}
	if in.Order == "desc" {
		slices.Reverse(items)
	}
	after := slices.IndexFunc(items, func(item map[string]any) bool { return item["id"] == in.After })
	if after < 0 && in.After != "" {
		return nil, apierr.Invalid("after", "the response has no such item; use the last_id of a page")
	}
	items = items[after+1:]
	page := OpenAIItems{Object: "list", Data: items[:min(len(items), in.Limit)], HasMore: len(items) > in.Limit}
	if len(page.Data) > 0 {
		page.FirstID = page.Data[0]["id"]
		page.LastID = page.Data[len(page.Data)-1]["id"]
	}
	return ok(page, nil)
}

// OpenAIConversation is an id for a session. The session opens with its first response, which names the agent.
type OpenAIConversation struct {
	ID        string            `json:"id"`
	Object    string            `json:"object" enum:"conversation"`
	CreatedAt int64             `json:"created_at"`
	Metadata  map[string]string `json:"metadata"`
}

// OpenAIConversationRequest has OpenAI's fields, which must be empty.
type OpenAIConversationRequest struct {
	Items    []any          `json:"items,omitempty"`
	Metadata map[string]any `json:"metadata,omitempty"`
}

func createConversation(
	_ context.Context, in *struct{ Body *OpenAIConversationRequest },
) (*reply[OpenAIConversation], error) {
	const remedy = "Turnbook cannot honour this; open a session with POST /v1/sessions, and use its id as the conversation"
	if in.Body != nil && len(in.Body.Items) > 0 {
		return nil, apierr.Invalid("items", remedy)
	}
	if in.Body != nil && len(in.Body.Metadata) > 0 {
		return nil, apierr.Invalid("metadata", remedy)
	}
	id := "conv_" + strings.ToLower(rand.Text())
	return ok(OpenAIConversation{id, "conversation", time.Now().Unix(), map[string]string{}}, nil)
}

// OpenAIModel is an agent.
type OpenAIModel struct {
	ID      string `json:"id"`
	Object  string `json:"object" enum:"model"`
	Created int64  `json:"created" doc:"Always 0."`
	OwnedBy string `json:"owned_by"`
}

// OpenAIModels is all of a tenant's agents.
type OpenAIModels struct {
	Object string        `json:"object" enum:"list"`
	Data   []OpenAIModel `json:"data" nullable:"false"`
}

func modelOf(agent Agent) OpenAIModel {
	return OpenAIModel{ID: agent.Name, Object: "model", OwnedBy: "turnbook"}
}

func (s *Server) listModels(ctx context.Context, in *InTenant) (*reply[OpenAIModels], error) {
	models := OpenAIModels{Object: "list", Data: []OpenAIModel{}}
	for cursor := new(""); cursor != nil; {
		page, err := s.listAgents(ctx, &agentsRequest{*in, InList{Cursor: *cursor, Limit: 100}})
		if err != nil {
			return nil, err
		}
		for _, agent := range page.Body.Data {
			models.Data = append(models.Data, modelOf(agent))
		}
		cursor = page.Body.NextCursor
	}
	return ok(models, nil)
}

func (s *Server) getModel(ctx context.Context, in *InAgent) (*reply[OpenAIModel], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	agent, err := s.readAgent(ctx, *in)
	return ok(modelOf(agent), err)
}
