// Package batch runs many inputs under one id. Each item is a session of its own, and each attempt at it a turn.
//
// Items wait in the batch's queue, and only a window of them are turns at once. Each turn reports to its item, in a
// transaction that also keeps the batch's counts.
package batch

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/pace"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Service keeps batches.
type Service struct {
	*turns.Service
	Pacer *pace.Pacer
}

// Batch is a batch's record. It stays after a delete, so that its version never repeats.
type Batch struct {
	Tenant string `json:"tenant"`
	ID     string `json:"id"`
	// Incarnation tells this batch from an earlier one with the same id. It is 0 until the batch is made.
	Incarnation  int             `json:"incarnation"`
	Agent        string          `json:"agent"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	// Notify has the targets that hear of its end.
	Notify    []string  `json:"notify,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// EndedAt is set while every item has ended.
	EndedAt time.Time `json:"ended_at,omitzero"`
	// IsDeleted is set from the delete on. IsPurged means that the items are gone too, and the id is free.
	IsDeleted bool `json:"deleted,omitzero"`
	IsPurged  bool `json:"purged,omitzero"`

	Items int `json:"items"`
	// Tally sums the items' reports.
	Tally Tally `json:"tally,omitzero"`

	// Each attempt has a position in the queue, which has Length of them. Those below Started have their turns.
	Length  int `json:"length"`
	Started int `json:"started,omitzero"`
	// The attempts below CancelBelow are to be cancelled, and those below Swept have been.
	CancelBelow int `json:"cancel_below,omitzero"`
	Swept       int `json:"swept,omitzero"`
	// Claimed is how far a worker may have gone in starting turns. Only the attempts past it surely have none.
	Claimed int `json:"claimed,omitzero"`
	// Redelivery is set while the batch has work for the job worker.
	Redelivery session.Redelivery `json:"nudge,omitzero"`
}

// Tally counts items by their last report, and sums the usage of all their attempts.
type Tally struct {
	Waiting   int       `json:"waiting,omitzero"`
	Completed int       `json:"completed,omitzero"`
	Failed    int       `json:"failed,omitzero"`
	Cancelled int       `json:"cancelled,omitzero"`
	Usage     usage.Sum `json:"usage,omitzero"`
}

func (t *Tally) count(status session.Status, by int) {
	switch status {
	case session.Waiting:
		t.Waiting += by
	case session.Completed:
		t.Completed += by
	case session.Failed:
		t.Failed += by
	case session.Cancelled:
		t.Cancelled += by
	}
}

// Exists reports whether the batch has been made, and not deleted.
func (b *Batch) Exists() bool { return b.Incarnation > 0 && !b.IsDeleted }

func (b *Batch) unfinished() int {
	return b.Items - b.Tally.Completed - b.Tally.Failed - b.Tally.Cancelled
}

// Queued counts the items that have no turn yet.
func (b *Batch) Queued() int { return min(b.Length-b.Claimed, b.unfinished()) }

// Running counts the items whose turns have neither ended nor wait for anyone.
func (b *Batch) Running() int { return b.unfinished() - b.Queued() - b.Tally.Waiting }

// Status is Running until every item has ended.
func (b *Batch) Status() session.Status {
	switch {
	case b.unfinished() > 0:
		return session.Running
	case b.CancelBelow == b.Length:
		return session.Cancelled
	default:
		return session.Completed
	}
}

// Usage is the sum over every attempt that has reported.
func (b *Batch) Usage() usage.Usage {
	sum := b.Tally.Usage
	return sum.WithStatus(b.unfinished() > 0 || sum.Pending > 0, sum.Unknown > 0)
}

// Item is one input of a batch.
type Item struct {
	Key string `json:"key"`
	// Hash is of the item as it was sent, to tell a repeat from another item under the same key.
	Hash string `json:"hash"`
	// Input is dropped once the item has completed, since it cannot be tried again then.
	Input    []event.Part   `json:"input,omitempty"`
	User     string         `json:"user,omitzero"`
	Metadata event.Metadata `json:"metadata,omitempty"`
	// IsErased means that its user has been erased, and with them its input and metadata.
	IsErased bool `json:"erased,omitzero"`
	// Attempts has the last report of each.
	Attempts []session.TurnReport `json:"attempts"`
	// Position is that of the last attempt, and RetryKey the idempotency key of the request that made it.
	Position int    `json:"position"`
	RetryKey string `json:"retry_key,omitzero"`
	// Refusal is why the last attempt has no turn, if its session refused one.
	Refusal *event.Failure `json:"refusal,omitzero"`
}

var notStarted = session.TurnReport{Status: session.Queued}

func (item *Item) lastAttempt() int { return len(item.Attempts) - 1 }

func (item *Item) status() session.Status { return item.Attempts[item.lastAttempt()].Status }

func (item *Item) turnKey() string { return "attempt " + strconv.Itoa(item.lastAttempt()) }

// sessionOf is the same for each of an item's attempts, so that a retry sees what the earlier ones have done.
func (b *Batch) sessionOf(key string) session.Ref {
	return session.Ref{Tenant: b.Tenant, ID: "item_" + ids.Digest(b.Tenant, b.ID, strconv.Itoa(b.Incarnation), key)}
}

// Get reads a batch that must exist.
func (s Service) Get(ctx context.Context, tenant, id string) (*Batch, error) {
	batch, _, err := s.load(ctx, tenant, id)
	if err == nil {
		err = batch.checkExists()
	}
	return batch, err
}

func (b *Batch) checkExists() error {
	if b.Exists() {
		return nil
	}
	return apierr.New(
		apierr.NotFound, "batch_not_found", "tenant %q has no batch %q; GET /v1/batches lists them", b.Tenant, b.ID,
	)
}
