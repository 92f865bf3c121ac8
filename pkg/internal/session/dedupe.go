package session

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
)

// Calls with the same dedupe_by values have the same dedupe key. The first such call to start holds the key, unless it
// ends as an error. A session's own key is a pointer, and lasts as long as the session. A wider one is a counter.

// A call that waits for one in another session looks again after half the time that the other has taken, within these.
const (
	minOriginalPause = 250 * time.Millisecond
	maxOriginalPause = 30 * time.Second
)

// WideDedupe is a dedupe key that a user's or a tenant's sessions share.
type WideDedupe struct {
	ID  string
	For time.Duration
}

// Holder is the call that has a wide dedupe key.
type Holder struct {
	SessionID   string    `json:"session_id"`
	Incarnation int       `json:"incarnation"`
	CallID      string    `json:"call_id"`
	Since       time.Time `json:"since"`
	Until       time.Time `json:"until"`
	// Outcome is empty until it is known. It outlives the call's session.
	Outcome event.Outcome `json:"outcome,omitzero"`
}

// OtherCall is a call in another session, which still exists.
type OtherCall struct {
	User string
	// Open is nil once the call has finished.
	Open *Call
	event.CallHistory
}

func holderPointer(call Call) string { return "holder." + call.DedupeKey }

func holdsKey(outcome event.Outcome) bool {
	return outcome == event.OutcomeOK || outcome == event.OutcomeUnknown
}

// finishDuplicate gives a call the result of the earlier call that holds its dedupe key, if there is one. If that is
// at work in another session, it is returned instead.
func (c *change) finishDuplicate(call Call, terms Terms) (atWork *Holder, repeated bool, err error) {
	if call.DedupeKey != "" {
		pointer, err := c.records.Pointer(holderPointer(call))
		if pointer != nil {
			repeated, err = c.repeatOwn(call, pointer.CallID)
		}
		if repeated || err != nil {
			return nil, repeated, err
		}
	}
	if terms.Dedupe == nil {
		return nil, false, nil
	}
	counter, err := c.counter(CounterKey{ID: terms.Dedupe.ID})
	if err != nil {
		return nil, false, err
	}
	holder := counter.Holder
	switch {
	case holder == nil || !c.now.Before(holder.Until) || holder.Outcome != "" && !holdsKey(holder.Outcome):
		return nil, false, nil
	case !c.isOwn(*holder):
		return c.repeatOther(call, holder)
	case c.Call(holder.CallID) != nil:
		return holder, false, nil
	default:
		repeated, err = c.repeatOwn(call, holder.CallID)
		return nil, repeated, err
	}
}

func (c *change) isOwn(holder Holder) bool {
	return holder.SessionID == c.Ref.ID && holder.Incarnation == c.Incarnation
}

func (c *change) repeatOwn(call Call, firstID string) (repeated bool, _ error) {
	if c.Call(firstID) != nil {
		return false, nil
	}
	first, err := c.records.CallHistory(firstID)
	finished := event.ToolFinished{Result: first.LatestResult(), DuplicateOf: firstID}
	if err != nil || !holdsKey(finished.Outcome) {
		return false, err
	}
	if first.Edited != nil {
		finished.FirstArguments = first.LatestRequest().ForModel()
	}
	c.finish(call, finished)
	return true, nil
}

func (c *change) repeatOther(call Call, holder *Holder) (atWork *Holder, repeated bool, _ error) {
	first, err := c.records.OtherCall(*holder)
	if err != nil {
		return nil, false, err
	}
	outcome := holder.Outcome
	// On DynamoDB the other head may be older than the counter, so only a recorded end frees the key.
	hasFinished := first != nil && first.Finished.CallID != ""
	switch {
	case hasFinished:
		outcome = first.LatestResult().Outcome
		if !holdsKey(outcome) {
			return nil, false, nil
		}
	case first != nil && first.Open != nil && first.Open.isIn(workingStates):
		return holder, false, nil
	}
	finished := event.ToolFinished{Result: elsewhere(outcome), DuplicateOf: holder.CallID, InOtherSession: true}
	// Two sessions without a user may well be two people's.
	if hasFinished && c.User != "" && first.User == c.User {
		finished.Result = first.LatestResult()
		finished.FirstArguments = first.LatestRequest().ForModel()
	}
	c.finish(call, finished)
	return nil, true, nil
}

// elsewhere is the result of a repeat that may not be shown the first call's.
func elsewhere(outcome event.Outcome) event.Result {
	const preface = "This call did not run, because it repeats one in another session. "
	if outcome == event.OutcomeOK {
		return event.Result{Outcome: outcome, Output: preface + "That call succeeded. Its result cannot be shown here."}
	}
	return event.Result{Outcome: event.OutcomeUnknown, Output: preface + "That call may have taken effect."}
}

// awaitOriginal reports whether a call is the first with its dedupe key. If not, it has finished as a duplicate, or
// waits for the first.
func (c *change) awaitOriginal(call *Call, terms Terms) (isFirst bool, _ error) {
	for other := range c.callsIn(begunStates...) {
		if call.DedupeKey != "" && other.DedupeKey == call.DedupeKey {
			call.State = AwaitingOriginal
			return false, nil
		}
	}
	atWork, repeated, err := c.finishDuplicate(*call, terms)
	if atWork != nil {
		// No commit of the other session's can wake this one.
		call.NotBefore = c.now.Add(min(max(c.now.Sub(atWork.Since)/2, minOriginalPause), maxOriginalPause))
	}
	return atWork == nil && !repeated && err == nil, err
}

// holdDedupeKey returns the key's counter, if it has one.
func (c *change) holdDedupeKey(call Call, wide *WideDedupe) (*CounterKey, error) {
	if wide == nil {
		if call.DedupeKey != "" {
			c.pointers = append(c.pointers, Pointer{ID: holderPointer(call), CallID: call.ID})
		}
		return nil, nil
	}
	counter, err := c.counter(CounterKey{ID: wide.ID})
	if err != nil {
		return nil, err
	}
	until := c.now.Add(wide.For)
	counter.Holder = &Holder{SessionID: c.Ref.ID, Incarnation: c.Incarnation, CallID: call.ID, Since: c.now, Until: until}
	counter.Key.Expires = until.Add(counterGrace)
	c.save(counter)
	return new(counter.Key), nil
}

func (c *change) settleDedupeKey(key *CounterKey, ended settlement) error {
	if key == nil {
		return nil
	}
	counter, err := c.counter(*key)
	if err != nil {
		return err
	}
	if holder := counter.Holder; holder != nil && c.isOwn(*holder) && holder.CallID == ended.callID {
		holder.Outcome = ended.outcome
		counter.Key = *key
		c.save(counter)
	}
	return nil
}

func (c *change) releaseDuplicates(finished Call) {
	for call := range c.callsIn(AwaitingOriginal) {
		if call.DedupeKey == finished.DedupeKey {
			call.State = Ready
		}
	}
}
