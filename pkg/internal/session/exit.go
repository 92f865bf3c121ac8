package session

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	// maxHaltTries bounds how long the next turn waits for a provider that will not stop.
	maxHaltTries = 3
	// EndOfTurn is the stop reason of a whole answer.
	EndOfTurn = "end_turn"
)

// Exit is why a stream worker gives up its lease. The turn may have ended meanwhile, so Active may be nil.
type Exit interface {
	leave(*change) error
}

// Yield lets the turn go on without this worker: it waits for tools, or the next worker takes over.
type Yield struct {
	// VerdictsSent is the value of Active.Verdicts up to which the worker has checked the answers with the provider.
	VerdictsSent int
}

func (e Yield) leave(c *change) error {
	c.Stream.Attempts = 0
	if c.Active != nil {
		c.Active.VerdictsSent = max(c.Active.VerdictsSent, e.VerdictsSent)
		for _, call := range c.Calls(Decided) {
			if call.VerdictSeq <= c.Active.VerdictsSent {
				c.enforce(c.Call(call.ID))
			}
		}
	}
	return nil
}

// Retry delays the turn after a retryable error. The worker limits how often for an unexplained one,
// and otherwise only the turn's timeout does.
type Retry struct {
	Failure event.Failure
	// After is the least delay that the provider asked for.
	After time.Duration
	// Jitter, from 0 to 1, lengthens the delay by up to a half.
	Jitter float64
	// Silent and Unexplained are counted in the turn's Streak.
	Silent, Unexplained bool
	// ForQuota takes the pause off the turn's clock.
	ForQuota bool
}

func (e Retry) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	c.Active.Retries++
	streak := &c.Active.Streak
	streak.Failures++
	if e.Silent {
		streak.Silences++
	}
	if e.Unexplained {
		streak.Unexplained++
	}
	if e.ForQuota {
		c.Stream.Quota = Refused
	}
	e.postpone(c)
	return nil
}

func (e Retry) postpone(c *change) {
	c.Stream.NotBefore = c.now.Add(retryDelay(c.Stream.Retries, e.After, e.Jitter))
	c.Stream.Retries++
	c.Stream.Attempts = 0
	c.Stream.LastError = &e.Failure
}

// Fail ends the turn on an error that is not retryable. The provider may still be running it. If the context was too
// long, it starts a compaction instead, where that may help.
type Fail struct{ Failure event.Failure }

func (e Fail) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	// A hosted or a child loop compacts by itself.
	mayCompact := c.Active.Pin.Mode == OwnLoop && !c.Active.Compacted && !c.Active.Compaction.Running()
	if e.Failure.Code == event.CodeContextLength && mayCompact {
		return Compact{}.leave(c)
	}
	return c.fail(e.Failure, "")
}

func (c *change) fail(failure event.Failure, output string) error {
	how := failing(failure)
	how.output = output
	how.byAgent = true
	return c.endTurn(c.Active.ID, how)
}

// End is the provider's own end of the turn.
type End struct {
	// Failure is nil if the turn completed.
	Failure    *event.Failure
	Output     string
	OutputJSON json.RawMessage
	StopReason string
	Reading    usage.Reading
	// Lost means that the provider session has ended with the turn.
	Lost bool
}

func (e End) leave(c *change) error {
	lost := e.Lost && (c.Binding.Turn != "" || c.Active != nil)
	err := c.releaseBinding(e.Reading)
	if err == nil && lost {
		err = c.abandonBinding()
	}
	switch {
	case err != nil || c.Active == nil:
		return err
	case e.Failure != nil:
		return c.fail(*e.Failure, e.Output)
	default:
		return c.endTurn(
			c.Active.ID,
			ending{
				status:     Completed,
				stopReason: cmp.Or(e.StopReason, EndOfTurn),
				output:     e.Output,
				outputJSON: e.OutputJSON,
				byAgent:    true,
			},
		)
	}
}

// Abandon gives up the provider session.
type Abandon struct {
	Failure event.Failure
	// Begun means that the provider had started the turn, which then fails, because running it again could repeat a
	// tool. Otherwise the turn goes on in a new provider session.
	Begun  bool
	Output string
}

func (e Abandon) leave(c *change) error {
	if c.Halting() {
		return c.giveUpHalting()
	}
	if c.Active == nil {
		return nil
	}
	c.Stream.LastError = &e.Failure
	if err := c.abandonBinding(); err != nil || !e.Begun {
		return err
	}
	return c.fail(e.Failure, e.Output)
}

// Halted says that the provider is idle again.
type Halted struct{}

func (Halted) leave(c *change) error {
	c.Stream.resetRetries()
	return c.releaseBinding(usage.Reading{})
}

// StillRunning says that the provider could not be halted yet.
type StillRunning Retry

func (e StillRunning) leave(c *change) error {
	if c.Stream.Retries+1 >= maxHaltTries {
		return c.giveUpHalting()
	}
	Retry(e).postpone(c)
	return nil
}
