package ledger

import (
	"bytes"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

// These bound the memo to some 6 MiB.
const (
	memoRecords  = 512
	maxMemoBytes = 4 << 10
)

// memo has the values behind the latest heads, turns and events that this process wrote. Each step of a turn reads
// those of the step before. A value stands in only for the very bytes that it was encoded to, so none is ever stale.
type memo struct{ *lru.Cache[store.Key, encoded] }

type encoded struct {
	data  []byte
	value any
}

// Memoized makes the ledger spare itself the decoding of what it has just written. It is for a process that does every step.
func (l *Ledger) Memoized() *Ledger {
	l.memo.Cache, _ = lru.New[store.Key, encoded](memoRecords)
	return l
}

func (m memo) note(item store.Item, value any) {
	if m.Cache != nil && len(item.Data) <= maxMemoBytes && bytes.HasPrefix(item.Data, inlineStart) {
		if own := copyOf(value); own != nil {
			m.Add(item.Key, encoded{item.Data, own})
		}
	}
}

func copyOf(value any) any {
	switch value := value.(type) {
	case session.Head:
		return value.Clone()
	case *session.Turn:
		return value.Clone()
	case []session.Event:
		return value
	}
	return nil
}

func (m memo) recall(record store.Record, into any) bool {
	known, ok := m.find(record.Key)
	if !ok || !bytes.Equal(known.data, record.Data) {
		return false
	}
	switch into := into.(type) {
	case *session.Head:
		*into = known.value.(session.Head).Clone()
	case *session.Turn:
		*into = known.value.(session.Turn).Clone()
	case *[]session.Event:
		*into = known.value.([]session.Event)
	default:
		return false
	}
	return true
}

// events returns the latest stored events, back to one, if it has them all. Those of a commit never change.
func (m memo) events(head session.Head, from, stored int64) (_ []session.Event, whole bool) {
	var commits [][]session.Event
	for next := stored; next >= from; next = commits[len(commits)-1][0].Seq - 1 {
		known, ok := m.find(keyOf(head, eventsKind, ordinal(next)))
		if !ok || len(commits) == commitsPerRead {
			return nil, false
		}
		commits = append(commits, known.value.([]session.Event))
	}
	slices.Reverse(commits)
	return slices.Concat(commits...), true
}

func (m memo) find(key store.Key) (encoded, bool) {
	if m.Cache == nil {
		return encoded{}, false
	}
	return m.Peek(key)
}
