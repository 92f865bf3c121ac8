package ledger

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob/files"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
	"github.com/turnbook/turnbook/pkg/internal/store/sqlite"
)

var ref = session.Ref{Tenant: "t", ID: "s"}

// landing is a store on which one item of a transaction is not visible yet, as can happen on DynamoDB.
type landing struct {
	store.Store
	sort  string
	until time.Time
}

func (l *landing) hides(sort string) bool { return sort == l.sort && time.Now().Before(l.until) }

func (l *landing) Get(ctx context.Context, key store.Key) (store.Record, error) {
	if l.hides(key.Sort) {
		return store.Record{}, store.ErrNotFound
	}
	return l.Store.Get(ctx, key)
}

func (l *landing) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	records, err := l.Store.Query(ctx, r)
	return slices.DeleteFunc(records, func(record store.Record) bool { return l.hides(record.Sort) }), err
}

func open(t *testing.T) (*Ledger, *landing) {
	items, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "db"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, items.Close()) })
	slow := &landing{Store: items}
	return New(db.New(slow, files.Dir(t.TempDir()))), slow
}

// appendEvents appends a number of events, and writes the given turns.
func appendEvents(t *testing.T, l *Ledger, events int, turns ...*session.Turn) (session.Head, error) {
	before, err := l.Load(t.Context(), ref)
	require.NoError(t, err)
	decision := session.Decision{Head: before.Head, Turns: turns}
	decision.Head.Incarnation = 1
	for _, turn := range turns {
		_, err := before.Turn(t.Context(), turn.ID)
		require.NoError(t, err)
	}
	for range events {
		decision.Head.Seq++
		decision.Events = append(decision.Events, event.Event{Seq: decision.Head.Seq, Data: []byte("{}")})
	}
	err = l.Commit(t.Context(), &before, &decision, time.Minute)
	return decision.Head, err
}

func fill(t *testing.T, l *Ledger, commitSizes ...int) (head session.Head) {
	for _, size := range commitSizes {
		var err error
		head, err = appendEvents(t, l, size)
		require.NoError(t, err)
	}
	return head
}

func seqs(events func(func(event.Event, error) bool)) (all []int64, _ error) {
	for ev, err := range events {
		if err != nil {
			return all, err
		}
		all = append(all, ev.Seq)
	}
	return all, nil
}

func TestEveryRangeReadsTheSameInBothDirections(t *testing.T) {
	l, _ := open(t)
	head := fill(t, l, slices.Concat([]int{1, 3, 2}, slices.Repeat([]int{1}, batchesPerRead), []int{4})...)
	bounds := []int64{-1, 0, 1, 2, 3, 4, 5, 6, 7, 70, 71, 72, 74, 75}
	for _, from := range bounds {
		for _, to := range bounds {
			var want []int64
			for seq := max(from, 1); seq <= min(to, head.Seq); seq++ {
				want = append(want, seq)
			}
			forward, err := seqs(l.Events(t.Context(), head, from, to))
			require.NoError(t, err)
			backward, err := seqs(l.EventsBackward(t.Context(), head, from, to))
			require.NoError(t, err)
			slices.Reverse(backward)
			require.Equal(t, [][]int64{want, want}, [][]int64{forward, backward}, "%d to %d", from, to)
		}
	}
}

func TestAReaderNeverSkipsACommitThatIsStillLanding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, slow := open(t)
		head := fill(t, l, 1, 2, 1)
		slow.sort = keyOf(head, eventsKind, db.Ordinal(3)).Sort
		slow.until = time.Now().Add(100 * time.Millisecond)
		read, err := seqs(l.Events(t.Context(), head, 1, 4))
		require.NoError(t, err)
		assert.Equal(t, []int64{1, 2, 3, 4}, read)

		slow.until = time.Now().Add(time.Hour)
		read, err = seqs(l.Events(t.Context(), head, 1, 4))
		require.ErrorContains(t, err, "event 2 is missing")
		assert.Equal(t, []int64{1}, read)
	})
}

func TestADecisionOnARecordThatIsStillLandingConflicts(t *testing.T) {
	l, slow := open(t)
	head, err := appendEvents(t, l, 1, &session.Turn{ID: "turn"})
	require.NoError(t, err)
	slow.sort = keyOf(head, turnKind, "turn").Sort
	slow.until = time.Now().Add(time.Hour)
	_, err = appendEvents(t, l, 1, &session.Turn{ID: "turn"})
	assert.ErrorIs(t, err, store.ErrConflict)
}

func TestALargeRecordLivesInABlob(t *testing.T) {
	l, items := open(t)
	output := strings.Repeat("x", 2*store.MaxDataBytes)
	head, err := appendEvents(t, l, 1, &session.Turn{ID: "turn", Output: output})
	require.NoError(t, err)
	item, err := items.Get(t.Context(), keyOf(head, turnKind, "turn"))
	require.NoError(t, err)
	assert.Regexp(t, `^\{"format":1,"blob":"\w+/\w+"\}$`, string(item.Data))
	turn, err := l.Turn(t.Context(), head, "turn")
	require.NoError(t, err)
	assert.True(t, turn.Output == output)
}

func TestARecordOfANewerFormatIsRefused(t *testing.T) {
	l, items := open(t)
	newer := store.Item{Key: headKey(ref), Version: 1, Data: []byte(`{"format":3,"value":{}}`)}
	require.NoError(t, items.Commit(t.Context(), store.Write{Item: newer}))
	_, err := l.Load(t.Context(), ref)
	assert.ErrorContains(t, err, "upgrade Turnbook")
}
