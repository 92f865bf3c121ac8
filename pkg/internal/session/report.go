package session

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Intent tells the ledger about a request that may cost money, so that a crash cannot hide it.
type Intent int

const (
	// Sending is committed before a request that may start a provider turn or a model call. Once the turn has ended it
	// is refused, so the request is never made.
	Sending Intent = iota + 1
	// NotSent withdraws Sending after the provider has clearly refused.
	NotSent
)

// Report is what a stream worker has learnt from the provider since its last report.
type Report struct {
	Owner string
	// TurnID and Generation are the turn and the binding that the worker claimed.
	TurnID     string
	Generation int
	// Seq counts the worker's reports from 1, so that a repeated one is ignored.
	Seq        int
	Intent     Intent
	Checkpoint json.RawMessage
	// Saved, if set, replaces Binding.Saved.
	Saved  *string
	Origin *Origin
	// Reading is a model call's usage in our own loop, and a hosted turn's usage so far.
	Reading *usage.Reading
	// Events are the messages, reasoning and other events that the ledger does not have yet.
	Events []event.Payload
	Calls  []CallRequest
	// Decided and Answered are for open calls that someone has settled at the provider.
	Decided  []ResolveApproval
	Answered []PostResult
	// Withdrawn are the calls that the agent no longer waits for.
	Withdrawn []string
	// HeardAt is when the provider last sent this worker anything.
	HeardAt time.Time
	// SpendLimits is checked if the report leads to another model call.
	SpendLimits SpendLimits
	// WorstCase goes with Sending under a strict budget. If it cannot be reserved, the error is a *BudgetError.
	WorstCase *WorstCase
	// Exit, if set, also releases the lease.
	Exit Exit
}

func (in Report) apply(c *change) error {
	if c.Stream.Lease.Owner != in.Owner {
		return ErrFenced
	}
	if in.Seq <= c.Stream.ReportSeq {
		return nil
	}
	if in.Intent == Sending && c.Active == nil {
		return ErrTurnOver
	}
	c.Stream.Lease = c.newLease(in.Owner)
	c.Stream.ReportSeq = in.Seq
	c.Stream.Quota = ""

	// After a cancel the checkpoint still matters, for halting the provider and for reading the usage.
	// So do a child's files, unless its session was given up meanwhile.
	sameChild := c.Binding.Mode.IsChild() && c.Binding.Generation == in.Generation && c.Binding.Checkpoint != nil
	if c.Active != nil || c.Halting() || sameChild {
		if in.Checkpoint != nil {
			c.Binding.Checkpoint = in.Checkpoint
		}
		c.Binding.Saved = *cmp.Or(in.Saved, &c.Binding.Saved)
	}
	if err := in.store(c); err != nil {
		return err
	}
	if in.Exit == nil {
		return nil
	}
	c.Stream.Lease = Lease{}
	c.Stream.ReportSeq = 0
	return in.Exit.leave(c)
}

func (in Report) store(c *change) error {
	if c.Active == nil {
		return in.meterAfterEnd(c)
	}
	if err := in.meter(c); err != nil {
		return err
	}
	return in.record(c)
}

// meterAfterEnd bills a model call or a child whose figures arrive after the turn has ended, as after a cancel.
func (in Report) meterAfterEnd(c *change) error {
	reading := in.Reading
	if in.Intent == NotSent && reading == nil {
		// The provider refused the call, so it is known to have cost nothing.
		reading = &usage.Reading{Tokens: &usage.Tokens{}}
	}
	if reading == nil || reading.Tokens == nil {
		return nil
	}
	turn, err := c.peekTurn(in.TurnID)
	if err != nil {
		return err
	}
	// A hosted turn has meters. Its usage is read from the provider later, and must not be counted here too.
	if len(turn.Meters) > 0 || *reading.Tokens == (usage.Tokens{}) && !turn.CutOff {
		return nil
	}
	turn, err = c.editTurn(in.TurnID)
	if err != nil {
		return err
	}
	if turn.CutOff {
		turn.CutOff = false
		turn.Unmetered = reading.Incomplete
		c.releaseCutOff(turn, *reading)
	}
	c.spend(turn, *reading.Tokens, reading.Surcharge(), *reading)
	return nil
}

// meter keeps track of what may be costing tokens: a provider turn, or a model call of our own.
func (in Report) meter(c *change) error {
	active := c.Active
	reading := in.Reading
	lostCall := in.Intent == Sending && active.InFlight
	if reading == nil && lostCall {
		reading = &usage.Reading{}
	}
	if reading != nil {
		turn, err := c.editTurn(active.ID)
		if err != nil {
			return err
		}
		if active.Pin.Mode == Hosted {
			c.recordUsage(turn, turn.meter(c.Binding.Generation), usage.Pending, *reading)
		} else {
			c.charge(turn, *reading)
		}
	}
	switch {
	case in.Intent == 0:
	case active.Pin.Mode != Hosted:
		active.InFlight = in.Intent == Sending
		return c.holdFor(in.WorstCase)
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
	c.heard(in.HeardAt)
	in.settleCalls(c)
	in.emitEvents(c)
	return in.requestCalls(c)
}

func (in Report) settleCalls(c *change) {
	// A person or a client may have been quicker, and then their answer stands.
	for _, decision := range in.Decided {
		if call := c.Call(decision.CallID); call != nil && call.State == AwaitingApproval {
			call.Confirm = false
			// Nobody knows who allowed it there, or what they were shown.
			if !call.PersonOnly || decision.Decision == event.Deny {
				_ = decision.apply(c)
			}
		}
	}
	for _, answer := range in.Answered {
		if call := c.Call(answer.CallID); call != nil && call.State != Started {
			c.closeCall(*call, event.CauseCancelled, answer.Result)
		}
	}
	for _, id := range in.Withdrawn {
		call := c.Call(id)
		if call != nil && slices.Contains([]CallState{AwaitingApproval, Ready, AwaitingOriginal}, call.State) {
			result := event.Result{Outcome: event.OutcomeCancelled, Output: "The agent stopped waiting before the tool ran."}
			c.closeCall(*call, event.CauseCancelled, result)
		}
	}
}

func (in Report) emitEvents(c *change) {
	// Anything new from the model is progress.
	if len(in.Events)+len(in.Calls) > 0 {
		c.startAfresh()
		c.Active.HeardAt = c.now
		c.Active.ResultUnseen = c.HasCall(begunStates...)
		c.Active.Compacted = false
	}
	for _, payload := range in.Events {
		seq := c.emit(c.Active.ID, payload)
		c.Child.track(payload, seq)
		if _, isMessage := payload.(event.Message); isMessage && c.Active.DeltaFloor > 0 {
			c.Active.DeltaFloor = seq
		}
	}
}

// requestCalls opens the new calls, unless a budget has been reached. Then it fails the turn.
func (in Report) requestCalls(c *change) error {
	if !in.Continues() {
		return c.requestCalls(in.Calls)
	}
	failure, err := c.exceeded(in.SpendLimits)
	if err != nil {
		return err
	}
	if failure == nil {
		return c.requestCalls(in.Calls)
	}
	if err := c.requestCalls(unstoppable(in.Calls)); err != nil || c.Active == nil {
		return err
	}
	return c.endTurn(c.Active.ID, failing(*failure))
}

// Continues reports whether one model call has led to the next: through tools, or at once inside a child.
func (in Report) Continues() bool {
	_, ends := in.Exit.(End)
	return len(in.Calls) > 0 && !ends || in.Intent == Sending && in.Reading != nil
}
