package session

import (
	"cmp"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Posting is one line of the bill. It is committed with the change that it stands for, and never edited.
type Posting struct {
	TurnID string         `json:"turn_id"`
	Kind   event.TurnKind `json:"kind"`
	Model  string         `json:"model,omitzero"`
	// Seq is the usage.recorded event. A posting that only counts a turn has none.
	Seq int64 `json:"seq,omitzero"`
	usage.Sum
	// Reverses is set on a posting that takes back a count, as when pending usage becomes final. It is the time of the
	// posting that added the count.
	Reverses time.Time `json:"reverses,omitzero"`
}

// Posted is how the bill counts a turn at present. A turn is first counted with its first usage, or else at its end.
type Posted struct {
	Model  string       `json:"model,omitzero"`
	Status usage.Status `json:"status,omitzero"`
	At     time.Time    `json:"at,omitzero"`
}

func (c *change) post(turn *Turn, model string, seq int64, change usage.Tally) {
	turn.Posted.Model = cmp.Or(turn.Posted.Model, model)
	if change != (usage.Tally{}) {
		c.postings = append(
			c.postings,
			Posting{TurnID: turn.ID, Kind: turn.Kind, Model: model, Seq: seq, Sum: usage.Sum{Tally: change}},
		)
	}
}

// postCounts keeps the bill's counts in step with the status of each turn's usage.
func (c *change) postCounts() {
	for _, turn := range c.turns {
		before := turn.Posted
		status := turn.ownStatus()
		if status == before.Status || turn.StartedAt.IsZero() && turn.Spent == (usage.Tally{}) {
			continue
		}
		counted := usage.Counting(status, +1)
		if before.Status == "" {
			counted.Turns = 1
		}
		for _, posting := range []Posting{{Sum: usage.Counting(before.Status, -1), Reverses: before.At}, {Sum: counted}} {
			if posting.Sum != (usage.Sum{}) {
				posting.TurnID = turn.ID
				posting.Kind = turn.Kind
				posting.Model = before.Model
				c.postings = append(c.postings, posting)
			}
		}
		turn.Posted.Status = status
		turn.Posted.At = c.now
	}
}
