// Package memory delivers wake-ups inside one process. Wake-ups that are lost when the process exits are sent again,
// from the due times in the store.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/admit"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// maxWaiting is how many of a tenant's wake-ups wait in one lane, at about 500 bytes each. More are dropped, and the
// reconciler sends them again.
const maxWaiting = 50_000

// Queue holds the wake-ups of every kind of worker.
type Queue struct {
	mu    sync.Mutex
	lanes map[session.Lane]*lane
}

type lane struct {
	// waiting has the wake-ups that no handler has yet, by tenant. A repeat of one of them is dropped.
	waiting map[string]map[session.Wake]bool
	// submit is nil while the lane has no consumer.
	submit func(session.Wake)
}

// New returns an empty queue.
func New() *Queue { return &Queue{lanes: map[session.Lane]*lane{}} }

// Send never blocks.
func (q *Queue) Send(_ context.Context, wakes ...session.Wake) error {
	for _, wake := range wakes {
		if delay := time.Until(wake.NotBefore); delay > 0 {
			time.AfterFunc(delay, func() { q.push(wake) })
		} else {
			q.push(wake)
		}
	}
	return nil
}

// lane returns the named lane, and creates it if need be. The caller must hold q.mu.
func (q *Queue) lane(name session.Lane) *lane {
	if q.lanes[name] == nil {
		q.lanes[name] = &lane{waiting: map[string]map[session.Wake]bool{}}
	}
	return q.lanes[name]
}

func (q *Queue) push(wake session.Wake) {
	wake.NotBefore = time.Time{}
	wake.Repeats = 0
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lane(wake.Lane())
	if l.waiting[wake.Tenant] == nil {
		l.waiting[wake.Tenant] = map[session.Wake]bool{}
	}
	waiting := l.waiting[wake.Tenant]
	if waiting[wake] || len(waiting) == maxWaiting {
		return
	}
	waiting[wake] = true
	if l.submit != nil {
		l.submit(wake)
	}
}

// take moves a wake-up to its handler, and reports whether the lane still has a consumer. It comes before the handler
// reads anything, so a repeat is dropped only while the handler is sure to see its cause.
func (q *Queue) take(wake session.Wake, running *sync.WaitGroup) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lane(wake.Lane())
	if l.submit == nil {
		return false
	}
	delete(l.waiting[wake.Tenant], wake)
	if len(l.waiting[wake.Tenant]) == 0 {
		delete(l.waiting, wake.Tenant)
	}
	running.Add(1)
	return true
}

// Consume handles one lane's wake-ups, each in a slot of the pool, until ctx ends and the handlers have returned.
// They run in workCtx, which may outlive ctx.
func (q *Queue) Consume(ctx, workCtx context.Context, name session.Lane, slots *admit.Pool, handle queue.Handler) {
	var running sync.WaitGroup
	defer running.Wait()
	run := func(wake session.Wake, release func()) {
		// After the end the slot is kept, so that the rest of the backlog does not start only to stop.
		if ctx.Err() != nil || !q.take(wake, &running) {
			return
		}
		defer running.Done()
		defer release()
		_ = handle.Guarded(workCtx, wake)
	}
	idle := make(idleGoroutines)
	q.setConsumer(name, func(wake session.Wake) {
		key := admit.Key{Tenant: wake.Tenant, Destination: wake.Destination}
		slots.Submit(key, 1, func(release func()) {
			idle.run(ctx, func() { run(wake, release) })
		})
	})
	<-ctx.Done()
	q.setConsumer(name, nil)
}

func (q *Queue) setConsumer(name session.Lane, submit func(session.Wake)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lane(name)
	l.submit = submit
	if submit == nil {
		return
	}
	for _, waiting := range l.waiting {
		for wake := range waiting {
			submit(wake)
		}
	}
}
