package ledger

import (
	"context"
	"time"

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
}

// DeltaPlace orders batches of deltas.
type DeltaPlace struct {
	// Floor is the turn.started or message event that the batch follows.
	Floor          int64
	Attempt, Batch int
}

// AppendDeltas stores a batch without touching the head.
func (l *Ledger) AppendDeltas(ctx context.Context, head session.Head, place DeltaPlace, deltas []Delta) error {
	key := keyOf(head, deltaKind, join(ordinal(place.Floor), ordinal(place.Attempt), ordinal(place.Batch)))
	return l.putIn(ctx, blobFolder(head), store.Write{Item: store.Item{Key: key, Expires: time.Now().Add(DeltaLifetime)}, Fleeting: true}, deltas)
}

// DeltaCursor is a reader's place among the deltas that follow one event.
type DeltaCursor struct {
	Floor int64
	last  string
}

// Deltas reads the deltas past a cursor, and moves it.
func (l *Ledger) Deltas(ctx context.Context, head session.Head, cursor *DeltaCursor) ([]Delta, error) {
	const batchesPerRead = 1000
	from := ordinal(cursor.Floor)
	if cursor.last != "" {
		from = cursor.last + separator
	}
	batches, err := l.store.Query(ctx, span(head, deltaKind, from, ordinal(cursor.Floor)+afterAll, batchesPerRead))
	if err != nil {
		return nil, err
	}
	var all []Delta
	for _, batch := range batches {
		var deltas []Delta
		if err := l.decode(ctx, batch, &deltas); err != nil {
			return nil, err
		}
		all, cursor.last = append(all, deltas...), idOf(batch.Key)
	}
	return all, nil
}
