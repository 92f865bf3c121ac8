package session

import (
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Binding ties the session to its present provider session.
type Binding struct {
	// Generation tells this provider session from the session's others.
	Generation  int    `json:"generation,omitzero"`
	Fingerprint string `json:"fingerprint,omitzero"`
	// Pin is the agent definition whose provider and credentials own the provider session.
	Pin string `json:"pin,omitzero"`
	// Checkpoint belongs to the driver.
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Mode       CoarseMode      `json:"child,omitzero"`
	// Saved is the blob from which a child process can resume its session.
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
	c.Binding.Fingerprint = start.Fingerprint
	c.Binding.Pin = start.Pin.Hash
	c.Binding.Mode = start.Pin.Mode.Coarse()
	return nil
}

// releaseBinding parts the provider session from its turn, whose usage a job follows from here on.
func (c *change) releaseBinding(reading usage.Reading) error {
	if c.Binding.Turn == "" {
		return nil
	}
	job := c.newJob(ReadUsage, UsageJobPrefix(c.Binding.Generation)+c.Binding.Turn)
	c.Binding.Turn = ""
	turn, err := c.editTurn(job.TurnID)
	if err != nil {
		return err
	}
	turn.meter(job.Generation)
	return c.followUsage(job, reading)
}

// abandonBinding leaves the provider session to a job. The next send seeds a new one from the ledger.
func (c *change) abandonBinding() error {
	if err := c.releaseBinding(usage.Reading{}); err != nil || c.Binding.Checkpoint == nil {
		return err
	}
	if !c.Binding.Mode.IsChild() || c.Binding.Saved != "" {
		c.schedule(c.newJob(Retire, retireJobID(c.Binding.Generation)), c.now)
	}
	c.Generations++
	c.Binding.Generation = c.Generations
	c.Binding.Checkpoint = nil
	c.Binding.Saved = ""
	return nil
}

func (c *change) giveUpHalting() error {
	c.Stream.resetRetries()
	return c.abandonBinding()
}

// suspendBinding keeps the provider session safe from a compaction, which must leave everything intact if it fails.
func (c *change) suspendBinding() {
	c.Generations++
	c.Suspended = new(c.Binding)
	c.Binding = Binding{Generation: c.Generations}
}

func (c *change) resumeBinding() error {
	err := c.abandonBinding()
	c.Binding = *c.Suspended
	c.Suspended = nil
	return err
}
