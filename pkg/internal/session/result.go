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
}

// LateResultPointer is the id of the pointer that leads to a call's late result.
func LateResultPointer(callID string) string { return "late." + callID }

// PostResult is a result from a client, an async tool, or a person who knows how an unknown call ended.
type PostResult struct {
	CallID string
	Result event.Result
	event.Author
}

func (in PostResult) apply(c *change) error {
	switch call := c.Call(in.CallID); {
	case call == nil:
		return c.recordLate(in.CallID, in.Result, in.Author)
	// An async tool may post its result before its 202 is recorded.
	case call.State == AwaitingResult,
		call.State == AwaitingResolution,
		call.Async && slices.Contains(begunStates, call.State):
		c.finish(*call, event.ToolFinished{Result: in.Result, Author: in.Author})
		return nil
	default:
		return ErrNotPending
	}
}

// recordLate records the first result that arrives for a call which finished as unknown. It also records the tool's own
// result for a call whose outcome a person has given.
func (c *change) recordLate(callID string, result event.Result, author event.Author) error {
	past, err := c.records.CallHistory(callID)
	if err != nil || past.Late != nil || !past.MayHaveLateResult() ||
		past.Finished.Outcome != event.OutcomeUnknown && !author.IsTool() {
		return err
	}
	seq := c.emit(
		past.TurnID,
		event.LateResult{CallID: callID, ToolName: past.Finished.ToolName, Result: result, Author: author},
	)
	c.pointers = append(c.pointers, Pointer{ID: LateResultPointer(callID), Seq: seq})
	return nil
}
