package api

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/agui"
	"github.com/turnbook/turnbook/pkg/internal/aisdk"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file has the routes of chat front ends.

const chatScopes = "It needs the scope read too; results for a front-end tool's result, and approve for an approval."

func (s *Server) routeChats(api huma.API) {
	streaming := func(id, method, path, summary, stream string) huma.Operation {
		op := operation(id, method, "/v1/agents/{name}/"+path, summary)
		op.Responses = withMediaType(responses[Turn](api, map[int]string{200: stream}), eventStreamType)
		delete(op.Responses["200"].Content, jsonType)
		return op
	}
	run := streaming("run-ag-ui", http.MethodPost, "ag-ui", "Run an agent for an AG-UI front end", "AG-UI events.")
	run.Description = chatScopes
	route(api, run, s.runAGUI)

	const chunks = "A UI message stream."
	send := streaming("send-chat", http.MethodPost, "ai-sdk", "Run an agent for the AI SDK's useChat", chunks)
	send.Description = chatScopes
	send.Responses["200"].Content[eventStreamType] = anyFrames()
	route(api, send, s.sendChat)

	resume := streaming("resume-chat", http.MethodGet, "ai-sdk/{chat}/stream", "Stream a chat's unfinished answer", chunks)
	resume.Responses["200"].Content[eventStreamType] = anyFrames()
	resume.Responses["204"] = &huma.Response{Description: "No answer is unfinished."}
	route(api, resume, s.resumeChat)

	const messagesPath = "/v1/agents/{name}/ai-sdk/{chat}/messages"
	route(api, operation("read-chat", http.MethodGet, messagesPath, "Read a chat as useChat's messages"), s.readChat)
}

// anyFrames documents a stream whose data another protocol defines.
func anyFrames() *huma.MediaType {
	frames := framesOf(nil)
	frames.Schema.Properties["data"].Extensions = nil
	return frames
}

// InUser is the part of a request that names the end user, where the protocol has no field for that.
type InUser struct {
	User string `header:"Turnbook-User" doc:"The app's end user, for a session that this opens. It never changes."`
}

// InChat is the part of a request that names a chat.
type InChat struct {
	InAgent
	ChatID string `path:"chat"`
}

func (s *Server) frontend() frontend.Service {
	return frontend.Service{Turns: s.Turns, Follower: s.follower(), MaxStream: cmp.Or(s.MaxRun, stackspec.MaxTurnStream)}
}

// chatRef names a chat's session, if the caller may read that and the agent exists.
func (s *Server) chatRef(ctx context.Context, in InAgent, chatID string) (session.Ref, error) {
	ref := session.Ref{Tenant: in.Tenant, ID: frontend.SessionID(chatID)}
	if err := cmp.Or(in.check(), tokensWith(auth.ScopeRead).admit(auth.CallerOf(ctx), ref.ID)); err != nil {
		return ref, err
	}
	_, err := s.readAgent(ctx, in)
	return ref, err
}

func streamResponse(stream func(context.Context, http.ResponseWriter), err error) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(response huma.Context) {
		_, writer := humago.Unwrap(response)
		stream(response.Context(), writer)
	}}, err
}

func (s *Server) runAGUI(ctx context.Context, in *struct {
	InAgent
	InUser
	Body agui.Input
},
) (*huma.StreamResponse, error) {
	ref, err := s.chatRef(ctx, in.InAgent, in.Body.ThreadID)
	if err != nil {
		return nil, err
	}
	return streamResponse(agui.Handler{Service: s.frontend()}.Start(ctx, ref, in.Name, in.User, in.Body))
}

func (s *Server) sendChat(ctx context.Context, in *struct {
	InAgent
	InUser
	Body aisdk.Input
},
) (*huma.StreamResponse, error) {
	ref, err := s.chatRef(ctx, in.InAgent, in.Body.ID)
	if err != nil {
		return nil, err
	}
	return streamResponse(aisdk.Handler{Service: s.frontend()}.Start(ctx, ref, in.Name, in.User, in.Body))
}

func (s *Server) resumeChat(ctx context.Context, in *InChat) (*huma.StreamResponse, error) {
	ref, err := s.chatRef(ctx, in.InAgent, in.ChatID)
	if err != nil {
		return nil, err
	}
	stream, err := aisdk.Handler{Service: s.frontend()}.Resume(ctx, ref, in.Name)
	if stream == nil {
		stream = func(_ context.Context, writer http.ResponseWriter) { writer.WriteHeader(http.StatusNoContent) }
	}
	return streamResponse(stream, err)
}

// ChatMessages is a chat so far.
type ChatMessages struct {
	Messages []aisdk.StoredMessage `json:"messages" nullable:"false"`
}

func (s *Server) readChat(ctx context.Context, in *InChat) (*reply[ChatMessages], error) {
	ref, err := s.chatRef(ctx, in.InAgent, in.ChatID)
	if err != nil {
		return nil, err
	}
	messages, err := aisdk.Handler{Service: s.frontend()}.Messages(ctx, ref, in.Name)
	return ok(ChatMessages{messages}, err)
}
