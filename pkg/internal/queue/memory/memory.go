// Package memory delivers wake-ups inside one process. Wake-ups that are lost when the process exits are sent again,
// from the due times in the store.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Queue holds the wake-ups of every kind of worker.
type Queue struct {
	mu    sync.Mutex
	lanes map[session.Lane]*lane
}

type lane struct {
	waiting []session.Wake
	arrived chan struct{}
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
		q.lanes[name] = &lane{arrived: make(chan struct{}, 1)}
	}
	return q.lanes[name]
}

func (q *Queue) push(wake session.Wake) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := q.lane(wake.Lane())
	lane.waiting = append(lane.waiting, wake)
	select {
	case lane.arrived <- struct{}{}:
	default:
	}
}

func (q *Queue) take(name session.Lane) ([]session.Wake, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := q.lane(name)
	wakes := lane.waiting
	lane.waiting = nil
	return wakes, lane.arrived
}

// Consume handles one lane's wake-ups, limit at a time, until ctx ends and the handlers have returned.
// They run in workCtx, which may outlive ctx.
func (q *Queue) Consume(ctx, workCtx context.Context, name session.Lane, limit int, handle queue.Handler) {
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, limit)
	for {
		wakes, arrived := q.take(name)
		for _, wake := range wakes {
			select {
			case slots <- struct{}{}:
			case <-ctx.Done():
			}
			if ctx.Err() != nil {
				return
			}
			running.Go(func() {
				defer func() { <-slots }()
				_ = handle.Guarded(workCtx, wake)
			})
		}
		select {
		case <-arrived:
		case <-ctx.Done():
			return
		}
	}
}
