package session

import (
	"fmt"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Tick lets time pass: it ends what has expired and repeats the wake-ups that seem lost.
type Tick struct{}

func (Tick) apply(c *change) error {
	woken := c.PendingWakes()
	if err := c.expire(); err != nil {
		return err
	}
	c.redeliver(
		&c.Redelivery,
		slices.DeleteFunc(c.PendingWakes(), func(wake Wake) bool { return !slices.Contains(woken, wake) })...)
	return nil
}

// RetryNow is a person asking for a turn to be tried now. It ends what has expired, skips any pause between tries, and
// repeats the wake-ups. It never takes a lease that is still valid, so it cannot repeat a side effect.
type RetryNow struct{ TurnID string }

func (in RetryNow) apply(c *change) error {
	if _, err := c.peekTurn(in.TurnID); err != nil || !c.IsUnfinished(in.TurnID) || c.IsScheduled(in.TurnID) {
		return err
	}
	if err := c.expire(); err != nil {
		return err
	}
	if c.Active != nil && c.Active.Deadline.IsZero() {
		c.Active.TimeLeft += c.nextTry().Sub(c.now)
	}
	c.Stream.NotBefore = time.Time{}
	for call := range c.callsIn(Retrying) {
		call.NotBefore = time.Time{}
	}
	c.wakeAll = true
	return nil
}

func (c *change) expire() error {
	if c.Stream.Lease.expired(c.now) {
		c.Stream.Lease = Lease{}
		c.Stream.ReportSeq = 0
		if c.Active != nil && c.Active.Pin.Mode == ResidentChild && c.Active.InFlight {
			return c.loseChild()
		}
		if c.Active != nil {
			c.Active.Recoveries++
			c.keepHold()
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

// runClock stops or starts the clock of turn_timeout. It is stopped while the turn waits for someone outside, and while
// it waits for a worker or for quota. So it is while its children do. A pause between retries does count.
func (c *change) runClock() {
	active := c.Active
	if active == nil {
		return
	}
	running := !active.Deadline.IsZero()
	at := c.nextTry()
	waiting := c.waiting()
	inQueue := !c.Stream.Lease.held() && !c.HasCall(Started) && c.pickedUpCall() == nil && !c.hasChild(Running)
	switch {
	case running && (waiting || inQueue && at.Before(active.Deadline)):
		active.TimeLeft = active.Deadline.Sub(at)
		active.Deadline = time.Time{}
	case !running && !waiting && !inQueue:
		active.Deadline = at.Add(active.TimeLeft)
		active.TimeLeft = 0
	}
}

// nextTry is the end of the pause between retries that the turn is in, or else now.
func (c *change) nextTry() time.Time {
	if c.Stream.Quota != "" {
		return c.now
	}
	next := c.Stream.NotBefore
	if !c.Stream.Lease.held() && !c.HasCall(Ready, Started) {
		for call := range c.callsIn(Retrying) {
			next = earlier(next, call.NotBefore)
		}
	}
	if next.After(c.now) {
		return next
	}
	return c.now
}

func (a *Active) timedOut(now time.Time) bool {
	return a != nil && !a.Deadline.IsZero() && !now.Before(a.Deadline)
}

func (c *change) expireCalls() {
	var expired []Call
	for call := range c.callsIn(PendingStates...) {
		if !c.now.Before(call.ExpiresAt) {
			expired = append(expired, *call)
		}
	}
	for _, call := range expired {
		switch call.State {
		case AwaitingApproval:
			c.closeCall(
				call,
				event.CauseExpired,
				event.Result{Outcome: event.OutcomeDenied, Output: "Nobody approved this call in time, so it did not run."},
			)
		case AwaitingResolution:
			c.finishCall(call, event.UnknownResult("nobody said in time how the call ended"))
		default:
			c.conclude(c.Call(call.ID), event.UnknownResult("no result was posted in time"))
		}
	}
	for _, call := range c.Calls(AwaitingCheck) {
		if !c.now.Before(call.ExpiresAt) {
			c.giveUpChecking(c.Call(call.ID))
		}
	}
	for _, call := range c.Calls(Started) {
		if call.Lease.expired(c.now) {
			c.endAttempt(c.Call(call.ID), Attempt{Result: event.UnknownResult("the worker that ran the tool was lost")}, 0)
		}
	}
}
