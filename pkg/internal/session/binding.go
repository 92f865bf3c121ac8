package session

import "encoding/json"

// Binding ties the session to its present provider session.
type Binding struct {
	// Generation tells this provider session from the session's others.
	Generation  int    `json:"generation,omitzero"`
	Fingerprint string `json:"fingerprint,omitzero"`
	// Pin is the agent definition whose provider and credentials own the provider session.
	Pin string `json:"pin,omitzero"`
	// Checkpoint belongs to the driver.
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	// Child marks a child process's session, and Saved is the blob that it can be resumed from.
	Child bool   `json:"child,omitzero"`
	Saved string `json:"saved,omitzero"`
	// Turn is the turn that the provider may be running.
	Turn string `json:"turn,omitzero"`
}

func (c *change) bind(start Start) error {
	if c.Binding.Fingerprint != start.Fingerprint {
		if err := c.abandonBinding(); err != nil {
			return err
		}
	}
	c.Binding.Fingerprint, c.Binding.Pin, c.Binding.Child = start.Fingerprint, start.Pin.Hash, start.Pin.Child
	return nil
}

// releaseBinding parts the provider session from its turn, whose usage a chore follows from here on.
func (c *change) releaseBinding(reading Reading) error {
	if c.Binding.Turn == "" {
		return nil
	}
	chore := c.newChore(ReadUsage, UsageChorePrefix(c.Binding.Generation)+c.Binding.Turn)
	c.Binding.Turn = ""
	turn, err := c.editTurn(chore.TurnID)
	if err != nil {
		return err
	}
	turn.meter(chore.Generation)
	return c.followUsage(chore, reading)
}

// abandonBinding leaves the provider session to a chore. The next send seeds a new one from the ledger.
func (c *change) abandonBinding() error {
	if err := c.releaseBinding(Reading{}); err != nil || c.Binding.Checkpoint == nil {
		return err
	}
	if !c.Binding.Child || c.Binding.Saved != "" {
		c.schedule(c.newChore(Retire, retireChoreID(c.Binding.Generation)), c.now)
	}
	c.Generations++
	c.Binding.Generation, c.Binding.Checkpoint, c.Binding.Saved = c.Generations, nil, ""
	return nil
}

func (c *change) giveUpHalting() error {
	c.Stream.forgetTrouble()
	return c.abandonBinding()
}

// parkBinding keeps the provider session safe from a compaction, which must leave everything intact if it fails.
func (c *change) parkBinding() {
	c.Generations++
	c.Parked, c.Binding = new(c.Binding), Binding{Generation: c.Generations}
}

func (c *change) unparkBinding() error {
	err := c.abandonBinding()
	c.Binding, c.Parked = *c.Parked, nil
	return err
}
