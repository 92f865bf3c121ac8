package session

import (
	"fmt"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// maxRedeliveryDelay caps the back-off for work that nobody picks up.
const maxRedeliveryDelay = 15 * time.Minute

// Worker is a kind of worker, each with a queue of its own.
type Worker string

// The workers.
const (
	StreamWorker Worker = "stream"
	// ChildWorker is a stream worker that can run child processes.
	ChildWorker  Worker = "child"
	ToolWorker   Worker = "tool"
	JobWorker    Worker = "usage"
	NotifyWorker Worker = "notify"
)

// Wake asks a worker to look at a session. Losing, repeating or reordering one is harmless.
type Wake struct {
	Worker Worker `json:"worker"`
	Ref
	// Item is the call, the job or the delivery. A stream worker acts on none but UnloadItem.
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

// Redelivery says when to repeat wake-ups that nobody has acted on.
type Redelivery struct {
	At    time.Time `json:"at"`
	Count int       `json:"count,omitzero"`
}

// Wants returns a wake-up for each piece of work that has no worker.
func (h Head) PendingWakes() []Wake {
	var wakes []Wake
	if job := h.streamWork(); job != "" {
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
	times := []time.Time{h.Redelivery.At, h.Stream.Lease.Until}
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

// wakeNewWork sends a wake-up for what this change has made wanted, and arms the redelivery in case that is lost.
func (c *change) wakeNewWork(before Head) {
	wants := c.PendingWakes()
	woken := before.PendingWakes()
	if len(wants) == 0 {
		c.Redelivery = Redelivery{}
	}
	for _, wake := range wants {
		if c.wakeAll || !slices.Contains(woken, wake) {
			c.wakes = append(c.wakes, wake)
			c.Redelivery = c.env().firstRedelivery(wake.NotBefore)
		}
	}
}

func (env Env) firstRedelivery(notBefore time.Time) Redelivery {
	if notBefore.Before(env.Now) {
		notBefore = env.Now
	}
	return Redelivery{At: notBefore.Add(env.Lease)}
}

// repeat reports whether wake-ups are overdue. It does so less and less often, so that a backlog is not made worse.
func (n *Redelivery) repeat(env Env) bool {
	if n.At.IsZero() || env.Now.Before(n.At) {
		return false
	}
	*n = Redelivery{At: env.Now.Add(backoff(env.Lease, 2, n.Count, maxRedeliveryDelay)), Count: n.Count + 1}
	return true
}

func (c *change) redelivery(redelivery *Redelivery, wakes ...Wake) (repeated bool) {
	repeated = len(wakes) > 0 && redelivery.repeat(c.env())
	if repeated {
		for _, wake := range wakes {
			wake.Repeats = redelivery.Count
			c.wakes = append(c.wakes, wake)
		}
	}
	return repeated
}

// Tick lets time pass: it ends what has expired and repeats the wake-ups that seem lost.
type Tick struct{}

func (Tick) apply(c *change) error {
	woken := c.PendingWakes()
	if err := c.expire(); err != nil {
		return err
	}
	c.redelivery(
		&c.Redelivery,
		slices.DeleteFunc(c.PendingWakes(), func(wake Wake) bool { return !slices.Contains(woken, wake) })...)
	return nil
}

// RetryNow is a person's redelivery: it ends what has expired, cuts short a pause between tries, and repeats the wake-ups.
// It takes no lease that is still good, so it can repeat no side effect.
type RetryNow struct{ TurnID string }

func (in RetryNow) apply(c *change) error {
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
	c.wakeAll = true
	return nil
}

func (c *change) expire() error {
	if c.Stream.Lease.expired(c.now) {
		c.Stream.Lease = Lease{}
		c.Stream.Step = 0
		if c.Active != nil && c.Active.Pin.Mode == ResidentChild && c.Active.InFlight {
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
	return c.endTurn(c.Active.ID, c.failingAfterRetries(event.CodeTimeout, message))
}
