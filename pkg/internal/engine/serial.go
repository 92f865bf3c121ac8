package engine

import "time"

// SerialExecutor runs tasks one at a time, with no goroutine of its own. A goroutine that waited between commits would
// keep their deep stack, which costs about 18 MB for each thousand streaming turns.
type SerialExecutor struct {
	// busy is a lock. It is not a mutex, because the clock of testing/synctest stands still while anything waits for
	// one.
	busy  chan struct{}
	timer *time.Timer
}

// NewSerialExecutor returns an idle executor.
func NewSerialExecutor() *SerialExecutor { return &SerialExecutor{busy: make(chan struct{}, 1)} }

// Do runs a task, once no other is running.
func (e *SerialExecutor) Do(task func()) {
	e.busy <- struct{}{}
	defer func() { <-e.busy }()
	task()
}

// Later runs a task after a delay, unless one is already scheduled. Only a running task may call it.
func (e *SerialExecutor) Later(delay time.Duration, task func()) {
	if e.timer != nil {
		return
	}
	var own *time.Timer
	own = time.AfterFunc(delay, func() {
		e.Do(func() {
			if e.timer == own {
				e.timer = nil
				task()
			}
		})
	})
	e.timer = own
}

// Cancel drops the scheduled task. Only a running task may call it.
func (e *SerialExecutor) Cancel() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}
