package session

import (
	"encoding/json"
	"fmt"
	"time"
)

// MaxAttempts is how many workers in a row may take a job and get nowhere.
const MaxAttempts = 5

// Stream is the state of the job that stream workers do: driving the active turn, or halting the provider after a turn
// was ended without it.
type Stream struct {
	Lease Lease `json:"lease,omitzero"`
	// Claims counts every claim in the session, so it orders the workers.
	Claims int `json:"claims,omitzero"`
	// Step is the holder's last report.
	Step int `json:"step,omitzero"`
	// Attempts counts the claims since the last progress or orderly exit.
	Attempts int `json:"attempts,omitzero"`
	// Retries counts the provider's passing errors since the last progress.
	Retries   int       `json:"retries,omitzero"`
	NotBefore time.Time `json:"not_before,omitzero"`
	LastError *Failure  `json:"last_error,omitzero"`
}

func (s *Stream) forgetTrouble() {
	s.Attempts, s.Retries, s.NotBefore, s.LastError = 0, 0, time.Time{}, nil
}

// Halting reports whether the provider may still be running a turn that has ended here. The next turn waits for that.
func (h Head) Halting() bool { return h.Active == nil && h.Binding.Turn != "" }

// streamJob names the work that waits for a stream worker, if there is any.
func (h Head) streamJob() string {
	switch {
	case h.Stream.Lease.held(), h.Active != nil && len(h.Active.Calls) > 0:
		return ""
	case h.Halting():
		return "halt"
	case h.busy():
		return h.currentTurn()
	default:
		return ""
	}
}

// Claim takes the stream lease if there is work, and starts the next turn if none is active.
// The worker has won if the new head's lease is its own.
type Claim struct {
	Owner string
	// Start is nil if the session's agent has left the config.
	Start *Start
}

func (in Claim) apply(c *change) error {
	if c.Stream.Lease.Owner == in.Owner {
		return nil
	}
	if err := c.expire(); err != nil {
		return err
	}
	if c.streamJob() == "" || c.now.Before(c.Stream.NotBefore) {
		return nil
	}
	switch {
	case c.Stream.Attempts >= MaxAttempts && c.Halting():
		return c.giveUpHalting()
	case c.Stream.Attempts >= MaxAttempts:
		return c.endTurn(c.currentTurn(), failing(Failure{CodeTooManyAttempts,
			fmt.Sprintf("%d workers in a row took this turn and made no progress; see the stream worker's logs", MaxAttempts)}))
	case c.Active != nil || c.Halting():
	case in.Start == nil:
		return c.endTurn(c.currentTurn(), failing(Failure{CodeUnknownAgent,
			fmt.Sprintf("agent %q is no longer in the config; put it back, or use a session with another agent", c.Agent)}))
	default:
		if err := c.startTurn(*in.Start); err != nil {
			return err
		}
	}
	c.Stream.Lease = c.newLease(in.Owner)
	c.Stream.Claims++
	c.Stream.Attempts++
	c.Stream.Step, c.Stream.NotBefore = 0, time.Time{}
	return nil
}

func (c *change) newLease(owner string) Lease { return Lease{Owner: owner, Until: c.now.Add(c.lease)} }

// keep renews a lease once a third of it is gone, so that most heartbeats are only a read.
func (c *change) keep(lease *Lease, owner string) error {
	if lease.Owner != owner {
		return ErrFenced
	}
	if lease.Until.Sub(c.now) <= c.lease*2/3 {
		*lease = c.newLease(owner)
	}
	return nil
}

// KeepStream is a stream worker's heartbeat.
type KeepStream struct{ Owner string }

func (in KeepStream) apply(c *change) error {
	if err := c.keep(&c.Stream.Lease, in.Owner); err != nil {
		return err
	}
	return c.expire()
}

// Intent is what a report says about the turn's input.
type Intent int

const (
	// Sending is written ahead of a request that may start a provider turn. It is refused once the turn has ended.
	Sending Intent = iota + 1
	// NotSent withdraws Sending after the provider has clearly refused.
	NotSent
)

// Report is what a stream worker has learnt from the provider since its last report.
type Report struct {
	Owner string
	// Step counts the worker's reports from 1.
	Step       int
	Intent     Intent
	Checkpoint json.RawMessage
	Origin     *Origin
	// Said holds Message and Reasoning payloads that the ledger lacks.
	Said  []Payload
	Calls []CallRequest
	// Exit, if set, also releases the lease.
	Exit Exit
}

func (in Report) apply(c *change) error {
	if c.Stream.Lease.Owner != in.Owner {
		return ErrFenced
	}
	if in.Step <= c.Stream.Step {
		return nil
	}
	if in.Intent == Sending && c.Active == nil {
		return ErrTurnOver
	}
	c.Stream.Lease, c.Stream.Step = c.newLease(in.Owner), in.Step

	// After a cancel the checkpoint still matters, for halting the provider and for reading the usage.
	if in.Checkpoint != nil && (c.Active != nil || c.Halting()) {
		c.Binding.Checkpoint = in.Checkpoint
	}
	in.noteIntent(c)
	if c.Active != nil {
		if err := in.record(c); err != nil {
			return err
		}
	}
	if in.Exit == nil {
		return nil
	}
	c.Stream.Lease, c.Stream.Step = Lease{}, 0
	return in.Exit.leave(c)
}

func (in Report) noteIntent(c *change) {
	switch {
	case in.Intent == Sending:
		c.Binding.Turn = c.Active.ID
	// If the turn ended meanwhile its meter is already open, and the usage chore will find that nothing ran.
	case in.Intent == NotSent && c.Active != nil:
		c.Binding.Turn = ""
	}
}

func (in Report) record(c *change) error {
	if in.Origin != nil {
		turn, err := c.editTurn(c.Active.ID)
		if err != nil {
			return err
		}
		turn.Origin = *in.Origin
	}
	if len(in.Said) == 0 && len(in.Calls) == 0 {
		return nil
	}
	c.Stream.forgetTrouble()
	c.Active.Unreported = false
	for _, said := range in.Said {
		seq := c.emit(c.Active.ID, said)
		if _, isMessage := said.(Message); isMessage && c.Active.DeltaFloor > 0 {
			c.Active.DeltaFloor = seq
		}
	}
	return c.requestCalls(in.Calls)
}
