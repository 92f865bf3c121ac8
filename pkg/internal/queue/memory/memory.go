// Package memory delivers wake-ups inside one process. Those that die with it are restored from due times.
package memory

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Queue holds the wake-ups of every kind of worker.
type Queue struct {
	mu    sync.Mutex
	lanes map[session.Worker]*lane
}

type lane struct {
	waiting []session.Wake
	arrived chan struct{}
}

// New returns an empty queue.
func New() *Queue { return &Queue{lanes: map[session.Worker]*lane{}} }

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

// lane needs q.mu held.
func (q *Queue) lane(worker session.Worker) *lane {
	if q.lanes[worker] == nil {
		q.lanes[worker] = &lane{arrived: make(chan struct{}, 1)}
	}
	return q.lanes[worker]
}

func (q *Queue) push(wake session.Wake) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := q.lane(wake.Worker)
	lane.waiting = append(lane.waiting, wake)
	select {
	case lane.arrived <- struct{}{}:
	default:
	}
}

func (q *Queue) take(worker session.Worker) ([]session.Wake, <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lane := q.lane(worker)
	wakes := lane.waiting
	lane.waiting = nil
	return wakes, lane.arrived
}

// Consume handles one kind of worker's wake-ups, limit at a time, until ctx ends and the handlers have returned.
func (q *Queue) Consume(ctx context.Context, worker session.Worker, limit int, handle queue.Handler) {
	var running sync.WaitGroup
	defer running.Wait()
	slots := make(chan struct{}, limit)
	for {
		wakes, arrived := q.take(worker)
		for _, wake := range wakes {
			select {
			case slots <- struct{}{}:
			case <-ctx.Done():
				return
			}
			running.Go(func() {
				defer func() { <-slots }()
				if err := handle.Guarded(ctx, wake); err != nil && ctx.Err() == nil {
					slog.ErrorContext(ctx, "a worker failed; the reconciler will retry", "wake", wake, "error", err)
				}
			})
		}
		select {
		case <-arrived:
		case <-ctx.Done():
			return
		}
	}
}
