package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// endedOrWaiting reports whether the turn has ended or needs an answer from outside. A wait for it then returns.
func (t Turn) endedOrWaiting() bool { return t.Status.Terminal() || t.Status == session.Waiting }

// InTurn is the part of a request that names a turn.
type InTurn struct {
	InSession
	TurnID string `path:"turn"`
}

func (in InTurn) ref() (session.Ref, error) {
	ref, err := in.InSession.ref()
	return ref, cmp.Or(err, ids.Check("turn", in.TurnID))
}

// InWait is the part of a request that waits for a turn.
type InWait struct {
	InUntil
	Wait int `query:"wait" minimum:"0" maximum:"60" doc:"Seconds to wait for the turn to end, or to wait for a person, a client or an async tool."`
}

func (s *Server) routeTurns(api huma.API) {
	const path = "/v1/sessions/{id}/turns"
	documented := turnResponses(api)
	alsoStreams(api, documented["200"])
	route(api, huma.Operation{
		OperationID: "send-turn", Method: http.MethodPost, Path: path, Summary: "Send a turn",
		Description: "With Accept: text/event-stream, and not JSON too, it streams the turn until that ends or waits. " +
			"That needs the scope read too.",
		Responses: documented,
	}, s.sendTurn)
	route(api, operation("list-turns", http.MethodGet, path, "List turns, oldest first"), s.listTurns)
	route(api, operation("get-turn", http.MethodGet, path+"/{turn}", "Read a turn"), s.getTurn)
	route(api, huma.Operation{
		OperationID: "cancel-turn", Method: http.MethodPost, Path: path + "/{turn}/cancel", Summary: "Cancel a turn",
		Description: "Repeating it is harmless, and a turn that has ended stays as it is.",
	}, func(ctx context.Context, in *InTurn) (*reply[Turn], error) {
		return s.applyToTurn(ctx, in, session.Cancel{TurnID: in.TurnID})
	})
}

// InKeyed is the part of a request that is safe to repeat.
type InKeyed struct {
	InSession
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes the request safe to repeat."`
}

func (in InKeyed) ref() (session.Ref, error) {
	ref, err := in.InSession.ref()
	return ref, cmp.Or(err, turns.CheckKey("Idempotency-Key", in.IdempotencyKey))
}

func turnResponses(api huma.API) map[string]*huma.Response {
	return responses[Turn](
		api,
		map[int]string{202: "Accepted: it will reach a terminal event.", 200: "It has ended, or is waiting."},
	)
}

type sendTurnRequest struct {
	InKeyed
	InWait
	InResumable
	Accept string `header:"Accept" hidden:"true"`
	Body   TurnRequest
}

func (s *Server) sendTurn(ctx context.Context, in *sendTurnRequest) (*huma.StreamResponse, error) {
	request, err := in.Body.read()
	if err != nil {
		return nil, err
	}
	// huma keeps this until the wait is over, and the input may be megabytes.
	in.Body = TurnRequest{}
	if wantsOnlyStream(in.Accept) {
		return s.acceptAndStream(ctx, in, request)
	}
	answer, err := s.acceptAndWait(ctx, in.InKeyed, in.InWait, request)
	if err != nil {
		return nil, err
	}
	return jsonResponse(answer.Status, answer.Body), nil
}

func (s *Server) acceptAndStream(
	ctx context.Context, in *sendTurnRequest, request session.TurnRequest,
) (*huma.StreamResponse, error) {
	if !auth.CallerOf(ctx).Has(auth.ScopeRead) {
		return nil, auth.LacksScope(auth.ScopeRead, "streaming a turn")
	}
	ref, refErr := in.ref()
	after, err := in.resumeAfter(0)
	if err := cmp.Or(refErr, err); err != nil {
		return nil, err
	}
	if after > 0 && in.IdempotencyKey == "" {
		return nil, apierr.Invalid("Last-Event-ID",
			"without an Idempotency-Key this would start a second turn; resume with GET on the turn's events")
	}
	id, err := s.Turns.Accept(ctx, turns.Submission{Ref: ref, Key: in.IdempotencyKey, Request: request, Streamed: true})
	if err != nil {
		return nil, err
	}
	return s.streamTurn(ctx, ref, id, after, in.InUntil)
}

func (s *Server) acceptAndWait(
	ctx context.Context,
	in InKeyed,
	wait InWait,
	request session.TurnRequest,
) (*reply[Turn], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	id, err := s.Turns.Accept(ctx, turns.Submission{Ref: ref, Key: in.IdempotencyKey, Request: request})
	if err != nil {
		return nil, err
	}
	turn, err := s.awaitTurn(ctx, ref, id, wait)
	if turn.endedOrWaiting() {
		return ok(turn, err)
	}
	return &reply[Turn]{http.StatusAccepted, turn}, err
}

func (s *Server) getTurn(ctx context.Context, in *struct {
	InTurn
	InWait
},
) (*reply[Turn], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	return ok(s.awaitTurn(ctx, ref, in.TurnID, in.InWait))
}

func (s *Server) listTurns(ctx context.Context, in *struct {
	InSession
	InList
},
) (*reply[List[Turn]], error) {
	head, err := s.head(ctx, in.InSession)
	if err != nil {
		return nil, err
	}
	ids, next, err := s.Engine.Ledger.Turns(ctx, head, in.page())
	if err != nil {
		return nil, err
	}
	return ok(gather(ids, next, func(id string) ([]Turn, error) { return one(s.readTurn(ctx, head, id)) }))
}

func (s *Server) applyToTurn(ctx context.Context, in *InTurn, input session.Input) (*reply[Turn], error) {
	ref, err := in.ref()
	if err != nil {
		return nil, err
	}
	head, err := s.Engine.Apply(ctx, ref, input)
	if err != nil {
		return nil, err
	}
	return ok(s.readTurn(ctx, head, in.TurnID))
}

func hasEndedOrWaits(head *session.Head, turnID string) bool {
	return !head.IsUnfinished(turnID) || head.IsWaiting(turnID)
}

func (s *Server) awaitTurn(ctx context.Context, ref session.Ref, id string, wait InWait) (turn Turn, _ error) {
	mayBeDone := func(head *session.Head) bool { return hasEndedOrWaits(head, id) || wait.isReached(head) }
	var lastSeq int64
	limit := time.Duration(wait.Wait) * time.Second
	err := s.follower().Until(ctx, ref, limit, mayBeDone, func() (follow.Progress, error) {
		head, err := s.Engine.Ledger.Head(ctx, ref)
		if err == nil && (wait.Wait == 0 || mayBeDone(&head)) {
			turn, err = s.readTurn(ctx, head, id)
		}
		switch {
		case err != nil || turn.endedOrWaiting() || wait.isReached(&head):
			return follow.Done, err
		case head.Seq > lastSeq:
			lastSeq = head.Seq
			return follow.News, nil
		default:
			return follow.NoNews, nil
		}
	})
	if err != nil || turn.endedOrWaiting() || wait.Wait == 0 {
		return turn, err
	}
	// The wait did not read the turn while it was running, so read it once more for its present state.
	return s.awaitTurn(ctx, ref, id, InWait{})
}
