package session

import (
	"cmp"
	"encoding/json"
)

// Intent is what a report says about the turn's input.
type Intent int

const (
	// Sending is written ahead of a request that may start a provider turn or a model call. It is refused once the turn has ended.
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
	// Reading is a model call's usage in our own loop, and a hosted turn's usage so far.
	Reading *Reading
	// Said holds the ModelResponded, Message and Reasoning payloads that the ledger lacks.
	Said  []Payload
	Calls []CallRequest
	// Decided and Answered are for open calls that someone has settled at the provider.
	Decided  []Decide
	Answered []PostResult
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
	if c.Active != nil {
		if err := cmp.Or(in.meter(c), in.record(c)); err != nil {
			return err
		}
	}
	if in.Exit == nil {
		return nil
	}
	c.Stream.Lease, c.Stream.Step = Lease{}, 0
	return in.Exit.leave(c)
}

// meter keeps track of what may be costing tokens: a provider turn, or a model call of our own.
func (in Report) meter(c *change) error {
	active := c.Active
	reading, lostCall := in.Reading, in.Intent == Sending && active.InFlight
	if reading == nil && lostCall {
		reading = &Reading{}
	}
	if reading != nil {
		turn, err := c.editTurn(active.ID)
		if err != nil {
			return err
		}
		if active.Pin.Hosted {
			c.recordUsage(turn, turn.meter(c.Binding.Generation), UsagePending, *reading)
		} else {
			c.charge(turn, *reading)
		}
	}
	switch {
	case in.Intent == 0:
	case !active.Pin.Hosted:
		active.InFlight = in.Intent == Sending
	case in.Intent == Sending:
		c.Binding.Turn = active.ID
	default:
		c.Binding.Turn = ""
	}
	return nil
}

func (in Report) record(c *change) error {
	if in.Origin != nil {
		turn, err := c.editTurn(c.Active.ID)
		if err != nil {
			return err
		}
		turn.Origin = *in.Origin
	}
	// A person or a client may have been quicker, and then their answer stands.
	for _, decision := range in.Decided {
		if call := c.Call(decision.CallID); call != nil && call.State == Held {
			call.Confirm = false
			_ = decision.apply(c)
		}
	}
	for _, answer := range in.Answered {
		if call := c.Call(answer.CallID); call != nil && call.State != Started {
			c.closeCall(*call, CauseCancelled, answer.Result)
		}
	}
	if len(in.Said) == 0 && len(in.Calls) == 0 {
		return nil
	}
	c.Stream.forgetTrouble()
	c.Active.Unreported, c.Active.Compacted = len(c.Calls(begunStates...)) > 0, false
	for _, said := range in.Said {
		seq := c.emit(c.Active.ID, said)
		if _, isMessage := said.(Message); isMessage && c.Active.DeltaFloor > 0 {
			c.Active.DeltaFloor = seq
		}
	}
	return c.requestCalls(in.Calls)
}
