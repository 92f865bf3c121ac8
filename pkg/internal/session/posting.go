package session

import (
	"cmp"
	"time"
)

// Posting is one line of the bill. It is committed with the change that it stands for, and never edited.
type Posting struct {
	TurnID string   `json:"turn_id"`
	Kind   TurnKind `json:"kind"`
	Model  string   `json:"model,omitzero"`
	// Seq is the usage.recorded event. A posting that only counts a turn has none.
	Seq int64 `json:"seq,omitzero"`
	Sum
	// Reverses is the time of the posting whose count this one takes back.
	Reverses time.Time `json:"reverses,omitzero"`
}

// Sum is what postings add up to.
type Sum struct {
	Tally
	Turns   int64 `json:"turns,omitzero"`
	Pending int64 `json:"pending,omitzero"`
	Unknown int64 `json:"unknown,omitzero"`
}

// Plus adds two sums.
func (s Sum) Plus(other Sum) Sum {
	return Sum{s.plus(other.Tally), s.Turns + other.Turns, s.Pending + other.Pending, s.Unknown + other.Unknown}
}

// Usage is the sum's figures, which are final unless it counts a turn whose figures are not.
func (s Sum) Usage() Usage { return s.usage(s.Pending > 0, s.Unknown > 0) }

// Posted is how the bill counts a turn. It does so from the turn's first figure, or else from its end.
type Posted struct {
	Model  string      `json:"model,omitzero"`
	Status UsageStatus `json:"status,omitzero"`
	At     time.Time   `json:"at,omitzero"`
}

func counting(status UsageStatus, by int64) (sum Sum) {
	switch status {
	case UsagePending:
		sum.Pending = by
	case UsageUnknown:
		sum.Unknown = by
	}
	return sum
}

func (c *change) post(turn *Turn, model string, seq int64, change Tally) {
	turn.Posted.Model = cmp.Or(turn.Posted.Model, model)
	if change != (Tally{}) {
		c.postings = append(c.postings, Posting{TurnID: turn.ID, Kind: turn.Kind, Model: model, Seq: seq, Sum: Sum{Tally: change}})
	}
}

// postCounts keeps the bill's counts in step with the status of each turn's usage.
func (c *change) postCounts() {
	for _, turn := range c.turns {
		before, status := turn.Posted, turn.Usage().Status
		if status == before.Status || turn.StartedAt.IsZero() && turn.Spent == (Tally{}) {
			continue
		}
		counted := counting(status, +1)
		if before.Status == "" {
			counted.Turns = 1
		}
		for _, posting := range []Posting{{Sum: counting(before.Status, -1), Reverses: before.At}, {Sum: counted}} {
			if posting.Sum != (Sum{}) {
				posting.TurnID, posting.Kind, posting.Model = turn.ID, turn.Kind, before.Model
				c.postings = append(c.postings, posting)
			}
		}
		turn.Posted.Status, turn.Posted.At = status, c.now
	}
}
