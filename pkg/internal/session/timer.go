package session

import (
	"fmt"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

const (
	// maxOpenTimers is how many of a session's timers may be set at once.
	maxOpenTimers = 10
	// maxTimersInARow stops an agent that sets a timer in each timer's turn, with nobody there any more.
	maxTimersInARow = 100
)

// TimerCall is a call of a timer tool. It sets or cancels a scheduled turn in the commit that starts it, so it has no
// attempt that could be lost.
type TimerCall struct {
	// Cancel is the timer to cancel. Without it, one is set: for At, or else After from now.
	Cancel string
	At     time.Time
	After  time.Duration
	Note   string
}

func (t TimerCall) runAt(now time.Time) time.Time {
	if t.At.IsZero() {
		return now.Add(t.After)
	}
	return t.At
}

func (h Head) openTimers() (ids []string) {
	for _, turn := range h.Scheduled {
		if turn.IsTimer {
			ids = append(ids, turn.ID)
		}
	}
	return ids
}

func (t TimerCall) obstacle(c *change) string {
	if t.Cancel != "" {
		if i := c.scheduledIndex(t.Cancel); i < 0 || !c.Scheduled[i].IsTimer {
			return fmt.Sprintf("no timer of that id is waiting. These are: %v", c.openTimers())
		}
		return ""
	}
	switch runAt := t.runAt(c.now); {
	case c.Parent != nil:
		return "an agent that another agent has called cannot set a timer"
	case !runAt.After(c.now):
		return "that time has passed. It is now " + c.now.Format(time.RFC3339)
	case c.isTooFarAhead(runAt):
		return fmt.Sprintf("a timer can be at most %d days ahead", MaxScheduleDays)
	case len(c.openTimers()) >= maxOpenTimers || len(c.Scheduled) >= MaxScheduledTurns:
		return fmt.Sprintf("this session has reached its limit of timers. Cancel one of these first: %v", c.openTimers())
	case c.TimersInARow >= maxTimersInARow:
		return fmt.Sprintf("%d timers have been set since the user last wrote, which is the limit", maxTimersInARow)
	default:
		return ""
	}
}

func (t TimerCall) start(c *change, call *Call) error {
	c.markStarted(call, event.ToolStarted{})
	if t.Cancel != "" {
		c.finishCall(*call, event.Result{Outcome: event.OutcomeOK, Output: "The timer is cancelled."})
		return Cancel{TurnID: t.Cancel}.apply(c)
	}
	cause, err := c.peekTurn(c.Active.ID)
	if err != nil {
		return err
	}
	turn := &Turn{
		ID: TurnID(c.Ref, "timer "+call.ID), Kind: event.MessageTurn, RunAt: t.runAt(c.now),
		Stream: cause.Stream, Batch: cause.Batch, Notify: cause.Notify,
	}
	input := fmt.Sprintf(
		"This is not a message from the user. The timer that you set for %s has gone off. Your note: %s",
		turn.RunAt.Format(time.RFC3339), t.Note,
	)
	c.addTurn(turn, event.TurnAccepted{Input: []event.Part{{Type: event.TextPart, Text: input}}, TimerCallID: call.ID})
	c.scheduleTurn(turn, true)
	c.TimersInARow++
	set := fmt.Sprintf(`{"timer_id":%q,"run_at":%q}`, turn.ID, turn.RunAt.Format(time.RFC3339))
	c.finishCall(*call, event.Result{Outcome: event.OutcomeOK, Output: set})
	return nil
}
