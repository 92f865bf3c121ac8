package ledger

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// edit commits a change to the head, and some messages.
func edit(t *testing.T, l *Ledger, change func(*session.Head), texts ...string) session.Head {
	before, err := l.Load(t.Context(), ref)
	require.NoError(t, err)
	decision := session.Decision{Head: before.Clone()}
	decision.Head.Incarnation = max(1, before.Incarnation)
	if change != nil {
		change(&decision.Head)
	}
	for _, text := range texts {
		decision.Head.Seq++
		ev, err := event.New(decision.Head.Seq, time.Time{}, "", event.Message{Text: text})
		require.NoError(t, err)
		decision.Events = append(decision.Events, ev)
	}
	require.NoError(t, l.Commit(t.Context(), &before, &decision, time.Minute))
	return decision.Head
}

func itemsOf(t *testing.T, l *Ledger, head session.Head, kind string) []store.Record {
	records, err := l.db.Items.Query(t.Context(), span(head, kind, "", db.AfterAll, 1000))
	require.NoError(t, err)
	return records
}

func withCalls(count int) func(*session.Head) {
	return func(head *session.Head) {
		if head.Active == nil {
			head.Active = &session.Active{ID: "turn"}
		}
		for range count {
			head.Generations++
			call := session.Call{ID: fmt.Sprint("call", head.Generations), State: session.Ready}
			head.Active.Calls = append(head.Active.Calls, call)
		}
	}
}

func TestAnyChangesToManyCallsReadBackTheSameInAnotherProcess(t *testing.T) {
	l, _ := open(t)
	dice := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // The seed makes a failure repeatable.
	head := edit(t, l, withCalls(600))
	for len(head.Active.Calls) > 0 {
		head = edit(t, l, func(head *session.Head) {
			withCalls(dice.IntN(3))(head)
			calls := head.Active.Calls
			for range dice.IntN(20) {
				calls[dice.IntN(len(calls))].Attempts++
			}
			for range min(len(calls), dice.IntN(16)) {
				i := dice.IntN(len(calls))
				calls = slices.Delete(calls, i, i+1)
			}
			head.Active.Calls = append([]session.Call(nil), calls...)
		})
		for _, process := range []*Ledger{l, New(l.db)} {
			read, err := process.Head(t.Context(), ref)
			require.NoError(t, err)
			require.Equal(t, head.Active.Calls, read.Active.Calls)
		}
		record, err := l.db.Items.Get(t.Context(), headKey(ref))
		require.NoError(t, err)
		require.Less(t, len(record.Data), 8<<10)
	}
	assert.Empty(t, itemsOf(t, l, head, callPageKind))
}

func TestAHeadWaitsForPagesThatAreNotVisibleYet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, items := open(t)
		head := edit(t, l, withCalls(600))
		items.sort = keyOf(head, callPageKind, db.Ordinal(1)).Sort
		items.until = time.Now().Add(100 * time.Millisecond)
		read, err := New(l.db).Head(t.Context(), ref)
		require.NoError(t, err)
		assert.Equal(t, head.Active.Calls, read.Active.Calls)

		items.until = time.Now().Add(time.Hour)
		_, err = New(l.db).Head(t.Context(), ref)
		assert.ErrorIs(t, err, errPagesMissing)
	})
}

func TestAChangeToAnyFieldOfACallIsSeen(t *testing.T) {
	var call session.Call
	var changeEach func(name string, value reflect.Value)
	changeEach = func(name string, value reflect.Value) {
		switch {
		case value.Type() == reflect.TypeFor[time.Time]():
			value.Set(reflect.ValueOf(time.Now()))
		case value.Kind() == reflect.Struct:
			for field, inner := range value.Fields() {
				changeEach(field.Name, inner)
			}
			return
		case value.Kind() == reflect.Slice:
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		case value.Kind() == reflect.String:
			value.SetString("x")
		case value.Kind() == reflect.Bool:
			value.SetBool(true)
		default:
			value.SetInt(1)
		}
		assert.False(t, call.Equal(&session.Call{}), "Equal ignores %s, so a change to it would not be stored", name)
		value.SetZero()
	}
	changeEach("", reflect.ValueOf(&call).Elem())
	assert.True(t, call.Equal(&session.Call{}))
}

