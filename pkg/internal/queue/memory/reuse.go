package memory

import (
	"context"
	"time"
)

// idleTime is how long a goroutine waits for another task. It is short, so that a burst leaves no stacks behind.
const idleTime = 100 * time.Millisecond

// idleGoroutines hands a task to a goroutine that has finished another. A new one would first have to grow its stack,
// which is copied each time that it doubles.
type idleGoroutines chan func()

// run never blocks. It starts a goroutine if none is idle.
func (idle idleGoroutines) run(ctx context.Context, task func()) {
	select {
	case idle <- task:
	default:
		go idle.work(ctx, task)
	}
}

func (idle idleGoroutines) work(ctx context.Context, task func()) {
	for {
		task()
		select {
		case task = <-idle:
		case <-time.After(idleTime):
			return
		case <-ctx.Done():
			return
		}
	}
}
