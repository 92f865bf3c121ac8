package session

import "time"

const (
	firstRetryDelay = time.Second
	maxRetryDelay   = time.Minute
	// maxHaltTries bounds how long the next turn waits for a provider that will not stop.
	maxHaltTries = 3
)

// Exit is why a stream worker gives up its lease. Its turn may have been ended under it.
type Exit interface {
	leave(*change) error
}

// Yield leaves the turn to its tools, or to a successor.
type Yield struct{}

func (Yield) leave(c *change) error {
	c.Stream.Attempts = 0
	return nil
}

// Retry puts the turn off after an error that may pass. Only the turn's timeout bounds these.
type Retry struct {
	Failure Failure
	// After is the least delay that the provider asked for.
	After time.Duration
	// Jitter, from 0 to 1, lengthens the delay by up to a half.
	Jitter float64
}

func (e Retry) leave(c *change) error {
	if c.Active != nil {
		e.postpone(c)
	}
	return nil
}

func (e Retry) postpone(c *change) {
	delay := max(e.After, backoff(firstRetryDelay, 2, c.Stream.Retries, maxRetryDelay))
	delay += time.Duration(e.Jitter * float64(min(delay, maxRetryDelay)) / 2)
	c.Stream.NotBefore = c.now.Add(delay).Truncate(time.Millisecond)
	c.Stream.Retries++
	c.Stream.Attempts, c.Stream.LastError = 0, &e.Failure
}

// Fail ends the turn on an error that will not pass. The provider may still be running it.
type Fail struct{ Failure Failure }

func (e Fail) leave(c *change) error {
	if c.Active == nil {
		return nil
	}
	return c.endTurn(c.Active.ID, failing(e.Failure))
}

// End is the provider's own end of the turn.
type End struct {
	// Failure is nil if the turn completed.
	Failure *Failure
	Output  string
	Reading Reading
}

func (e End) leave(c *change) error {
	if err := c.releaseBinding(e.Reading); err != nil || c.Active == nil {
		return err
	}
	if e.Failure != nil {
		return c.endTurn(c.Active.ID, failing(*e.Failure))
	}
	return c.endTurn(c.Active.ID, ending{status: Completed, stopReason: "end_turn", output: e.Output})
}

// Abandon gives up the provider session.
type Abandon struct {
	// Failure ends the turn too. Without it the turn goes on in a new provider session.
	Failure *Failure
}

func (e Abandon) leave(c *change) error {
	if c.Active == nil {
		return c.giveUpHalting()
	}
	if err := c.abandonBinding(); err != nil || e.Failure == nil {
		return err
	}
	return c.endTurn(c.Active.ID, failing(*e.Failure))
}

// Halted says that the provider is idle again.
type Halted struct{}

func (Halted) leave(c *change) error {
	c.Stream.forgetTrouble()
	return c.releaseBinding(Reading{})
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

// backoff is first × factor^tries, up to limit.
func backoff(first time.Duration, factor, tries int, limit time.Duration) time.Duration {
	delay := first
	for ; tries > 0 && delay < limit; tries-- {
		delay *= time.Duration(factor)
	}
	return min(delay, limit)
}