func textsFrom(t *testing.T, l *Ledger, head session.Head, from int64) (texts []string) {
	reader, err := l.CachedReader(t.Context(), head, from)
	require.NoError(t, err)
	for ev, err := range reader.Events(t.Context(), from, head.Seq+10) {
		require.NoError(t, err)
		texts = append(texts, ev.Payload.(event.Message).Text)
	}
	return texts
}

func TestALargeCommitIsSplitAndReadsBackWhole(t *testing.T) {
	l, _ := open(t)
	texts := slices.Repeat([]string{strings.Repeat("x", 500)}, 5000)
	texts[7] = strings.Repeat("y", 2*db.MaxInlineBytes)
	head := edit(t, l, nil, texts...)
	assert.Equal(t, texts, textsFrom(t, l, head, 1))
	assert.Len(t, itemsOf(t, l, head, eventsKind), maxBatches)
	backward, err := seqs(l.EventsBackward(t.Context(), head, 1, 4000))
	require.NoError(t, err)
	assert.Len(t, backward, 4000)
}

func TestOnlyARecordThatAnOlderReleaseWouldMisreadHasFormatTwo(t *testing.T) {
	l, _ := open(t)
	edit(t, l, nil, "small")
	head := edit(t, l, nil, strings.Repeat("y", 2*db.MaxInlineBytes))
	records := itemsOf(t, l, head, eventsKind)
	for _, calls := range []int{maxCallsInHead, 1} {
		edit(t, l, withCalls(calls))
		record, err := l.db.Items.Get(t.Context(), headKey(ref))
		require.NoError(t, err)
		records = append(records, record)
	}
	for i, format := range []int{1, 2, 1, 2} {
		assert.Contains(t, string(records[i].Data), fmt.Sprintf(`{"format":%d,`, format))
	}
}

func TestTheCacheFollowsOtherWritersOlderHeadsAndNewIncarnations(t *testing.T) {
	l, _ := open(t)
	other := New(l.db)
	older := edit(t, l, nil, "a", "b")
	assert.Equal(t, []string{"a", "b"}, textsFrom(t, l, older, 1))
	head := edit(t, other, nil, "c")
	assert.Equal(t, []string{"b", "c"}, textsFrom(t, l, head, 2))
	assert.Equal(t, []string{"a", "b", "c"}, textsFrom(t, l, head, 1))
	assert.Equal(t, []string{"a", "b"}, textsFrom(t, l, older, 1))

	previewed := head
	previewed.Seq++
	never, err := event.New(previewed.Seq, time.Time{}, "", event.Message{Text: "never stored"})
	require.NoError(t, err)
	previewed.Tail = []event.Event{never}
	assert.Equal(t, []string{"c", "never stored"}, textsFrom(t, l, previewed, 3))
	assert.Equal(t, []string{"c", "d"}, textsFrom(t, l, edit(t, other, nil, "d"), 3))

	reopened := edit(t, other, func(head *session.Head) { *head = session.Head{Ref: ref, Incarnation: 2} }, "1", "2", "3")
	assert.Equal(t, []string{"3"}, textsFrom(t, l, reopened, 3))
}

func TestTheCacheKeepsWithinItsBounds(t *testing.T) {
	w := newWindows()
	headOf := func(i int) session.Head { return session.Head{Incarnation: i} }
	for i := range 100 {
		w.put(headOf(i), []Decoded{{Bytes: 1 << 20}})
	}
	w.put(headOf(99), []Decoded{{Bytes: allWindowsBytes}})
	assert.Equal(t, allWindowsBytes-1<<20, w.bytes)
	assert.Nil(t, w.get(headOf(99)))
	for i := range 2 * maxWindows {
		w.put(headOf(i), []Decoded{{Bytes: 1}})
	}
	assert.Equal(t, maxWindows, w.bytes)
}
