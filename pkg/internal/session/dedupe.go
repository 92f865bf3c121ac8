package session

import "github.com/turnbook/turnbook/pkg/internal/event"

// Calls with the same dedupe_by values have the same dedupe key. The first such call to start claims the key. It keeps
// the key for as long as the session exists, unless it ends in a way that certainly had no effect.

func holderPointer(call Call) string { return "holder." + call.DedupeKey }

// finishDuplicate gives a call the result of the earlier call that holds its dedupe key, if there is one.
func (c *change) finishDuplicate(call Call) (repeated bool, _ error) {
	if call.DedupeKey == "" {
		return false, nil
	}
	holder, err := c.records.Pointer(holderPointer(call))
	if err != nil || holder == nil || c.Call(holder.CallID) != nil {
		return false, err
	}
	past, err := c.records.CallHistory(holder.CallID)
	first := past.LatestResult()
	if err != nil || first.Outcome != event.OutcomeOK && first.Outcome != event.OutcomeUnknown {
		return false, err
	}
	c.finish(call, event.ToolFinished{Result: first, DuplicateOf: holder.CallID})
	return true, nil
}

// claimDedupeKey reports whether a call may start. If not, the call has finished as a duplicate, or is
// AwaitingOriginal.
func (c *change) claimDedupeKey(call *Call) (first bool, _ error) {
	if call.DedupeKey == "" {
		return true, nil
	}
	for other := range c.callsIn(begunStates...) {
		if other.DedupeKey == call.DedupeKey {
			call.State = AwaitingOriginal
			return false, nil
		}
	}
	if repeated, err := c.finishDuplicate(*call); repeated || err != nil {
		return false, err
	}
	c.pointers = append(c.pointers, Pointer{ID: holderPointer(*call), CallID: call.ID})
	return true, nil
}

func (c *change) releaseDuplicates(finished Call) {
	for call := range c.callsIn(AwaitingOriginal) {
		if call.DedupeKey == finished.DedupeKey {
			call.State = Ready
		}
	}
}
