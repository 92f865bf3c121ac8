package engine

import "time"

// Errand runs a worker's side tasks one at a time. A goroutine for them would keep a commit's deep stack while it waits,
// which for a thousand turns is most of the server's memory.
type Errand struct {
	// busy is not a mutex, since a simulated clock stands still while anything waits for one.
	busy  chan struct{}
	timer *time.Timer
}

// NewErrand returns one with nothing to do.
func NewErrand() *Errand { return &Errand{busy: make(chan struct{}, 1)} }

// Do runs a task, once no other is running.
func (e *Errand) Do(task func()) {
	e.busy <- struct{}{}
	defer func() { <-e.busy }()
	task()
}

// Later has a task done after a delay, unless one is already waiting for that. Only a task may call it.
func (e *Errand) Later(delay time.Duration, task func()) {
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

// Cancel drops the task that is waiting. Only a task may call it.
func (e *Errand) Cancel() {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
}
