package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// ForkRequest copies a conversation into a new session.
type ForkRequest struct {
	ID    *string `json:"id,omitempty" doc:"The new session's id. Made up if absent."`
	Seq   *int64  `json:"seq,omitempty" minimum:"1" doc:"Copy the conversation as it stood at this event. The default is now."`
	Agent string  `json:"agent,omitempty" maxLength:"128" doc:"The new session's agent. The default is this session's."`

	PermissionPolicy event.PermissionPolicy `json:"permission_policy,omitempty" enum:"ask,reject_all,allow_all" doc:"The default is this session's."`
}

// ContextRequest adds messages to a conversation.
type ContextRequest struct {
	Messages []MessageRequest `json:"messages" minItems:"1" maxItems:"1000" nullable:"false"`
}

// MessageRequest is one message to add.
type MessageRequest struct {
	Role    string `json:"role" enum:"user,assistant"`
	Content Input  `json:"content"`
}

func (s *Server) routeHistory(api huma.API) {
	const path = "/v1/sessions/{id}"
	list := operation("list-messages", http.MethodGet, path+"/messages", "Read the conversation as a model is shown it")
	route(api, list, s.listMessages)
	route(api, operation("add-context", http.MethodPost, path+"/context", "Add messages without starting a turn"),
		s.addContext)
	route(api, operation("clear", http.MethodPost, path+"/clear", "Start the conversation afresh"),
		func(ctx context.Context, in *InKeyed) (*reply[Session], error) { return s.editHistory(ctx, *in, nil) })

	fork := operation("fork", http.MethodPost, path+"/fork", "Copy the conversation into a new session")
	fork.Responses = responses[Session](api, map[int]string{201: "The new session.", 200: "This fork was made before."})
	route(api, fork, s.fork)

	compact := operation("compact", http.MethodPost, path+"/compact",
		"Replace the conversation with a summary, in a turn of its own")
	compact.Responses = turnResponses(api)
	route(api, compact, func(ctx context.Context, in *struct {
		InKeyed
		InWait
	},
	) (*reply[Turn], error) {
		return s.acceptAndWait(ctx, in.InKeyed, in.InWait, session.TurnRequest{Kind: event.CompactionTurn})
	})
}

func (s *Server) listMessages(ctx context.Context, in *struct {
	InSession
	InList
},
) (*reply[List[event.Entry]], error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	from, err := strconv.ParseUint(cmp.Or(in.Cursor, "0"), 10, 40)
	if err != nil {
		return nil, db.ErrBadCursor
	}
	page := history.Current(head, head.Seq)
	page.From = max(page.From, int64(from))
	page.Limit = in.Limit
	page.MaxBytes = maxPageBytes
	entries, next, err := history.Read(ctx, s.Engine.Ledger.Reader(head), page)
	list := List[event.Entry]{Data: append([]event.Entry{}, entries...)}
	if next > 0 {
		list.NextCursor = new(fmt.Sprint(next))
	}
	return ok(list, err)
}

func (s *Server) addContext(ctx context.Context, in *struct {
	InKeyed
	Body ContextRequest
},
) (*reply[Session], error) {
	entries := make([]event.Entry, len(in.Body.Messages))
	for i, message := range in.Body.Messages {
		field := fmt.Sprintf("messages[%d].content", i)
		parts, err := turns.ReadInput(field, message.Content.RawMessage)
		if err != nil {
			return nil, err
		}
		hasFile := slices.ContainsFunc(parts, func(part event.Part) bool { return part.Type != event.TextPart })
		if message.Role == event.AssistantRole && hasFile {
			return nil, apierr.Invalid(field, "an assistant's message holds only text")
		}
		entries[i] = event.Entry{Role: message.Role, Content: parts}
	}
	if s.Redact.AppliesTo(config.Input) {
		head, err := s.head(ctx, in.InSession)
		if err == nil {
			err = s.Redact.InputEntries(ctx, head.Ref, head.User, entries)
		}
		if err != nil {
			return nil, err
		}
	}
	return s.editHistory(ctx, in.InKeyed, entries)
}

func (s *Server) editHistory(ctx context.Context, in InKeyed, add []event.Entry) (*reply[Session], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	key, err := ids.HashJSON([]any{cmp.Or(in.IdempotencyKey, rand.Text()), add})
	if err != nil {
		return nil, err
	}
	if _, err := s.Engine.Apply(ctx, ref, session.EditHistory{Key: key, Add: add}); err != nil {
		return nil, err
	}
	return ok(s.readSession(ctx, ref))
}

func (s *Server) fork(ctx context.Context, in *struct {
	InSession
	Body *ForkRequest
},
) (*reply[Session], error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	request := cmp.Or(in.Body, &ForkRequest{})
	options, err := s.Turns.PlanFork(ctx, head, *cmp.Or(request.Seq, new(int64(0))))
	if err != nil {
		return nil, err
	}
	options.Agent = cmp.Or(request.Agent, head.Agent)
	options.Details.PermissionPolicy = cmp.Or(request.PermissionPolicy, options.Details.PermissionPolicy)
	// From here on the fork may have been stored, so it must not be refused for memory.
	return s.open(admit.Exempt(ctx), in.InTenant, request.ID, options)
}
