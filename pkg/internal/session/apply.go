// Package session is the state machine of one session. It does no I/O and reads no clock: Apply turns a head and an
// input into a Decision, which the engine commits whole and then acts on.
//
// Every input is idempotent, because a commit that reports a conflict may be one's own write whose reply was lost.
package session

import (
	"reflect"
	"slices"
	"time"
)

// Input is something that happened to a session.
type Input interface {
	apply(*change) error
}

// Records gives the state machine the parts of a session that are too many or too large for its head.
// A record that does not exist is nil.
type Records interface {
	Turn(id string) (*Turn, error)
	Chore(id string) (*Chore, error)
	Mark(id string) (*Mark, error)
	SpentKey(turnID string) (*SpentKey, error)
	Story(callID string) (CallStory, error)
}

// Env is everything besides the head that a decision may depend on.
type Env struct {
	Now     time.Time
	Lease   time.Duration
	Records Records
}

// Decision is what to commit, and whom to wake once that is done.
type Decision struct {
	Changed bool
	// Interim means that a worker will commit again before anything is done about this one.
	Interim bool
	Head    Head
	Details *Details
	Events  []Event
	Turns   []*Turn
	Chores  []*Chore
	Marks   []Mark
	Notices []*Notice
	// Postings are for the bill, at the time Now.
	Postings []Posting
	Now      time.Time
	Wakes    []Wake
}

// Apply decides what an input does. On an error nothing is to be committed.
func Apply(head Head, input Input, env Env) (Decision, error) {
	if err := head.admit(input); err != nil {
		return Decision{}, err
	}
	c := &change{Head: head.Clone(), now: env.Now, lease: env.Lease, records: env.Records}
	if err := input.apply(c); err != nil {
		return Decision{}, err
	}
	c.runClock()
	c.countUnsettledTurns()
	c.postCounts()
	c.wakeNewWork(head)
	notices, err := c.notices(head.Active)
	if err != nil {
		return Decision{}, err
	}

	decision := Decision{
		Head: c.Head, Details: c.details, Chores: c.chores, Marks: c.marks, Notices: notices, Postings: c.postings, Now: c.now, Wakes: c.wakes,
	}
	for _, notice := range notices {
		decision.Wakes = append(decision.Wakes, notice.Wake())
	}
	for _, edited := range c.turns {
		decision.Turns = append(decision.Turns, edited.Turn)
	}
	for _, draft := range c.events {
		event, err := draft.encode(c.now)
		if err != nil {
			return Decision{}, err
		}
		decision.Events = append(decision.Events, event)
	}
	decision.Interim = len(notices)+len(c.chores) == 0 && c.interim(input)
	decision.Changed = len(c.chores) > 0 || len(c.turns) > 0 || len(c.events) > 0 || !reflect.DeepEqual(head, c.Head)
	return decision, nil
}

// interim holds between the steps of our own loop, where each model call and each tool is written ahead.
func (c *change) interim(input Input) bool {
	if c.ForChild || c.Binding.Checkpoint != nil || c.Active != nil && (c.Active.Pin.Hosted || c.Active.Pin.Child || c.Active.InFlight) {
		return false
	}
	switch input.(type) {
	case Claim:
		return c.Active != nil
	case Accept, Report, FinishCall:
		return slices.ContainsFunc(c.wakes, func(wake Wake) bool { return !wake.Batch && wake.NotBefore.IsZero() })
	}
	return false
}

// change is a decision in the making.
type change struct {
	Head
	now     time.Time
	lease   time.Duration
	records Records

	details  *Details
	events   []draftEvent
	turns    []editedTurn
	chores   []*Chore
	marks    []Mark
	postings []Posting
	wakes    []Wake
	// roused has every wake-up sent, and not only the new ones.
	roused bool
}

type editedTurn struct {
	*Turn
	// countedAs is how the head's totals counted the turn before this change.
	countedAs UsageStatus
}

func (c *change) env() Env { return Env{Now: c.now, Lease: c.lease} }

func (c *change) emit(turnID string, data Payload) (seq int64) {
	c.Seq++
	c.UpdatedAt = c.now
	c.events = append(c.events, draftEvent{seq: c.Seq, turnID: turnID, data: data})
	return c.Seq
}

func (c *change) edited(id string) *Turn {
	if i := slices.IndexFunc(c.turns, func(edited editedTurn) bool { return edited.ID == id }); i >= 0 {
		return c.turns[i].Turn
	}
	return nil
}

// peekTurn returns a turn's record as this change has it, for reading.
func (c *change) peekTurn(id string) (*Turn, error) {
	if turn := c.edited(id); turn != nil {
		return turn, nil
	}
	turn, err := c.records.Turn(id)
	if turn == nil && err == nil {
		return nil, NoTurn(c.Ref, id)
	}
	return turn, err
}

// editTurn returns a turn's record, which will be written back.
func (c *change) editTurn(id string) (*Turn, error) {
	turn, err := c.peekTurn(id)
	if err == nil && c.edited(id) == nil {
		c.turns = append(c.turns, editedTurn{Turn: turn, countedAs: turn.countedAs()})
	}
	return turn, err
}
