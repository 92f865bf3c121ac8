package session

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Input is something that happened to a session.
type Input interface {
	apply(*change) error
}

// Records gives the state machine the parts of a session that are too many or too large for its head.
// A record that does not exist is nil.
type Records interface {
	Turn(id string) (*Turn, error)
	Job(id string) (*Job, error)
	Pointer(id string) (*Pointer, error)
	SpentKey(turnID string) (*SpentKey, error)
	CallHistory(callID string) (event.CallHistory, error)
	// Counter is never nil. One that does not exist is at zero.
	Counter(CounterKey) (*Counter, error)
	// Spending is the counter of SpendingKey. It includes what the bill has recorded for that month.
	Spending(user string, month time.Time) (*Counter, error)
	// OtherCall reads a call in another of the tenant's sessions.
	OtherCall(Holder) (*OtherCall, error)
}

// Env is everything besides the head that a decision may depend on.
type Env struct {
	Now     time.Time
	Lease   time.Duration
	Records Records
	// Budgets are the tenant's, in the present config.
	Budgets usage.MonthBudgets
}

// Decision is what to commit, and whom to wake once that is done.
type Decision struct {
	Changed bool
	// Input is what was decided on.
	Input      Input
	Head       Head
	Details    *event.Details
	Reindexing *Reindexing
	Events     []event.Event
	Turns      []*Turn
	Jobs       []*Job
	Pointers   []Pointer
	Counters   []*Counter
	Deliveries []*Delivery
	// Postings are the lines that this commit adds to the bill. They are dated Now.
	Postings []Posting
	Now      time.Time
	Wakes    []Wake
}

// Apply decides what an input does. On an error nothing is to be committed.
func Apply(head Head, input Input, env Env) (Decision, error) {
	if err := head.checkExists(input); err != nil {
		return Decision{}, err
	}
	head.BytesArePartial = head.IsUnmeasured()
	c := &change{Head: head.Clone(), now: env.Now, lease: env.Lease, records: env.Records, budgets: env.Budgets}
	if err := input.apply(c); err != nil {
		return Decision{}, err
	}
	if err := cmp.Or(c.settleReservations(), c.settleSpending()); err != nil {
		return Decision{}, err
	}
	c.runClock()
	if err := c.reportTurns(&head); err != nil {
		return Decision{}, err
	}
	c.countUnsettledTurns()
	c.postCounts()
	c.wakeNewWork(head)
	deliveries, err := c.deliveries(head.Active)
	if err != nil {
		return Decision{}, err
	}

	decision := Decision{
		Input:      input,
		Details:    c.details,
		Reindexing: c.reindexing,
		Jobs:       c.jobs,
		Pointers:   c.pointers,
		Counters:   c.editedCounters,
		Deliveries: deliveries,
		Postings:   c.postings,
		Now:        c.now,
		Wakes:      c.wakes,
	}
	for _, delivery := range deliveries {
		decision.Wakes = append(decision.Wakes, delivery.Wake())
	}
	for _, edited := range c.turns {
		decision.Turns = append(decision.Turns, edited.Turn)
	}
	for _, draft := range c.events {
		ev, err := event.New(draft.seq, c.now, draft.turnID, draft.data)
		if err != nil {
			return Decision{}, err
		}
		decision.Events = append(decision.Events, ev)
	}
	c.countHistoryBytes(decision.Events)
	decision.Head = c.Head
	decision.Changed = len(c.jobs) > 0 || len(c.turns) > 0 || len(c.events) > 0 || c.reindexing != nil ||
		!reflect.DeepEqual(head, c.Head)
	return decision, nil
}

// change builds a Decision. It holds a clone of the head, which an input edits in place.
type change struct {
	Head
	now     time.Time
	lease   time.Duration
	records Records
	budgets usage.MonthBudgets

	// counters has those that have been read, by id.
	counters       map[string]*Counter
	editedCounters []*Counter
	// settlements and releases are applied to the counters once the input is done.
	settlements []settlement
	releases    []release
	// postingsCounted is how many of the postings the counters have.
	postingsCounted int

	details    *event.Details
	reindexing *Reindexing
	events     []draftEvent
	turns      []editedTurn
	jobs       []*Job
	pointers   []Pointer
	postings   []Posting
	wakes      []Wake
	// wakeAll sends a wake-up for all waiting work. Otherwise only new work gets one.
	wakeAll bool
	// endedAtProvider means that this change has ended a turn whose loop was not our own.
	endedAtProvider bool
}

// draftEvent is an event that is not encoded yet.
type draftEvent struct {
	seq    int64
	turnID string
	data   event.Payload
}

type editedTurn struct {
	*Turn
	// countedAs is how the head's totals counted the turn before this change.
	countedAs usage.Status
}

func (c *change) env() Env { return Env{Now: c.now, Lease: c.lease} }

func (c *change) emit(turnID string, data event.Payload) (seq int64) {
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
