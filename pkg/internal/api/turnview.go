package api

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/turnbook/turnbook/pkg/internal/event"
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
	Status     session.Status  `json:"status" enum:"scheduled,queued,running,waiting,completed,failed,cancelled"`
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

	Children []ChildSession `json:"children,omitempty" doc:"The sessions of the agents that it has called. Their usage is part of its own."`
	Batch    *TurnBatch     `json:"batch,omitempty" doc:"The item that it is an attempt at."`

	CreatedAt time.Time  `json:"created_at"`
	RunAt     *time.Time `json:"run_at,omitempty"`
	StartedAt *time.Time `json:"started_at"`
	EndedAt   *time.Time `json:"ended_at"`

	Retries       int            `json:"retries" doc:"The provider's passing errors."`
	Recoveries    int            `json:"recoveries" doc:"The workers that were lost while they drove it."`
	Attempts      int            `json:"attempts" doc:"How many workers have taken the turn since it last made progress."`
	LastError     *event.Failure `json:"last_error" doc:"Why the turn is being retried."`
	NextAttemptAt *time.Time     `json:"next_attempt_at"`
	LastHeardAt   *time.Time     `json:"last_heard_at" doc:"While the turn runs: when the provider last sent anything, or else when the turn started. It may lag by a third of the lease."`
}

// ChildSession is the session that answers a call to another agent, as it last reported.
type ChildSession struct {
	SessionID string         `json:"session_id"`
	CallID    string         `json:"call_id"`
	Agent     string         `json:"agent"`
	Status    session.Status `json:"status" enum:"queued,running,waiting,completed,failed,cancelled" doc:"Its turn's."`
	Usage     usage.Usage    `json:"usage"`
}

// TurnBatch names an item of a batch.
type TurnBatch struct {
	ID  string `json:"id"`
	Key string `json:"key"`
}

// TransformSchema makes a Turn a huma.SchemaTransformer.
func (Turn) TransformSchema(_ huma.Registry, schema *huma.Schema) *huma.Schema {
	return allowNull(schema, "error", "trace", "last_error")
}

func (s *Server) turnRecord(ctx context.Context, head session.Head, id string) (*session.Turn, error) {
	record, err := s.Engine.Ledger.Turn(ctx, head, id)
	if record == nil && err == nil {
		err = session.NoTurn(head.Ref, id)
	}
	return record, err
}

// readTurn joins a turn's record with its progress in the head.
func (s *Server) readTurn(ctx context.Context, head session.Head, id string) (Turn, error) {
	record, err := s.turnRecord(ctx, head, id)
	if err != nil {
		return Turn{}, err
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
	turn.RunAt = plainjson.OrNull(record.RunAt)
	if item := record.Item; item != nil {
		turn.Batch = &TurnBatch{item.BatchID, item.Key}
	}
	for _, child := range record.Children {
		spent := child.Spent.WithStatus(child.Usage == usage.Pending, child.Usage == usage.Unknown)
		turn.Children = append(turn.Children, ChildSession{child.SessionID, child.CallID, child.Agent, child.Status, spent})
	}
	turn.Priority = "interactive"
	if record.Batch {
		turn.Priority = batchPriority
	}
	switch {
	case record.Status.Terminal():
		turn.Output = record.Answer()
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
		turn.Pending, err = s.Turns.AllPending(ctx, head)
		if turn.Status == session.Waiting && len(turn.Pending) == 0 {
			// A child has gone on, and its report is on the way.
			turn.Status = session.Running
		}
	case record.AcceptedSeq <= head.Seq && !head.IsUnfinished(id):
		// The commit that ends the turn is only partly visible so far.
		turn.Status = session.Running
	}
	turn.Retries = record.Retries
	turn.Recoveries = record.Recoveries
	return turn, err
}
