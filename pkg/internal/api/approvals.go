package api

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// ApprovalRequest is a person's answer.
type ApprovalRequest struct {
	Decision  event.Verdict   `json:"decision,omitempty" enum:"allow,deny" doc:"Required, unless option_id is given."`
	OptionID  string          `json:"option_id,omitempty" maxLength:"256" doc:"One of the options that an ACP agent offered."`
	Reason    string          `json:"reason,omitempty" maxLength:"4096" doc:"The model is told the reason for a denial."`
	Actor     string          `json:"actor,omitempty" maxLength:"256" doc:"Who decided, for the ledger."`
	Remember  bool            `json:"remember,omitempty" doc:"Gives the same answer to this tool's other approvals in the session, pending or to come."`
	Arguments json.RawMessage `json:"arguments,omitempty" doc:"All of the arguments that an allow is for. If they differ from the call's, that is an edit. Required after an edit."`
	Revision  int             `json:"revision,omitempty" minimum:"1" maximum:"1000000" doc:"The revision that the person saw. An allow is refused if the call has asked again since."`
}

// Approval is a call that waits for a person.
type Approval struct {
	SessionID string  `json:"session_id"`
	TurnID    string  `json:"turn_id"`
	Agent     string  `json:"agent"`
	User      *string `json:"user"`
	turns.Pending
}

// InCall is the part of a request that names a call.
type InCall struct {
	InSession
	CallID string `path:"call" maxLength:"128"`
}

func (s *Server) routeApprovals(api huma.API) {
	route(api, huma.Operation{
		OperationID: "answer-approval",
		Method:      http.MethodPost,
		Path:        "/v1/sessions/{id}/calls/{call}/approval",
		Summary:     "Allow or deny a call",
		Description: "Repeating an answer is harmless. Any other late answer gets a 409 whose code says why. " +
			"If the reply has votes_needed, the call still waits for other approvers.",
	}, s.answerApproval)
	route(api, huma.Operation{
		OperationID: "list-approvals",
		Method:      http.MethodGet,
		Path:        "/v1/approvals",
		Summary:     "List what waits for a person, longest wait first",
		Description: "The limit counts sessions, and a page holds all the approvals and resolutions of each.",
	}, s.listApprovals)
}

func (s *Server) answerApproval(ctx context.Context, in *struct {
	InCall
	IdempotencyKey string `header:"Idempotency-Key" doc:"Keeps a repeated allow from answering the call's next question."`
	Body           ApprovalRequest
},
) (*reply[event.ApprovalResolved], error) {
	ref, err := in.ref()
	if in.Body.Decision == "" && in.Body.OptionID == "" {
		err = apierr.Invalid("decision", "this field is required; add it")
	}
	if string(in.Body.Arguments) == "null" {
		in.Body.Arguments = nil
	}
	if in.Body.Arguments != nil && !bytes.HasPrefix(in.Body.Arguments, []byte("{")) {
		err = apierr.Invalid("arguments", "send the call's arguments as an object")
	}
	if err != nil {
		return nil, err
	}
	return ok(s.Turns.Answer(ctx, auth.CallerOf(ctx), ref, turns.Answer{
		ResolveApproval: session.ResolveApproval{
			CallID:   in.CallID,
			Decision: in.Body.Decision,
			Reason:   in.Body.Reason,
			Remember: in.Body.Remember,
			OptionID: in.Body.OptionID,
			Author:   event.Author{Actor: in.Body.Actor},
			Key:      in.IdempotencyKey,
		},
		Arguments: in.Body.Arguments,
		Revision:  in.Body.Revision,
	}))
}

func (s *Server) listApprovals(ctx context.Context, in *struct {
	InTenant
	InList
},
) (*reply[List[Approval]], error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	refs, next, err := s.Engine.Ledger.AwaitingPerson(ctx, in.Tenant, in.page())
	if err != nil {
		return nil, err
	}
	return ok(gather(refs, next, func(ref session.Ref) (approvals []Approval, _ error) {
		snapshot, err := s.Engine.Ledger.Load(ctx, ref)
		if err != nil {
			return nil, err
		}
		head := snapshot.Head
		calls, err := s.Turns.Pending(ctx, head, session.PersonStates...)
		for _, call := range calls {
			approvals = append(
				approvals,
				Approval{
					SessionID: ref.ID,
					TurnID:    head.Active.ID,
					Agent:     head.Agent,
					User:      plainjson.OrNull(head.User),
					Pending:   call,
				},
			)
		}
		return approvals, err
	}))
}
