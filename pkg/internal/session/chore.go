package session

import (
	"encoding/json"
	"fmt"
	"time"
)

const (
	firstChoreDelay = 2 * time.Second
	maxChoreDelay   = 3 * time.Hour
	// usagePatience is how long usage stays pending without an answer.
	usagePatience = 24 * time.Hour
	// retirePatience outlasts usagePatience, since a provider session is deleted only after its usage settles.
	retirePatience = 3 * usagePatience
)

// usageRechecks are the pauses between reads of a figure that the provider may still revise. A revision restarts them.
var usageRechecks = []time.Duration{time.Minute, 15 * time.Minute, 6 * time.Hour}

// ChoreKind is what a chore does.
type ChoreKind string

// The kinds of chore.
const (
	// ReadUsage follows one provider turn's usage until it settles.
	ReadUsage ChoreKind = "usage"
	// Retire halts and deletes an abandoned provider session, or deletes a child's saved one.
	Retire ChoreKind = "retire"
	// Purge deletes a deleted session's content, once its other chores are done.
	Purge ChoreKind = "purge"
)

// Chore is work that outlives a turn. It has a record and a due time of its own, so it never holds up the session.
type Chore struct {
	ID         string          `json:"id"`
	Kind       ChoreKind       `json:"kind"`
	TurnID     string          `json:"turn_id,omitzero"`
	Generation int             `json:"generation,omitzero"`
	Pin        string          `json:"pin"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Saved      string          `json:"saved,omitzero"`
	Since      time.Time       `json:"since"`
	NextAt     time.Time       `json:"next_at"`
	Nudge      Nudge           `json:"nudge"`
	// Tries identifies a try, so that a repeated wake-up counts once.
	Tries  int `json:"tries,omitzero"`
	Misses int `json:"misses,omitzero"`
	// Confirmations counts the reads that agreed with the latest figure.
	Confirmations int `json:"confirmations,omitzero"`
	// Clear, in a purge, means that no worker has the session any more.
	Clear bool `json:"clear,omitzero"`
	// Done asks for the record to be deleted.
	Done bool `json:"-"`
}

// UsageChorePrefix starts the id of every usage chore of one provider session.
func UsageChorePrefix(generation int) string { return fmt.Sprintf("usage.%d.", generation) }

func retireChoreID(generation int) string { return fmt.Sprintf("retire.%d", generation) }

// Wake is the wake-up for the chore's next try.
func (ch *Chore) Wake(ref Ref) Wake {
	return Wake{Worker: UsageWorker, Ref: ref, Item: ch.ID, NotBefore: ch.NextAt}
}

func (c *change) newChore(kind ChoreKind, id string) *Chore {
	binding := c.Binding
	return &Chore{
		ID: id, Kind: kind, TurnID: binding.Turn, Generation: binding.Generation,
		Pin: binding.Pin, Checkpoint: binding.Checkpoint, Saved: binding.Saved, Since: c.now,
	}
}

func (c *change) schedule(chore *Chore, at time.Time) {
	chore.NextAt, chore.Nudge = at, c.env().firstNudge(at)
	c.chores = append(c.chores, chore)
	c.wakes = append(c.wakes, chore.Wake(c.Ref))
}

func (c *change) finishChore(chore *Chore) {
	chore.Done = true
	c.chores = append(c.chores, chore)
}

// tryAgain schedules a chore after a fruitless try. It reports false once patience has run out.
func (c *change) tryAgain(chore *Chore, patience time.Duration) bool {
	left := patience - c.now.Sub(chore.Since)
	if left <= 0 {
		return false
	}
	c.schedule(chore, c.now.Add(min(left, backoff(firstChoreDelay, 2, chore.Misses, maxChoreDelay))))
	chore.Misses++
	return true
}

// Reading is the provider's word on one provider turn's usage. The zero value means no word yet.
type Reading struct {
	Tokens *Tokens
	Model  string
	Price  *Price
	// Settled means that the figure will not be revised, and Incomplete that it lacks a model call.
	Settled, Incomplete bool
	// NeverRan means that the input is known not to have started a provider turn.
	NeverRan bool
	// Gone means that the provider can no longer say.
	Gone bool
}

// ChoreTried is the outcome of one try at a chore.
type ChoreTried struct {
	ChoreID string
	// Incarnation is the session's, and Try the chore's Tries, when the worker read them.
	Incarnation, Try int
	Reading          Reading
	// Retired says that a Retire or a Purge is done, and Advanced that a Purge ran out of time.
	Retired, Advanced bool
}

func (in ChoreTried) apply(c *change) error {
	chore, err := c.records.Chore(in.ChoreID)
	if err != nil || chore == nil || chore.Tries != in.Try || c.Incarnation != in.Incarnation {
		return err
	}
	chore.Tries++
	switch chore.Kind {
	case ReadUsage:
		return c.followUsage(chore, in.Reading)
	case Purge:
		return c.followPurge(chore, in)
	}
	if in.Retired || !c.tryAgain(chore, retirePatience) {
		c.finishChore(chore)
	}
	return nil
}

func (c *change) followUsage(chore *Chore, reading Reading) error {
	if reading.Tokens == nil && !reading.NeverRan && !reading.Gone && c.tryAgain(chore, usagePatience) {
		return nil
	}
	turn, err := c.editTurn(chore.TurnID)
	if err != nil {
		return err
	}
	meter := turn.meter(chore.Generation)
	switch {
	case reading.Incomplete:
		c.recordUsage(turn, meter, UsageUnknown, reading)
	case reading.Tokens != nil && !reading.Settled:
		chore.Confirmations++
		if c.recordUsage(turn, meter, UsageFinal, reading) {
			chore.Confirmations = 0
		}
		if chore.Confirmations < len(usageRechecks) && c.now.Sub(chore.Since) < usagePatience {
			c.schedule(chore, c.now.Add(usageRechecks[chore.Confirmations]))
			return nil
		}
	case reading.Settled, reading.NeverRan:
		c.recordUsage(turn, meter, UsageFinal, reading)
	case meter.Status == UsagePending:
		c.recordUsage(turn, meter, UsageUnknown, reading)
	}
	c.finishChore(chore)
	return nil
}

// TickChore repeats a chore's wake-up if that seems lost, or was too far off to be queued.
type TickChore struct{ ChoreID string }

func (in TickChore) apply(c *change) error {
	chore, err := c.records.Chore(in.ChoreID)
	if chore != nil && c.nudge(&chore.Nudge, chore.Wake(c.Ref)) {
		c.chores = append(c.chores, chore)
	}
	return err
}
