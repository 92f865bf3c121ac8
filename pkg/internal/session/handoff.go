package session

import (
	"reflect"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// No transaction spans two sessions. A commit that matters to another session, or to a batch, also writes a job: a
// handoff. Its worker reads how things stand now and passes that on, so one job covers any number of changes.

// Defer accepts a turn that Turnbook itself owes: a child's, a batch item's or a schedule's.
type Defer struct {
	Accept
	// Details and Parent are the session's, if it is new.
	Details event.Details
	Parent  *Parent
	Item    *BatchItem
	// Cancel cancels the turn in the same commit. A turn that is no longer wanted is still accepted, so that a worker
	// which is late to start it finds that done.
	Cancel bool
}

// BatchItem is the attempt at a batch's item that a turn is.
type BatchItem struct {
	BatchID     string `json:"batch_id"`
	Incarnation int    `json:"incarnation"`
	Key         string `json:"key"`
	Attempt     int    `json:"attempt,omitzero"`
}

func (in Defer) apply(c *change) error {
	if !c.Exists() && in.Item != nil && in.Item.Attempt > 0 {
		return apierr.New(apierr.Conflict, CodeSessionDeleted,
			"the item's session was deleted, so a retry could repeat what it has done; to run it anyway, give it a new key")
	}
	if !c.Exists() {
		if err := c.checkSpent(in.TurnID); err != nil {
			return err
		}
		if err := (Open{Agent: in.Request.Agent, User: in.Request.User, Details: in.Details}).open(c, in.Parent); err != nil {
			return err
		}
	}
	if (c.Parent == nil) != (in.Parent == nil) {
		return errChildSession(c.Ref)
	}
	if err := in.accept(c); err != nil {
		return err
	}
	if accepted := c.edited(in.TurnID); accepted != nil {
		accepted.Item = in.Item
	}
	if in.Cancel {
		return Cancel{TurnID: in.TurnID}.apply(c)
	}
	return nil
}

// handOff schedules a handoff for now, in place of the same one if that is not done yet.
func (c *change) handOff(kind JobKind, turnID string) error {
	id := string(kind) + "." + turnID
	if slices.ContainsFunc(c.jobs, func(job *Job) bool { return job.ID == id }) {
		return nil
	}
	earlier, err := c.records.Job(id)
	if err != nil {
		return err
	}
	c.Handoffs++
	job := &Job{ID: id, Kind: kind, TurnID: turnID, Handoff: c.Handoffs, Since: c.now}
	if earlier != nil {
		// A try that has begun is then not counted, and does not put this one off.
		job.Tries = earlier.Tries + 1
	}
	c.schedule(job, c.now)
	return nil
}

func (c *change) settleHandoff(job *Job, tried JobTried) {
	switch {
	case tried.Handoffs != c.Handoffs:
		// The news may be for this job, although its record does not show that yet.
		c.schedule(job, c.now)
	case tried.Covered >= job.Handoff:
		c.finishJob(job)
	default:
		c.tryAgain(job, forEver)
	}
}

// reportTurns hands off the news of each turn that a parent or a batch follows.
func (c *change) reportTurns(before *Head) error {
	if active := c.Active; active != nil && active.IsItem && c.waiting() != before.IsWaiting(active.ID) {
		if err := c.handOff(ReportTurn, active.ID); err != nil {
			return err
		}
	}
	if c.Parent != nil && before.Exists() && c.Active != nil && c.hasNewsForParent(before) {
		if err := c.handOff(ReportTurn, c.Active.ID); err != nil {
			return err
		}
	}
	for _, turn := range c.turns {
		if turn.Status.Terminal() && (turn.Item != nil || c.Parent != nil) {
			if err := c.handOff(ReportTurn, turn.ID); err != nil {
				return err
			}
			turn.Handoff = c.Handoffs
		}
	}
	return nil
}

func (c *change) hasNewsForParent(before *Head) bool {
	isRelayed := func(draft draftEvent) bool { return event.Relay(draft.data, c.Ref.ID) != nil }
	return c.progress() != before.progress() || !reflect.DeepEqual(c.Spent, before.Spent) ||
		slices.ContainsFunc(c.events, isRelayed)
}

// progress is how a parent counts its child's unfinished turn. Its own clock runs only while that is Running.
func (h Head) progress() Status {
	switch {
	case h.waiting():
		return Waiting
	case h.Active == nil:
		return Queued
	case h.Active.Deadline.IsZero() && (h.IsBatch() || h.Stream.Quota != "" || h.HasCall(AwaitingChild)):
		return Queued
	default:
		return Running
	}
}

// TurnReport is how a turn stands, for the parent or the batch that follows it.
type TurnReport struct {
	// Handoff orders the reports of one turn.
	Handoff int          `json:"handoff"`
	Status  Status       `json:"status"`
	Spent   usage.Tally  `json:"spent,omitzero"`
	Usage   usage.Status `json:"usage"`
	// Kept is what strict budgets still count for the session, beyond Spent.
	Kept decimal.Decimal `json:"kept,omitzero"`
}

// ReportOn returns a turn's report. It is not ok if the head and the record are from the two sides of the turn's end,
// as DynamoDB can show them for a moment.
func (h Head) ReportOn(turn *Turn) (_ TurnReport, ok bool) {
	report := TurnReport{
		Handoff: turn.Handoff, Status: turn.Status, Spent: turn.Spent, Usage: turn.Usage().Status, Kept: h.Kept,
	}
	if turn.Status.Terminal() {
		return report, turn.Handoff <= h.Handoffs
	}
	report.Handoff = h.Handoffs
	if h.IsActive(turn.ID) {
		report.Status = h.progress()
	}
	return report, h.IsUnfinished(turn.ID)
}
