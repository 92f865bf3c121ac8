package ledger

import (
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// This file keeps the latest events of recent sessions decoded, so that each step of a turn reads only what is new.
//
// A window cannot be wrong, whoever else writes. A stored event never changes, and a window holds only stored events of
// one incarnation of one session. Each reader brings a head that it has just read, which says which events exist.

const (
	maxWindows = 1024
	// allWindowsBytes bounds the cache, unless LimitCache has lowered that. One window may take half of it.
	allWindowsBytes = 48 << 20
)

// CachedReader returns a reader that has the events from one on in memory. It reads those that the cache lacks.
func (l *Ledger) CachedReader(ctx context.Context, head session.Head, from int64) (*Reader, error) {
	from = max(from, 1)
	// The head's own events are left out, since those of a deferred claim are not stored yet.
	last := head.Seq - int64(len(head.Tail))
	reader := l.Reader(head)
	var known []Decoded
	if cached := l.windows.get(head); holds(cached, from) && from <= last {
		known = cached[from-cached[0].Seq:]
		known = known[:min(int64(len(known)), last-from+1)]
	}
	var added []Decoded
	for ev, err := range reader.Events(ctx, from+int64(len(known)), last) {
		if err != nil {
			return nil, err
		}
		added = append(added, ev)
	}
	reader.window = known
	if len(added) > 0 {
		reader.window = slices.Concat(known, added)
		l.windows.put(head, reader.window)
	}
	return reader, nil
}

// windowKey has the creation time too, in case the store was restored from a backup under a running process.
type windowKey struct {
	session.Ref
	incarnation int
	createdAt   int64
}

func windowKeyOf(head session.Head) windowKey {
	return windowKey{head.Ref, head.Incarnation, head.CreatedAt.UnixMilli()}
}

type window struct {
	events []Decoded
	bytes  int
}

// windows drops the least recently used, to keep within a count and a size.
type windows struct {
	mu              sync.Mutex
	recent          *simplelru.LRU[windowKey, window]
	bytes, maxBytes int
}

// LimitCache makes the cache smaller, for a process with little memory. Call it before any read.
func (l *Ledger) LimitCache(bytes int) { l.windows.maxBytes = min(bytes, allWindowsBytes) }

func newWindows() *windows {
	w := &windows{maxBytes: allWindowsBytes}
	w.recent, _ = simplelru.NewLRU(maxWindows, func(_ windowKey, dropped window) { w.bytes -= dropped.bytes })
	return w
}

func (w *windows) get(head session.Head) []Decoded {
	w.mu.Lock()
	defer w.mu.Unlock()
	found, _ := w.recent.Get(windowKeyOf(head))
	return found.events
}

func (w *windows) put(head session.Head, events []Decoded) {
	bytes := 0
	for i := range events {
		bytes += events[i].Bytes
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent.Remove(windowKeyOf(head))
	if bytes > w.maxBytes/2 {
		return
	}
	w.recent.Add(windowKeyOf(head), window{events, bytes})
	w.bytes += bytes
	for w.bytes > w.maxBytes {
		w.recent.RemoveOldest()
	}
}

func (w *windows) forget(head session.Head) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.recent.Remove(windowKeyOf(head))
}
