package session

import (
	"slices"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// maxRedeliveryDelay caps the back-off for work that nobody picks up.
const maxRedeliveryDelay = 15 * time.Minute

// Worker is a kind of worker, each with a queue of its own.
type Worker string

// The workers.
const (
	StreamWorker Worker = "stream"
	// ChildWorker is a stream worker that can run child processes.
	ChildWorker Worker = "child"
	ToolWorker  Worker = "tool"
	// JobWorker runs background jobs. Its queue is named for the most common one.
	JobWorker    Worker = "usage"
	NotifyWorker Worker = "notify"
)

// Wake asks a worker to look at a session. Losing, repeating or reordering one is harmless.
type Wake struct {
	Worker Worker `json:"worker"`
	Ref
	// Item is the id of the call, job or delivery. For a stream worker it is UnloadItem, or else only a hint of the turn.
	Item string `json:"item,omitzero"`
	// Catalogue is set in place of a session. It asks the worker to list a source's tools, or to check a provider.
	Catalogue string `json:"catalogue,omitzero"`
	// Checkup is set in place of a session. The worker checks what it depends on, and stores that under this id.
	Checkup string `json:"checkup,omitzero"`
	// BatchID is set in place of a session. It asks the job worker to move that batch on.
	BatchID string `json:"batch_id,omitzero"`
	// ErasureID is set in place of a session. It asks the job worker to go on erasing a user.
	ErasureID string `json:"erasure_id,omitzero"`
	// Batch sends it down its worker's batch lane.
	Batch     bool      `json:"batch,omitzero"`
	NotBefore time.Time `json:"-"`
	// Destination is the tool or the notification target that the work is for. The embedded server gives each only a
	// share of its workers.
	Destination string `json:"-"`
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
	// NotBefore is set while the wake-up is too far off for a queue.
	NotBefore time.Time `json:"not_before,omitzero"`
}

// PendingWakes returns a wake-up for each piece of work that has no worker.
func (h Head) PendingWakes() []Wake {
	wakes := h.StreamWake()
	free := h.freeSlots()
	toolWake := func(call *Call) Wake {
		return Wake{
			Worker: ToolWorker, Ref: h.Ref, Item: call.ID, Destination: call.Name, Batch: h.IsBatch(), NotBefore: call.NotBefore,
		}
	}
	for call := range h.callsIn(Ready) {
		if free <= 0 {
			break
		}
		free--
		wakes = append(wakes, toolWake(call))
	}
	for call := range h.callsIn(Retrying, AwaitingCheck) {
		wakes = append(wakes, toolWake(call))
	}
	return wakes
}

// StreamWake returns the wake-up for a stream worker, if one is wanted.
func (h Head) StreamWake() []Wake {
	job := h.streamWork()
	if job == "" {
		return nil
	}
	return []Wake{{Worker: h.streamWorker(), Ref: h.Ref, Item: job, Batch: h.IsBatch(), NotBefore: h.Stream.NotBefore}}
}

// DueAt is when the reconciler must next look at the session. It is zero for an idle one.
func (h Head) DueAt() time.Time {
	due := earlier(h.Redelivery.At, h.Stream.Lease.Until)
	if h.Active != nil {
		due = earlier(due, h.Active.Deadline)
	}
	open := h.OpenCalls()
	for i := range open {
		due = earlier(due, earlier(open[i].ExpiresAt, open[i].Lease.Until))
	}
	return due
}

// earlier takes a zero time to mean never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// wakeNewWork sends a wake-up for the work that this change has added, and schedules a redelivery in case that is lost.
func (c *change) wakeNewWork(before Head) {
	wants := c.PendingWakes()
	woken := before.PendingWakes()
	if len(wants) == 0 {
		c.Redelivery = Redelivery{}
	}
	for _, wake := range wants {
		if c.wakeAll || !slices.Contains(woken, wake) {
			c.wakes = append(c.wakes, wake)
			c.Redelivery = c.env().FirstRedelivery(wake.NotBefore)
		}
	}
}

// FirstRedelivery is for a wake-up that has just been sent. If that was too far off for a queue, it is sent again
// shortly before its time, so that it is not late.
func (env Env) FirstRedelivery(notBefore time.Time) Redelivery {
	if notBefore.Sub(env.Now) > stackspec.MaxDelay {
		return Redelivery{At: notBefore.Add(-stackspec.MaxDelay / 2), NotBefore: notBefore}
	}
	if notBefore.Before(env.Now) {
		notBefore = env.Now
	}
	return Redelivery{At: notBefore.Add(env.Lease)}
}

// Repeat reports whether wake-ups are overdue. It does so less and less often, so that a backlog is not made worse.
func (r *Redelivery) Repeat(env Env) bool {
	if r.At.IsZero() || env.Now.Before(r.At) {
		return false
	}
	if !r.NotBefore.IsZero() {
		*r = env.FirstRedelivery(r.NotBefore)
		return true
	}
	*r = Redelivery{At: env.Now.Add(backoff(env.Lease, 2, r.Count, maxRedeliveryDelay)), Count: r.Count + 1}
	return true
}

func (c *change) redeliver(redelivery *Redelivery, wakes ...Wake) (repeated bool) {
	repeated = len(wakes) > 0 && redelivery.Repeat(c.env())
	if repeated {
		for _, wake := range wakes {
			wake.Repeats = redelivery.Count
			c.wakes = append(c.wakes, wake)
		}
	}
	return repeated
}
