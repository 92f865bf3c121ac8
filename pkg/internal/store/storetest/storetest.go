// Package storetest is the test suite that every store and every blob store must pass.
package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// Run tests the store that open returns, which must be empty each time.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, test := range map[string]func(*testing.T, store.Store){
		"ReadsWhatWasWritten":            readsWhatWasWritten,
		"GuardNeedsThePreviousVersion":   guardNeedsThePreviousVersion,
		"ConflictWritesNothing":          conflictWritesNothing,
		"OneOfManyRacingCommitsWins":     oneOfManyRacingCommitsWins,
		"QueryKeepsToItsRange":           queryKeepsToItsRange,
		"QueryReadsPastOneMegabyte":      queryReadsPastOneMegabyte,
		"ListsArePagedBothWays":          listsArePagedBothWays,
		"DueFollowsTheLatestWrite":       dueFollowsTheLatestWrite,
		"DueYieldsEachOfManyOnce":        dueYieldsEachOfManyOnce,
		"RefusesWhatDynamoDBWouldRefuse": refusesWhatDynamoDBWouldRefuse,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

// RunBlobs tests a blob store.
func RunBlobs(t *testing.T, blobs blob.Store) {
	_, err := blobs.Get(t.Context(), "a/missing")
	require.ErrorIs(t, err, blob.ErrNotFound)
	content := bytes.Repeat([]byte{0, 255, 'x'}, 2<<20)
	for range 2 {
		require.NoError(t, blobs.Put(t.Context(), "a/large", content))
	}
	stored, err := blobs.Get(t.Context(), "a/large")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, stored))
}

func key(sort string) store.Key { return store.Key{Partition: "p", Sort: sort} }

func put(sort string) store.Write {
	return store.Write{Item: store.Item{Key: key(sort), Data: []byte(sort)}}
}

func guarded(sort string, version int64) store.Write {
	write := put(sort)
	write.Version = version
	write.Guarded = true
	return write
}

func commit(t *testing.T, s store.Store, writes ...store.Write) {
	t.Helper()
	require.NoError(t, s.Commit(t.Context(), writes...))
}

func sorts(t *testing.T, s store.Store, r store.Range) (found []string) {
	t.Helper()
	records, err := s.Query(t.Context(), r)
	require.NoError(t, err)
	for _, record := range records {
		found = append(found, record.Sort)
	}
	return found
}

func everything(t *testing.T, s store.Store) []string {
	return sorts(t, s, store.Range{Partition: "p", From: "!", To: "~", Limit: 1000})
}

