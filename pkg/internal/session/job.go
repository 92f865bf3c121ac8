package session

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	firstJobDelay = 2 * time.Second
	maxJobDelay   = 3 * time.Hour
	// usageTimeout is how long usage stays pending without an answer.
	usageTimeout = 24 * time.Hour
	// retireTimeout is longer than usageTimeout, because a provider session is deleted only after its usage is known.
	retireTimeout = 3 * usageTimeout
	forEver       = time.Duration(math.MaxInt64 / 2)
)

// usageRechecks are the pauses between reads of a figure that the provider may still revise. A revision restarts them.
var usageRechecks = []time.Duration{time.Minute, 15 * time.Minute, 6 * time.Hour}

// JobKind is what a job does.
type JobKind string

// The kinds of job.
const (
	// ReadUsage reads one hosted turn's usage from its provider, again and again until the figure is final.
	ReadUsage JobKind = "usage"
	// Retire halts and deletes an abandoned provider session, or deletes a child's saved one.
	Retire JobKind = "retire"
	// Purge deletes a deleted session's content, once its other jobs are done.
	Purge JobKind = "purge"
	// Release moves a scheduled turn to the queue.
	Release JobKind = "release"
	// SteerChildren is the handoff that starts a turn's child sessions, and cancels those that are no longer waited for.
	SteerChildren JobKind = "children"
	// ReportTurn is the handoff that tells a parent or a batch how a turn stands.
	ReportTurn JobKind = "report"
)

// Job is background work that outlives a turn. It has a record and a due time of its own, so it never holds up the
// session.
type Job struct {
	ID         string          `json:"id"`
	Kind       JobKind         `json:"kind"`
	TurnID     string          `json:"turn_id,omitzero"`
	Generation int             `json:"generation,omitzero"`
	Pin        string          `json:"pin"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Saved      string          `json:"saved,omitzero"`
	Since      time.Time       `json:"since"`
	NextAt     time.Time       `json:"next_at"`
	Redelivery Redelivery      `json:"nudge"`
	// Tries counts the tries, so that a repeated wake-up cannot record one twice. Misses counts those that got nowhere.
	Tries  int `json:"tries,omitzero"`
	Misses int `json:"misses,omitzero"`
	// Confirmations counts the reads that agreed with the latest figure.
	Confirmations int `json:"confirmations,omitzero"`
	// WorkersGone means that no worker has the session any more, so a purge may start.
	WorkersGone bool `json:"clear,omitzero"`
	// Handoff is the head's Handoffs when a handoff was last scheduled.
	Handoff int `json:"handoff,omitzero"`
	// Done asks for the record to be deleted.
	Done bool `json:"-"`
}

// UsageJobPrefix starts the id of every usage job of one provider session.
func UsageJobPrefix(generation int) string { return fmt.Sprintf("usage.%d.", generation) }

// RetireJobID is the id of the job that deletes one provider session.
func RetireJobID(generation int) string { return fmt.Sprintf("retire.%d", generation) }

// Wake is the wake-up for the job's next try.
func (j *Job) Wake(ref Ref) Wake {
	return Wake{Worker: JobWorker, Ref: ref, Item: j.ID, NotBefore: j.NextAt}
}

func (c *change) newJob(kind JobKind, id string) *Job {
	binding := c.Binding
	return &Job{
		ID: id, Kind: kind, TurnID: binding.Turn, Generation: binding.Generation,
		Pin: binding.Pin, Checkpoint: binding.Checkpoint, Saved: binding.Saved, Since: c.now,
	}
}

func (c *change) schedule(job *Job, at time.Time) {
	job.NextAt = at
	job.Redelivery = c.env().FirstRedelivery(at)
	c.jobs = append(c.jobs, job)
	c.wakes = append(c.wakes, job.Wake(c.Ref))
}

func (c *change) finishJob(job *Job) {
	job.Done = true
	c.jobs = append(c.jobs, job)
}

// tryAgain schedules a job after a try that got nowhere. It reports false once the timeout has passed.
func (c *change) tryAgain(job *Job, patience time.Duration) bool {
	left := patience - c.now.Sub(job.Since)
	if left <= 0 {
		return false
	}
	c.schedule(job, c.now.Add(min(left, backoff(firstJobDelay, 2, job.Misses, maxJobDelay))))
	job.Misses++
	return true
}

// JobTried is the outcome of one try at a job.
type JobTried struct {
	JobID string
	// Incarnation is the session's, and Try the job's Tries, when the worker read them.
	Incarnation, Try int
	Reading          usage.Reading
	// Done means that a Retire or a Purge has finished. MadeProgress means that a Purge only ran out of time.
	Done, MadeProgress bool
	// Covered is the last handoff whose news the worker has passed on. Handoffs is the head's, as the worker read it.
	Covered, Handoffs int
}

func (in JobTried) apply(c *change) error {
	job, err := c.records.Job(in.JobID)
	if err != nil || job == nil || job.Tries != in.Try || c.Incarnation != in.Incarnation {
		return err
	}
	job.Tries++
	switch job.Kind {
	case ReadUsage:
		return c.takeUsage(job, in.Reading)
	case Purge:
		return c.advancePurge(job, in)
	case Release:
		return c.release(job)
	case SteerChildren, ReportTurn:
		c.settleHandoff(job, in)
		return nil
	}
	if in.Done || !c.tryAgain(job, retireTimeout) {
		c.finishJob(job)
	}
	return nil
}

func (c *change) takeUsage(job *Job, reading usage.Reading) error {
	if reading.Tokens == nil && !reading.NeverRan && !reading.Gone && c.tryAgain(job, usageTimeout) {
		return nil
	}
	turn, err := c.editTurn(job.TurnID)
	if err != nil {
		return err
	}
	meter := turn.meter(job.Generation)
	switch {
	case reading.Incomplete:
		c.recordUsage(turn, meter, usage.Unknown, reading)
	case reading.Tokens != nil && !reading.Settled:
		job.Confirmations++
		if c.recordUsage(turn, meter, usage.Final, reading) {
			job.Confirmations = 0
		}
		if job.Confirmations < len(usageRechecks) && c.now.Sub(job.Since) < usageTimeout {
			c.schedule(job, c.now.Add(usageRechecks[job.Confirmations]))
			return nil
		}
	case reading.Settled, reading.NeverRan:
		c.recordUsage(turn, meter, usage.Final, reading)
	case meter.Status == usage.Pending:
		c.recordUsage(turn, meter, usage.Unknown, reading)
	}
	c.finishJob(job)
	return nil
}

// TickJob repeats a job's wake-up if that seems lost, or was too far off to be queued.
type TickJob struct{ JobID string }

func (in TickJob) apply(c *change) error {
	job, err := c.records.Job(in.JobID)
	if job != nil && c.redeliver(&job.Redelivery, job.Wake(c.Ref)) {
		c.jobs = append(c.jobs, job)
	}
	return err
}
