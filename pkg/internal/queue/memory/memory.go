// Package memory delivers wake-ups inside one process. Those that die with it are restored from due times.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// keptHandlers is how many of a lane's goroutines stay for the next wake-up, since growing a new one's stack costs a
// twentieth of a turn. The rest end, so that a burst does not leave its stacks behind.
const keptHandlers = 64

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

// lane needs q.mu held.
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
// They run in lasts, which may outlive ctx.
func (q *Queue) Consume(ctx, lasts context.Context, name session.Lane, limit int, handle queue.Handler) {
	var running sync.WaitGroup
	defer running.Wait()
	slots, next, started := make(chan struct{}, limit), make(chan session.Wake), 0
	defer close(next)
	work := func(wake session.Wake, stays bool) {
		for more := true; more; wake, more = <-next {
			_ = handle.Guarded(lasts, wake)
			if <-slots; !stays {
				return
			}
		}
	}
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
			select {
			case next <- wake:
			default:
				started++
				stays := started <= keptHandlers
				running.Go(func() { work(wake, stays) })
			}
		}
		select {
		case <-arrived:
		case <-ctx.Done():
			return
		}
	}
}
