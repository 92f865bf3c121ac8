package session

import (
	"slices"
	"time"

	"github.com/shopspring/decimal"
)

// A tool limit, a dedupe key that is wider than a session, and a budget are all counters. A counter is changed in the
// same commit as the head, on condition of its version. If another session has changed it first, the commit is a
// conflict, and the input is decided again. So two sessions can never both take the last of something.

// counterGrace is how long a counter outlives its period, for the calls that began in it.
const counterGrace = 24 * time.Hour

// CounterKey names one of a tenant's counters.
type CounterKey struct {
	ID string `json:"id"`
	// InSession means that the counter is the root session's own, and is purged with it.
	InSession bool `json:"in_session,omitzero"`
	// Expires is when it may be dropped. Zero is never.
	Expires time.Time `json:"expires,omitzero"`
}

// Counter is how much of something has been taken.
type Counter struct {
	Key CounterKey `json:"-"`
	// Used is what calls have reserved of a tool limit, or the recorded cost under a budget.
	Used decimal.Decimal `json:"used,omitzero"`
	// Held is what the model calls in flight have reserved of a budget. Kept is for those whose usage is unknown.
	Held decimal.Decimal `json:"held,omitzero"`
	Kept decimal.Decimal `json:"kept,omitzero"`
	// ComparedAt is when a budget's Used was last raised to what the bill has.
	ComparedAt time.Time `json:"compared_at,omitzero"`
	// Holder is the call that has a dedupe key.
	Holder *Holder `json:"holder,omitzero"`
}

// counter returns a counter as this change has it. Call save after editing it.
func (c *change) counter(key CounterKey) (*Counter, error) {
	return c.readCounter(key, func() (*Counter, error) { return c.records.Counter(key) })
}

func (c *change) readCounter(key CounterKey, read func() (*Counter, error)) (*Counter, error) {
	if known := c.counters[key.ID]; known != nil {
		return known, nil
	}
	counter, err := read()
	if err != nil {
		return nil, err
	}
	if c.counters == nil {
		c.counters = map[string]*Counter{}
	}
	c.counters[key.ID] = counter
	return counter, nil
}

func (c *change) save(counter *Counter) {
	if !slices.Contains(c.editedCounters, counter) {
		c.editedCounters = append(c.editedCounters, counter)
	}
}
