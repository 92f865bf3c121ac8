package session

import (
	"fmt"
	"slices"
	"time"
)

// maxNudgeDelay caps the back-off for work that nobody picks up.
const maxNudgeDelay = 15 * time.Minute

// Worker is a kind of worker, each with a queue of its own.
type Worker string

// The workers.
const (
	StreamWorker Worker = "stream"
	// ChildWorker is a stream worker that can run child processes.
	ChildWorker  Worker = "child"
	ToolWorker   Worker = "tool"
	UsageWorker  Worker = "usage"
	NotifyWorker Worker = "notify"
)

// Wake asks a worker to look at a session. Losing, repeating or reordering one is harmless.
type Wake struct {
	Worker Worker `json:"worker"`
	Ref
	// Item is the call, the chore or the notice. A stream worker acts on none but UnloadItem.
	Item string `json:"item,omitzero"`
	// Catalogue, in place of a session, asks which tools a source has, or how a provider is.
	Catalogue string `json:"catalogue,omitzero"`
	// Batch sends it down its worker's batch lane.
	Batch     bool      `json:"batch,omitzero"`
	NotBefore time.Time `json:"-"`
	// Repeats counts how often the reconciler has had to send it.
	Repeats int `json:"-"`
}

// Lane is a queue of wake-ups.
type Lane struct {
	Worker Worker
	Batch  bool
}

// Lane is the queue that the wake-up goes to.
func (w Wake) Lane() Lane { return Lane{w.Worker, w.Batch} }

// Nudge says when to repeat wake-ups that nobody has acted on.
type Nudge struct {
	At    time.Time `json:"at"`
	Count int       `json:"count,omitzero"`
}

// Wants returns a wake-up for each piece of work that has no worker.
func (h Head) Wants() []Wake {
	var wakes []Wake
	if job := h.streamJob(); job != "" {
		wakes = append(wakes, Wake{Worker: h.streamWorker(), Ref: h.Ref, Item: job, NotBefore: h.Stream.NotBefore})
	}
	ready := h.Calls(Ready)
	for _, call := range ready[:min(len(ready), h.freeSlots())] {
		wakes = append(wakes, Wake{Worker: ToolWorker, Ref: h.Ref, Item: call.ID})
	}
	for _, call := range h.Calls(Retrying) {
		wakes = append(wakes, Wake{Worker: ToolWorker, Ref: h.Ref, Item: call.ID, NotBefore: call.NotBefore})
	}
	for i := range wakes {
		wakes[i].Batch = h.batch()
	}
	return wakes
}

// DueAt is the time by which something should have happened. It is zero for an idle session.
func (h Head) DueAt() time.Time {
	times := []time.Time{h.Nudge.At, h.Stream.Lease.Until}
	if h.Active != nil {
		times = append(times, h.Active.Deadline)
		for _, call := range h.Active.Calls {
			times = append(times, call.ExpiresAt, call.Lease.Until)
		}
	}
	times = slices.DeleteFunc(times, time.Time.IsZero)
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// wakeNewWork sends a wake-up for what this change has made wanted, and arms the nudge in case that is lost.
func (c *change) wakeNewWork(before Head) {
	wants, woken := c.Wants(), before.Wants()
	if len(wants) == 0 {
		c.Nudge = Nudge{}
	}
	for _, wake := range wants {
		if c.roused || !slices.Contains(woken, wake) {
			c.wakes = append(c.wakes, wake)
			c.Nudge = c.env().firstNudge(wake.NotBefore)
		}
	}
}

func (env Env) firstNudge(notBefore time.Time) Nudge {
	if notBefore.Before(env.Now) {
		notBefore = env.Now
	}
	return Nudge{At: notBefore.Add(env.Lease)}
}

// repeat reports whether wake-ups are overdue. It does so less and less often, so that a backlog is not made worse.
func (n *Nudge) repeat(env Env) bool {
	if n.At.IsZero() || env.Now.Before(n.At) {
		return false
	}
	*n = Nudge{At: env.Now.Add(backoff(env.Lease, 2, n.Count, maxNudgeDelay)), Count: n.Count + 1}
	return true
}

func (c *change) nudge(nudge *Nudge, wakes ...Wake) (repeated bool) {
	if repeated = len(wakes) > 0 && nudge.repeat(c.env()); repeated {
		for _, wake := range wakes {
			wake.Repeats = nudge.Count
			c.wakes = append(c.wakes, wake)
		}
	}
	return repeated
}

// Tick lets time pass: it ends what has expired and repeats the wake-ups that seem lost.
type Tick struct{}

func (Tick) apply(c *change) error {
	woken := c.Wants()
	if err := c.expire(); err != nil {
		return err
	}
	c.nudge(&c.Nudge, slices.DeleteFunc(c.Wants(), func(wake Wake) bool { return !slices.Contains(woken, wake) })...)
	return nil
}

// Rouse is a person's nudge: it ends what has expired, cuts short a pause between tries, and repeats the wake-ups.
// It takes no lease that is still good, so it can repeat no side effect.
type Rouse struct{ TurnID string }

func (in Rouse) apply(c *change) error {
	if _, err := c.peekTurn(in.TurnID); err != nil || !c.unfinished(in.TurnID) {
		return err
	}
	if err := c.expire(); err != nil {
		return err
	}
	if c.Active != nil && c.Active.Deadline.IsZero() {
		c.Active.TimeLeft += c.nextTry().Sub(c.now)
	}
	c.Stream.NotBefore = time.Time{}
	for _, call := range c.Calls(Retrying) {
		c.Call(call.ID).NotBefore = time.Time{}
	}
	c.roused = true
	return nil
}

func (c *change) expire() error {
	if c.Stream.Lease.expired(c.now) {
		c.Stream.Lease, c.Stream.Step = Lease{}, 0
		if c.Active != nil && c.Active.Pin.Resident && c.Active.InFlight {
			return c.loseChild()
		}
		if c.Active != nil {
			c.Active.Recoveries++
		}
	}
	c.expireCalls()
	if !c.Active.timedOut(c.now) {
		return nil
	}
	message := "the turn ran past its agent's turn_timeout"
	if call := c.pickedUpCall(); call != nil {
		message += fmt.Sprintf("; workers could not start the tool %q, and the tool worker's logs say why", call.Name)
	}
	return c.endTurn(c.Active.ID, c.givingUp(CodeTimeout, message))
}
