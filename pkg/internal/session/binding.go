package session

import (
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Binding links the session to the provider's own session, for a hosted or a child provider. When that can no longer be
// used, a new one is started from the ledger.
type Binding struct {
	// Generation tells this provider session from the session's others.
	Generation  int    `json:"generation,omitzero"`
	Fingerprint string `json:"fingerprint,omitzero"`
	// Pin is the agent definition whose provider and credentials own the provider session.
	Pin string `json:"pin,omitzero"`
	// Checkpoint is the driver's own state, which only the driver reads.
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Mode       CoarseMode      `json:"child,omitzero"`
	// Saved is the blob from which a child process can resume its session.
	Saved string `json:"saved,omitzero"`
	// Turn is the turn that the provider may be running.
	Turn string `json:"turn,omitzero"`
}

func (c *change) bind(start Start, turn *Turn) error {
	fingerprint := start.Fingerprint + turn.InstructionsHash
	// A provider session cannot forget the turns that this one replaces.
	if c.Binding.Fingerprint != fingerprint || turn.ReplacesSeq > 0 {
		if err := c.abandonBinding(); err != nil {
			return err
		}
	}
	c.Binding.Fingerprint = fingerprint
	c.Binding.Pin = start.Pin.Hash
	c.Binding.Mode = start.Pin.Mode.Coarse()
	return nil
}

// releaseBinding notes that the provider no longer runs the turn. From here on, a job reads that turn's usage.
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
	return c.takeUsage(job, reading)
}

// abandonBinding stops using the provider session, and schedules a job to delete it. The next turn starts a new one,
// and gives it the conversation so far.
func (c *change) abandonBinding() error {
	if err := c.releaseBinding(usage.Reading{}); err != nil || c.Binding.Checkpoint == nil {
		return err
	}
	if !c.Binding.Mode.IsChild() || c.Binding.Saved != "" {
		c.schedule(c.newJob(Retire, RetireJobID(c.Binding.Generation)), c.now)
	}
	if c.Active != nil {
		c.Active.Seeded = true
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

// suspendBinding puts the provider session aside during a compaction, so that it is untouched if the compaction fails.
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
