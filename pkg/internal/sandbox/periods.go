package sandbox

import (
	"slices"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// asAt moves a call's counters to the periods of another time. The engine's own clock would put a month's calls in one.
func (s *Sandbox) asAt(terms session.Terms, at time.Time) session.Terms {
	if at.IsZero() {
		return terms
	}
	terms.Limits = slices.Clone(terms.Limits)
	for i, limit := range terms.Limits {
		terms.Limits[i].Subject = ids.Digest(limit.Subject, limit.Period.Start(at).String())
		terms.Limits[i].Period = ""
	}
	if wide := terms.Dedupe; wide != nil {
		const longerThanAnyReplay = 365 * 24 * time.Hour
		id := ids.Digest(wide.ID, s.windows.since(*wide, at).String())
		terms.Dedupe = &session.WideDedupe{ID: id, For: longerThanAnyReplay}
	}
	return terms
}

// dedupeWindows knows since when each dedupe key has been held.
type dedupeWindows struct {
	mu     sync.Mutex
	starts map[string]time.Time
}

func (w *dedupeWindows) since(key session.WideDedupe, at time.Time) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.starts == nil {
		w.starts = map[string]time.Time{}
	}
	if !at.Before(w.starts[key.ID].Add(key.For)) {
		w.starts[key.ID] = at
	}
	return w.starts[key.ID]
}
