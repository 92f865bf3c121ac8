package batch

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Summary is a batch as callers see it.
type Summary struct {
	ID        string         `json:"id"`
	Agent     string         `json:"agent"`
	Status    session.Status `json:"status" enum:"running,completed,cancelled" doc:"It is completed once every item has ended, in whatever way."`
	Counts    Counts         `json:"counts"`
	Usage     usage.Usage    `json:"usage" doc:"An attempt counts once it has ended or waits."`
	CreatedAt time.Time      `json:"created_at"`
	EndedAt   *time.Time     `json:"ended_at"`
}

// Counts are a batch's items, by status.
type Counts struct {
	Total     int `json:"total"`
	Queued    int `json:"queued"`
	Running   int `json:"running"`
	Waiting   int `json:"waiting"`
	Completed int `json:"completed"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// Summary reads nothing but the batch's record.
func (b *Batch) Summary() Summary {
	return Summary{
		ID: b.ID, Agent: b.Agent, Status: b.Status(), Usage: b.Usage(),
		CreatedAt: b.CreatedAt, EndedAt: plainjson.OrNull(b.EndedAt),
		Counts: Counts{
			Total: b.Items, Queued: b.Queued(), Running: b.Running(),
			Waiting: b.Tally.Waiting, Completed: b.Tally.Completed, Failed: b.Tally.Failed, Cancelled: b.Tally.Cancelled,
		},
	}
}

// Result is an item as callers see it.
type Result struct {
	Key        string          `json:"key"`
	Status     session.Status  `json:"status" enum:"queued,running,waiting,completed,failed,cancelled"`
	Output     *string         `json:"output" doc:"As its turn has it. Null once its session is deleted."`
	OutputJSON json.RawMessage `json:"output_json"`
	StopReason *string         `json:"stop_reason"`
	Error      *event.Failure  `json:"error,omitempty"`
	Usage      usage.Usage     `json:"usage" doc:"Of all its attempts."`
	Attempts   int             `json:"attempts"`
	Metadata   event.Metadata  `json:"metadata"`
	SessionID  *string         `json:"session_id" doc:"Null if it has no turn."`
	TurnID     *string         `json:"turn_id"`
}

func (b *Batch) statusOf(item *Item) session.Status {
	status := item.status()
	if status == session.Queued && item.Position < b.Claimed {
		return session.Running
	}
	return status
}

// Result reads one item's result.
func (s Service) Result(ctx context.Context, batch *Batch, key string) (Result, error) {
	items, err := s.loadItems(ctx, batch, []string{key})
	if err != nil {
		return Result{}, err
	}
	if items[0].Item == nil {
		const format = "batch %q has no item with the key %q; its results list them"
		return Result{}, apierr.New(apierr.NotFound, "item_not_found", format, batch.ID, apierr.Shorten(key))
	}
	return s.resultOf(ctx, batch, items[0].Item)
}

// Results yields the results in the order of their keys. With a status, it yields only those that have it.
func (s Service) Results(ctx context.Context, batch *Batch, status session.Status) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		var gathered []*Item
		flush := func() bool {
			results := make([]Result, len(gathered))
			err := inParallel(len(gathered), func(i int) (err error) {
				results[i], err = s.resultOf(ctx, batch, gathered[i])
				return err
			})
			gathered = nil
			for _, result := range results {
				if !yield(result, err) || err != nil {
					return false
				}
			}
			return true
		}
		for item, err := range s.allItems(ctx, batch) {
			if err != nil {
				yield(Result{}, err)
				return
			}
			if status == "" || status == batch.statusOf(item) {
				gathered = append(gathered, item)
			}
			if len(gathered) == readsAtOnce && !flush() {
				return
			}
		}
		flush()
	}
}

// resultOf takes the output from the item's session, so that deleting the session leaves no copy of it.
func (s Service) resultOf(ctx context.Context, batch *Batch, item *Item) (Result, error) {
	var sum usage.Sum
	for _, attempt := range item.Attempts {
		sum = sum.Plus(usage.Sum{Tally: attempt.Spent}).Plus(usage.Counting(attempt.Usage, +1))
	}
	result := Result{
		Key:      item.Key,
		Status:   batch.statusOf(item),
		Error:    item.Refusal,
		Attempts: len(item.Attempts),
		Metadata: item.Metadata.OrEmpty(),
		Usage:    sum.WithStatus(!item.status().Terminal() || sum.Pending > 0, sum.Unknown > 0),
	}
	if result.Status == session.Queued {
		return result, nil
	}
	snapshot, err := s.Engine.Ledger.Load(ctx, batch.sessionOf(item.Key))
	if err != nil || !snapshot.Exists() {
		return result, err
	}
	turn, err := snapshot.Turn(ctx, session.TurnID(snapshot.Ref, item.turnKey()))
	if turn == nil {
		return result, err
	}
	result.SessionID = &snapshot.Ref.ID
	result.TurnID = &turn.ID
	if result.Status.Terminal() {
		result.Output = turn.Answer()
		result.OutputJSON = turn.OutputJSON
		result.StopReason = plainjson.OrNull(turn.StopReason)
		result.Error = turn.Error
	}
	return result, nil
}
