package session

import (
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Pointer is a small record that finds an event without a search of the whole ledger.
type Pointer struct {
	ID     string `json:"-"`
	CallID string `json:"call_id,omitzero"`
	Seq    int64  `json:"seq,omitzero"`
	// Reservation is here and not in the head, because a late result may settle it.
	Reservation *Reservation `json:"reservation,omitzero"`
}

// LateResultPointer is the id of the pointer that leads to a call's late result.
func LateResultPointer(callID string) string { return "late." + callID }

// PostResult is a result from a client, an async tool, or a person who knows how an unknown call ended.
type PostResult struct {
	CallID string
	Result event.Result
	// NoEffect means that the call failed, on the word of someone who may give its reservation back.
	NoEffect bool
	event.Author
}

func (in PostResult) apply(c *change) error {
	switch call := c.Call(in.CallID); {
	case call == nil:
		return c.recordLate(in)
	// An async tool may post its result before its 202 is recorded.
	case call.State == AwaitingResult,
		call.State == AwaitingResolution,
		call.State == AwaitingCheck,
		call.Async && slices.Contains(begunStates, call.State):
		c.finishOnWordOf(*call, in)
		return nil
	default:
		return ErrNotPending
	}
}

// finishOnWordOf finishes a call with a result that stands for all of its attempts.
func (c *change) finishOnWordOf(call Call, word PostResult) {
	if word.NoEffect {
		call.Effects = 0
	}
	c.finish(call, event.ToolFinished{Result: word.Result, Author: word.Author})
}

// recordLate records the first result that arrives for a call which finished as unknown. It also records the tool's own
// result for a call whose outcome a person has given.
func (c *change) recordLate(late PostResult) error {
	past, err := c.records.CallHistory(late.CallID)
	if err != nil || past.Late != nil || !past.MayHaveLateResult() ||
		past.Finished.Outcome != event.OutcomeUnknown && !late.IsTool() {
		return err
	}
	seq := c.emit(
		past.TurnID,
		event.LateResult{CallID: late.CallID, ToolName: past.Finished.ToolName, Result: late.Result, Author: late.Author},
	)
	c.pointers = append(c.pointers, Pointer{ID: LateResultPointer(late.CallID), Seq: seq})
	c.settlements = append(c.settlements, settlement{late.CallID, late.Result.Outcome, late.NoEffect})
	return nil
}
