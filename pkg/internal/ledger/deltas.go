package ledger

import (
	"context"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// DeltaLifetime is how long text deltas are kept. The message event supersedes them long before.
const DeltaLifetime = 10 * time.Minute

// Delta is a piece of a message that is still being written. It is not part of the ledger.
type Delta struct {
	MessageID string `json:"message_id"`
	Attempt   int    `json:"attempt" doc:"A higher attempt replaces the text of a lower one."`
	Offset    int    `json:"offset" doc:"How many Unicode code points of this attempt's text come before."`
	Text      string `json:"text"`
	Reasoned  bool   `json:"reasoned,omitempty" doc:"The model has reasoned before this. Its reasoning event comes later, with the message's."`
}

// DeltaPosition orders batches of deltas.
type DeltaPosition struct {
	// Floor is the turn.started or message event that the batch follows.
	Floor          int64
	Attempt, Batch int
}

// AppendDeltas stores a batch without touching the head.
func (l *Ledger) AppendDeltas(ctx context.Context, head session.Head, position DeltaPosition, deltas []Delta) error {
	key := keyOf(
		head,
		deltaKind,
		db.Join(db.Ordinal(position.Floor), db.Ordinal(position.Attempt), db.Ordinal(position.Batch)),
	)
	data, err := l.db.Encode(ctx, blobFolder(head), deltas)
	if err != nil {
		return err
	}
	item := store.Item{Key: key, Data: data, Expires: time.Now().Add(DeltaLifetime)}
	return l.write(ctx, deltaDurability, store.Write{Item: item})
}

// DeltaCursor is a reader's position among the deltas that follow one event.
type DeltaCursor struct {
	Floor int64
	last  string
}

// Deltas reads the deltas past a cursor, and moves it.
func (l *Ledger) Deltas(ctx context.Context, head session.Head, cursor *DeltaCursor) ([]Delta, error) {
	const deltasPerRead = 1000
	from := db.Ordinal(cursor.Floor)
	if cursor.last != "" {
		from = cursor.last + db.Separator
	}
	batches, err := l.db.Items.Query(
		ctx,
		span(head, deltaKind, from, db.Ordinal(cursor.Floor)+db.AfterAll, deltasPerRead),
	)
	if err != nil {
		return nil, err
	}
	var all []Delta
	for _, batch := range batches {
		deltas, err := db.Decode[[]Delta](ctx, l.db, batch)
		if err != nil {
			return nil, err
		}
		all = append(all, *deltas...)
		cursor.last = idOf(batch.Key)
	}
	return all, nil
}
