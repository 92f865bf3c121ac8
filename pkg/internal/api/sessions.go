package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// SessionRequest opens a session.
type SessionRequest struct {
	ID    *string `json:"id,omitempty" doc:"Made up if absent."`
	Agent string  `json:"agent" minLength:"1" maxLength:"128"`
	User  string  `json:"user,omitempty" doc:"The app's end user. It never changes."`
	event.Details
}

// SessionUpdateRequest changes a session. What it leaves out stays as it is.
type SessionUpdateRequest struct {
	Title    *string        `json:"title,omitempty" maxLength:"512" doc:"An empty one removes the title."`
	Metadata event.Metadata `json:"metadata,omitempty" doc:"Each key replaces the session's own. Null removes a key."`
}

// Session is a conversation with one agent.
type Session struct {
	ID               string                   `json:"id"`
	Agent            string                   `json:"agent"`
	User             *string                  `json:"user"`
	Title            *string                  `json:"title"`
	Instructions     *string                  `json:"instructions"`
	Metadata         event.Metadata           `json:"metadata"`
	PermissionPolicy event.PermissionPolicy   `json:"permission_policy" enum:"ask,reject_all,allow_all"`
	Remembered       map[string]event.Verdict `json:"remembered" doc:"The answers that stand for a tool's later approvals, by its name."`
	ParentID         string                   `json:"parent_id,omitempty" doc:"For a child session: the session whose call it answers."`
	event.Workspace
	Status    session.Status `json:"status" enum:"idle,running,waiting"`
	LastSeq   int64          `json:"last_seq"`
	Usage     usage.Usage    `json:"usage"`
	CreatedAt time.Time      `json:"created_at"`
	UpdatedAt time.Time      `json:"updated_at"`
}

// DeletedSession is what is left of a session until its id is used again.
type DeletedSession struct {
	ID        string      `json:"id"`
	DeletedAt time.Time   `json:"deleted_at"`
	Purged    bool        `json:"purged" doc:"Its content is gone, and its id is free."`
	Usage     usage.Usage `json:"usage"`
}

func (s *Server) routeSessions(api huma.API) {
	route(api, huma.Operation{
		OperationID: "open-session", Method: http.MethodPost, Path: "/v1/sessions", Summary: "Open a session",
		Responses: responses[Session](api, map[int]string{201: "Opened.", 200: "Already open, with the same options."}),
	}, s.openSession)
	route(api, huma.Operation{
		OperationID: "list-sessions", Method: http.MethodGet, Path: "/v1/sessions", Summary: "List sessions, newest first",
		Description: "Add metadata.KEY=VALUE to the query for only the sessions whose metadata has that text, number or " +
			"boolean. With a filter, a page may be short, or empty, and still have a next_cursor.",
		Middlewares: huma.Middlewares{takeMetadata},
	}, s.listSessions)
	route(api, operation("update-session", http.MethodPatch, "/v1/sessions/{id}", "Change a session's title or metadata"),
		s.updateSession)
	route(api, operation("get-session", http.MethodGet, "/v1/sessions/{id}", "Read a session"),
		func(ctx context.Context, in *InSession) (*reply[Session], error) {
			ref, err := in.ref()
			if err != nil {
				return nil, err
			}
			return ok(s.readSession(ctx, ref))
		})
	route(api, huma.Operation{
		OperationID: "delete-session",
		Method:      http.MethodDelete,
		Path:        "/v1/sessions/{id}",
		Summary:     "Delete a session",
		Description: "Its turns are cancelled at once, and its content is purged when its usage has settled. " +
			"Repeating this shows how far that is.",
	}, s.deleteSession)
}

func (s *Server) deleteSession(ctx context.Context, in *InSession) (*reply[DeletedSession], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	head, err := s.Engine.Apply(ctx, ref, session.Delete{})
	return ok(DeletedSession{ID: ref.ID, DeletedAt: head.DeletedAt, Purged: head.Purged, Usage: head.Usage()}, err)
}

func (s *Server) openSession(ctx context.Context, in *struct {
	InTenant
	Body SessionRequest
},
) (*reply[Session], error) {
	options := session.Open{Agent: in.Body.Agent, User: in.Body.User, Details: in.Body.Details}
	return s.open(ctx, in.InTenant, in.Body.ID, options)
}

func (s *Server) open(
	ctx context.Context,
	tenant InTenant,
	id *string,
	options session.Open,
) (*reply[Session], error) {
	id = cmp.Or(id, new("sess_"+strings.ToLower(rand.Text())))
	ref, err := InSession{tenant, *id}.ref()
	if err != nil {
		return nil, err
	}
	head, isNew, err := s.Turns.Open(ctx, auth.CallerOf(ctx), ref, options)
	if isNew {
		return &reply[Session]{http.StatusCreated, sessionOf(head, options.Details)}, err
	}
	if err != nil {
		return nil, err
	}
	return ok(s.showSession(ctx, head))
}

func (s *Server) updateSession(ctx context.Context, in *struct {
	InSession
	Body SessionUpdateRequest
},
) (*reply[Session], error) {
	ref, err := in.ref()
	if err == nil {
		err = s.Turns.Update(ctx, ref, turns.Patch(in.Body))
	}
	if err != nil {
		return nil, err
	}
	return ok(s.readSession(ctx, ref))
}

func (s *Server) readSession(ctx context.Context, ref session.Ref) (Session, error) {
	head, err := s.Engine.Ledger.Head(ctx, ref)
	if err != nil {
		return Session{}, err
	}
	return s.showSession(ctx, head)
}

func (s *Server) showSession(ctx context.Context, head session.Head) (Session, error) {
	details, err := s.Engine.Ledger.Details(ctx, head)
	return sessionOf(head, details), err
}

func sessionOf(head session.Head, details event.Details) Session {
	remembered := map[string]event.Verdict{}
	for tool, answer := range head.Remembered {
		remembered[tool] = answer.Decision
	}
	return Session{
		ID:               head.Ref.ID,
		Agent:            head.Agent,
		User:             plainjson.OrNull(head.User),
		ParentID:         head.ParentID(),
		Title:            plainjson.OrNull(details.Title),
		Instructions:     plainjson.OrNull(details.Instructions),
		Metadata:         details.Metadata.OrEmpty(),
		PermissionPolicy: cmp.Or(head.Policy, event.AskPerson),
		Remembered:       remembered,
		Workspace:        details.Workspace,
		Status:           head.Status(),
		LastSeq:          head.Seq,
		Usage:            head.Usage(),
		CreatedAt:        head.CreatedAt,
		UpdatedAt:        head.UpdatedAt,
	}
}
