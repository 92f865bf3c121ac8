package session

import (
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
)

// A scheduled turn is accepted like any other, but stays out of the queue until a job releases it.

const (
	// MaxScheduledTurns is how many of a session's turns may wait for their time.
	MaxScheduledTurns = 100
	// MaxScheduleDays is how far ahead a turn may be scheduled.
	MaxScheduleDays = 366
)

// ScheduledTurn is a turn whose time has not come.
type ScheduledTurn struct {
	ID    string    `json:"id"`
	RunAt time.Time `json:"run_at"`
	// IsTimer means that the model has set it.
	IsTimer bool `json:"timer,omitzero"`
}

func releaseJobID(turnID string) string { return string(Release) + "." + turnID }

func (h Head) scheduledIndex(turnID string) int {
	return slices.IndexFunc(h.Scheduled, func(turn ScheduledTurn) bool { return turn.ID == turnID })
}

// IsScheduled reports whether a turn waits for its time.
func (h Head) IsScheduled(turnID string) bool { return h.scheduledIndex(turnID) >= 0 }

func (c *change) isTooFarAhead(runAt time.Time) bool {
	return runAt.After(c.now.AddDate(0, 0, MaxScheduleDays))
}

func (c *change) checkSchedule(runAt time.Time) error {
	if c.isTooFarAhead(runAt) {
		return apierr.Invalid("run_at", "this is over the limit of %d days ahead; give an earlier time", MaxScheduleDays)
	}
	if len(c.Scheduled) >= MaxScheduledTurns {
		return apierr.New(apierr.OverLimit, "queue_full",
			"session %q has reached the limit of %d scheduled turns; cancel one", c.Ref.ID, MaxScheduledTurns)
	}
	return nil
}

func (c *change) scheduleTurn(turn *Turn, isTimer bool) {
	turn.Status = Scheduled
	c.Scheduled = append(c.Scheduled, ScheduledTurn{turn.ID, turn.RunAt, isTimer})
	slices.SortStableFunc(c.Scheduled, func(a, b ScheduledTurn) int { return a.RunAt.Compare(b.RunAt) })
	c.schedule(&Job{ID: releaseJobID(turn.ID), Kind: Release, TurnID: turn.ID, Since: c.now}, turn.RunAt)
}

// release puts the earliest scheduled turn at the end of the queue, even a full one: the turn has been accepted. Jobs
// that are due together run in any order, so that may not be the job's own turn. The job then runs again.
func (c *change) release(job *Job) error {
	if !c.IsScheduled(job.TurnID) {
		c.finishJob(job)
		return nil
	}
	turn, err := c.editTurn(c.Scheduled[0].ID)
	if err != nil {
		return err
	}
	c.unschedule(turn.ID)
	c.enqueue(turn, len(c.Queue))
	if turn.ID != job.TurnID {
		c.schedule(job, c.now)
	}
	return nil
}

func (c *change) unschedule(turnID string) {
	c.Scheduled = slices.DeleteFunc(c.Scheduled, func(turn ScheduledTurn) bool { return turn.ID == turnID })
	c.finishJob(&Job{ID: releaseJobID(turnID)})
}
