package engine

import (
	"context"
	"sync"

	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// watchers tells readers in this process about its own writes, so that the embedded server need not poll.
type watchers struct {
	mu        sync.Mutex
	bySession map[session.Ref]map[chan struct{}]Filter
}

// Filter says whether a write that leaves this head should signal a watch. A nil Filter passes every write.
type Filter func(*session.Head) bool

// Watch signals after each write that this engine makes to a session, until stop is called.
func (e *Engine) Watch(ref session.Ref, matters Filter) (changed chan struct{}, stop func()) {
	w := &e.watchers
	signal := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bySession == nil {
		w.bySession = map[session.Ref]map[chan struct{}]Filter{}
	}
	if w.bySession[ref] == nil {
		w.bySession[ref] = map[chan struct{}]Filter{}
	}
	w.bySession[ref][signal] = matters
	return signal, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.bySession[ref], signal)
		if len(w.bySession[ref]) == 0 {
			delete(w.bySession, ref)
		}
	}
}

func (w *watchers) notify(head *session.Head) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for signal, matters := range w.bySession[head.Ref] {
		if matters == nil || matters(head) {
			Signal(signal)
		}
	}
}

// Signal signals a watch, unless it has a signal waiting.
func Signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// PublishDeltas stores a batch of text deltas and tells the watchers.
func (e *Engine) PublishDeltas(
	ctx context.Context,
	head session.Head,
	place ledger.DeltaPosition,
	deltas []ledger.Delta,
) error {
	defer e.watchers.notify(&head)
	// Waiting out a throttled store would hold up the answer, which will bring the same text.
	return e.Ledger.AppendDeltas(db.WithPatience(ctx, 0), head, place, deltas)
}
