package session

// A call that has started holds its dedupe_by values for as long as it is open, and for good unless it ends in failure.

func holderMark(call Call) string { return "holder." + call.DedupeKey }

// finishRepeat ends a call as the one that holds its values ended, if there is such a one.
func (c *change) finishRepeat(call Call) (repeated bool, _ error) {
	if call.DedupeKey == "" {
		return false, nil
	}
	holder, err := c.records.Mark(holderMark(call))
	if err != nil || holder == nil || c.Call(holder.CallID) != nil {
		return false, err
	}
	story, err := c.records.Story(holder.CallID)
	first := story.LastWord()
	if err != nil || first.Outcome != OutcomeOK && first.Outcome != OutcomeUnknown {
		return false, err
	}
	c.finish(call, ToolFinished{Result: first, DuplicateOf: holder.CallID})
	return true, nil
}

// takeValues reports whether a call may start. Otherwise it has ended as a repeat, or waits behind the holder.
func (c *change) takeValues(call *Call) (first bool, _ error) {
	if call.DedupeKey == "" {
		return true, nil
	}
	for _, other := range c.Calls(begunStates...) {
		if other.DedupeKey == call.DedupeKey {
			call.State = Behind
			return false, nil
		}
	}
	if repeated, err := c.finishRepeat(*call); repeated || err != nil {
		return false, err
	}
	c.marks = append(c.marks, Mark{ID: holderMark(*call), CallID: call.ID})
	return true, nil
}

func (c *change) releaseRepeats(finished Call) {
	for i, call := range c.Active.Calls {
		if call.State == Behind && call.DedupeKey == finished.DedupeKey {
			c.Active.Calls[i].State = Ready
		}
	}
}