func readsWhatWasWritten(t *testing.T, s store.Store) {
	write := guarded("a", 1)
	write.Data = []byte{0, 255, '\n'}
	commit(t, s, write, put("b"))
	record, err := s.Get(t.Context(), key("a"))
	require.NoError(t, err)
	assert.Equal(t, store.Record{Key: key("a"), Version: 1, Data: write.Data}, record)

	commit(
		t,
		s,
		store.Write{Item: store.Item{Key: key("a")}, Delete: true},
		store.Write{Item: store.Item{Key: key("never")}, Delete: true},
	)
	_, err = s.Get(t.Context(), key("a"))
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func guardNeedsThePreviousVersion(t *testing.T, s store.Store) {
	for i, step := range []struct {
		version int64
		want    error
	}{{2, store.ErrConflict}, {1, nil}, {1, store.ErrConflict}, {3, store.ErrConflict}, {2, nil}, {2, store.ErrConflict}} {
		assert.ErrorIs(t, s.Commit(t.Context(), guarded("alone", step.version)), step.want, i)
		assert.ErrorIs(t, s.Commit(t.Context(), put("other"), guarded("together", step.version)), step.want, i)
	}
}

func conflictWritesNothing(t *testing.T, s store.Store) {
	commit(t, s, guarded("head", 1), guarded("turn", 1), put("kept"))
	err := s.Commit(
		t.Context(),
		guarded("head", 2),
		put("event"),
		store.Write{Item: store.Item{Key: key("kept")}, Delete: true},
		guarded("turn", 1),
	)
	require.ErrorIs(t, err, store.ErrConflict)
	assert.Equal(t, []string{"head", "kept", "turn"}, everything(t, s))
	commit(t, s, guarded("head", 2))
}

func oneOfManyRacingCommitsWins(t *testing.T, s store.Store) {
	const rounds = 5
	var wins atomic.Int64
	for version := range int64(rounds) {
		var racers sync.WaitGroup
		for racer := range 8 {
			racers.Go(func() {
				err := s.Commit(t.Context(), guarded("head", version+1), put(fmt.Sprint("event ", version, racer)))
				if !errors.Is(err, store.ErrConflict) && assert.NoError(t, err) {
					wins.Add(1)
				}
			})
		}
		racers.Wait()
	}
	assert.EqualValues(t, rounds, wins.Load())
	assert.Len(t, everything(t, s), rounds+1)
}

func queryKeepsToItsRange(t *testing.T, s store.Store) {
	elsewhere := put("b")
	elsewhere.Partition = "q"
	commit(t, s, put("Z"), put("a"), put("b"), put("b#1"), put("c"), put("d"), elsewhere)
	assert.Equal(t, []string{"Z", "a", "b", "b#1", "c", "d"}, everything(t, s))
	assert.Equal(t, []string{"b", "b#1", "c"}, sorts(t, s, store.Range{Partition: "p", From: "b", To: "c", Limit: 9}))
	assert.Equal(t, []string{"a", "b"}, sorts(t, s, store.Range{Partition: "p", From: "a", To: "c", Limit: 2}))
	assert.Equal(
		t,
		[]string{"c", "b#1"},
		sorts(t, s, store.Range{Partition: "p", From: "a", To: "c", Limit: 2, Descending: true}),
	)
	assert.Empty(t, sorts(t, s, store.Range{Partition: "p", From: "x", To: "y", Limit: 2}))
}

func queryReadsPastOneMegabyte(t *testing.T, s store.Store) {
	for i := range 6 {
		write := put(fmt.Sprint(i))
		write.Data = make([]byte, 250<<10)
		commit(t, s, write)
	}
	assert.Len(t, everything(t, s), 6)
}

func listsArePagedBothWays(t *testing.T, s store.Store) {
	listed := func(sort, list, order string) store.Write {
		write := put(sort)
		write.Partition = "of " + sort
		write.Listing = store.Listing{List: list, Order: order}
		return write
	}
	commit(
		t,
		s,
		listed("c", "l", "1"),
		listed("b", "l", "2"),
		listed("a", "l", "3"),
		listed("left", "l", "4"),
		listed("x", "other", "2"),
		put("y"),
	)
	commit(t, s, listed("left", "", ""))
	for page, want := range map[store.Page]string{
		{Limit: 9}: "c1b2a3", {Limit: 2}: "c1b2", {Limit: 2, After: "2"}: "a3", {Limit: 2, After: "3"}: "",
		{Limit: 2, Descending: true}: "a3b2", {Limit: 2, After: "2", Descending: true}: "c1",
	} {
		page.List = "l"
		entries, err := s.List(t.Context(), page)
		require.NoError(t, err)
		got := ""
		for _, entry := range entries {
			got += entry.Sort + entry.Order
		}
		assert.Equal(t, want, got, "%+v", page)
	}
}

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func dueAt(partition string, at time.Time) store.Write {
	return store.Write{Item: store.Item{Key: store.Key{Partition: partition, Sort: "head"}, Data: []byte("x"), Due: at}}
}

func duePartitions(t *testing.T, s store.Store, by time.Time) (found []string) {
	for key, err := range s.Due(t.Context(), by) {
		require.NoError(t, err)
		found = append(found, key.Partition)
	}
	return found
}

func dueFollowsTheLatestWrite(t *testing.T, s store.Store) {
	commit(
		t,
		s,
		dueAt("past", noon.Add(-time.Hour)),
		dueAt("now", noon),
		dueAt("soon", noon.Add(time.Second)),
		dueAt("never", time.Time{}),
	)
	assert.ElementsMatch(t, []string{"past", "now"}, duePartitions(t, s, noon))
	commit(t, s, dueAt("past", time.Time{}), dueAt("now", noon.Add(time.Hour)), dueAt("never", noon))
	assert.ElementsMatch(t, []string{"never"}, duePartitions(t, s, noon))
}

func dueYieldsEachOfManyOnce(t *testing.T, s store.Store) {
	var want []string
	for batch := range 6 {
		var writes []store.Write
		for i := range store.MaxWrites {
			want = append(want, fmt.Sprint(batch, "-", i))
			writes = append(writes, dueAt(want[len(want)-1], noon))
		}
		commit(t, s, writes...)
	}
	assert.ElementsMatch(t, want, duePartitions(t, s, noon))
}

func refusesWhatDynamoDBWouldRefuse(t *testing.T, s store.Store) {
	large := put("large")
	large.Data = make([]byte, store.MaxDataBytes+1)
	var many []store.Write
	for i := range store.MaxWrites + 1 {
		many = append(many, put(fmt.Sprint(i)))
	}
	for _, writes := range [][]store.Write{{large}, many, {put("twice"), put("twice")}, {}} {
		err := s.Commit(t.Context(), writes...)
		require.Error(t, err)
		assert.NotErrorIs(t, err, store.ErrConflict)
	}
	assert.Empty(t, everything(t, s))
}
