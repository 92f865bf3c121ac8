package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Turn is one input and everything that the agent does about it.
type Turn struct {
	ID         string          `json:"id"`
	SessionID  string          `json:"session_id"`
	Kind       event.TurnKind  `json:"kind" enum:"message,compaction"`
	Status     session.Status  `json:"status" enum:"queued,running,waiting,completed,failed,cancelled"`
	Priority   string          `json:"priority" enum:"interactive,batch"`
	Output     *string         `json:"output" doc:"The last message that is not empty. Null until the turn has ended, and if it failed without one."`
	OutputJSON json.RawMessage `json:"output_json" doc:"The answer as JSON, for a turn with an output_schema."`
	StopReason *string         `json:"stop_reason" doc:"end_turn, max_tokens, refusal, error, cancelled or interrupted; or an ACP agent's own, such as max_turn_requests."`
	Model      *string         `json:"model" doc:"The model that served the turn."`
	Pending    []turns.Pending `json:"pending" nullable:"false"`
	Usage      usage.Usage     `json:"usage"`
	Error      *event.Failure  `json:"error"`
	Metadata   event.Metadata  `json:"metadata"`
	Trace      *session.Trace  `json:"trace"`
	FirstSeq   int64           `json:"first_seq" doc:"The turn's turn.accepted event."`

	CreatedAt time.Time  `json:"created_at"`
	StartedAt *time.Time `json:"started_at"`
	EndedAt   *time.Time `json:"ended_at"`

	Retries       int            `json:"retries" doc:"The provider's passing errors."`
	Recoveries    int            `json:"recoveries" doc:"The workers that were lost while they drove it."`
	Attempts      int            `json:"attempts" doc:"How many workers have taken the turn since it last made progress."`
	LastError     *event.Failure `json:"last_error" doc:"Why the turn is being retried."`
	NextAttemptAt *time.Time     `json:"next_attempt_at"`
	LastHeardAt   *time.Time     `json:"last_heard_at" doc:"While the turn runs: when the provider last sent anything, or else when the turn started. It may lag by a third of the lease."`
}

// TransformSchema makes a Turn a huma.SchemaTransformer.
func (Turn) TransformSchema(_ huma.Registry, schema *huma.Schema) *huma.Schema {
	return allowNull(schema, "error", "trace", "last_error")
}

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
	documented["200"].Content[eventStreamType] = framesOf(eventOrDelta(api))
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

// readTurn joins a turn's record with its progress in the head.
func (s *Server) readTurn(ctx context.Context, head session.Head, id string) (Turn, error) {
	record, err := s.Engine.Ledger.Turn(ctx, head, id)
	if err != nil {
		return Turn{}, err
	}
	if record == nil {
		return Turn{}, session.NoTurn(head.Ref, id)
	}
	turn := Turn{
		ID:         id,
		SessionID:  head.Ref.ID,
		Kind:       record.Kind,
		Status:     record.Status,
		OutputJSON: record.OutputJSON,
		StopReason: plainjson.OrNull(record.StopReason),
		Model:      plainjson.OrNull(record.Origin.Model),
		Pending:    []turns.Pending{},
		Usage:      record.Usage(),
		Error:      record.Error,
		Metadata:   record.Metadata.OrEmpty(),
		Trace:      record.Origin.Trace,
		FirstSeq:   record.AcceptedSeq,
		CreatedAt:  record.CreatedAt,
		StartedAt:  plainjson.OrNull(record.StartedAt),
		EndedAt:    plainjson.OrNull(record.EndedAt),
	}
	turn.Priority = "interactive"
	if record.Batch {
		turn.Priority = batchPriority
	}
	switch {
	case record.Status == session.Completed:
		turn.Output = &record.Output
	case record.Status.Terminal():
		turn.Output = plainjson.OrNull(record.Output)
	case head.IsActive(id):
		turn.Status = head.Status()
		turn.StartedAt = &head.Active.StartedAt
		turn.Attempts = head.Stream.Attempts + head.Stream.Retries
		turn.LastError = head.Stream.LastError
		record.RetryCounts = head.Active.RetryCounts
		turn.NextAttemptAt = plainjson.OrNull(head.Stream.NotBefore)
		if turn.Status == session.Running {
			turn.LastHeardAt = new(cmp.Or(head.Active.HeardAt, head.Active.StartedAt))
		}
		turn.Pending, err = s.Turns.Pending(ctx, head, session.PendingStates...)
	case record.AcceptedSeq <= head.Seq && !slices.Contains(head.Queue, id):
		// The commit that ends the turn is only partly visible so far.
		turn.Status = session.Running
	}
	turn.Retries = record.Retries
	turn.Recoveries = record.Recoveries
	return turn, err
}
