package session

import "time"

// Quota is how a turn stands with its provider's rate limit, while it waits for that. Such a wait is off its clock.
type Quota string

// The ways to wait for quota.
const (
	// InLine means that the turn has a place in the line, and asks again at Stream.NotBefore.
	InLine Quota = "in_line"
	// Granted means that the turn may send its request then, without asking.
	Granted Quota = "granted"
	// Refused means that the provider has answered a batch turn with a 429.
	Refused Quota = "refused"
)

// Pace lets the turn wait for quota without a worker.
type Pace struct {
	Quota Quota
	Until time.Time
}

func (e Pace) leave(c *change) error { //nolint:unparam // Exit sets the signature.
	c.Stream.Attempts = 0
	if c.Active != nil {
		c.Stream.Quota = e.Quota
		c.Stream.NotBefore = e.Until
	}
	return nil
}
