package session

import (
	"cmp"
	"slices"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Meter holds the provider's latest usage figure for a hosted turn. A turn has one for each provider session that it
// used.
type Meter struct {
	Generation int          `json:"generation,omitzero"`
	Status     usage.Status `json:"status"`
	Tokens     usage.Tokens `json:"tokens,omitzero"`
	// Surcharge is what has been billed for long model calls, beyond the ordinary rates.
	Surcharge decimal.Decimal `json:"surcharge,omitzero"`
}

// meter returns the turn's meter for one provider session, opening it if need be.
func (t *Turn) meter(generation int) *Meter {
	i := slices.IndexFunc(t.Meters, func(m Meter) bool { return m.Generation == generation })
	if i < 0 {
		i = len(t.Meters)
		t.Meters = append(t.Meters, Meter{Generation: generation, Status: usage.Pending})
	}
	return &t.Meters[i]
}

// Usage is the turn's usage so far, with its children's.
func (t *Turn) Usage() usage.Usage { return t.usageWith(t.Children) }

// ownStatus leaves out the children, which the bill counts as turns of their own.
func (t *Turn) ownStatus() usage.Status { return t.usageWith(nil).Status }

func (t *Turn) usageWith(children []ChildSession) usage.Usage {
	has := func(status usage.Status) bool {
		return slices.ContainsFunc(t.Meters, func(m Meter) bool { return m.Status == status }) ||
			slices.ContainsFunc(children, func(child ChildSession) bool { return child.Usage == status })
	}
	return t.Spent.WithStatus(!t.Status.Terminal() || has(usage.Pending), t.Unmetered || has(usage.Unknown))
}

// Usage is the sum over the session's turns.
func (h Head) Usage() usage.Usage {
	return h.Spent.WithStatus(h.busy() || h.Unsettled.Pending > 0, h.Unsettled.Unknown > 0)
}

// countedAs is the status under which Head.Unsettled counts the turn. It is empty until the turn has ended.
func (t *Turn) countedAs() usage.Status {
	if !t.Status.Terminal() {
		return ""
	}
	return t.Usage().Status
}

func (c *change) countUnsettledTurns() {
	for _, edited := range c.turns {
		change := usage.Counting(edited.countedAs, -1).Plus(usage.Counting(edited.Turn.countedAs(), +1))
		c.Unsettled.Pending += int(change.Pending)
		c.Unsettled.Unknown += int(change.Unknown)
	}
}

// recordUsage updates a meter. A hosted provider reports totals, so only the difference is billed.
func (c *change) recordUsage(turn *Turn, meter *Meter, status usage.Status, reading usage.Reading) (changed bool) {
	var change usage.Tokens
	var differs bool
	if reading.Tokens != nil {
		change, differs = reading.Tokens.Since(meter.Tokens)
	}
	if !differs && meter.Status == status {
		return false
	}
	if !differs {
		change = usage.Tokens{}
	}
	surcharge := decimal.Zero
	if differs && len(reading.Calls) > 0 {
		surcharge = reading.Surcharge().Sub(meter.Surcharge)
		meter.Surcharge = reading.Surcharge()
	}
	meter.Status = status
	meter.Tokens = meter.Tokens.Plus(change)
	c.spend(turn, change, surcharge, reading)
	return true
}

// charge bills one model call of our own loop or a child's. Without figures, the turn's usage becomes unknown.
func (c *change) charge(turn *Turn, reading usage.Reading) {
	c.Active.InFlight = false
	turn.Unmetered = turn.Unmetered || reading.Tokens == nil || reading.Incomplete
	before := turn.Spent.CostOrZero()
	c.spend(turn, *cmp.Or(reading.Tokens, &usage.Tokens{}), reading.Surcharge(), reading)
	c.endHold(turn, reading, turn.Spent.CostOrZero().Sub(before))
}

func (c *change) spend(turn *Turn, tokens usage.Tokens, surcharge decimal.Decimal, reading usage.Reading) {
	change := usage.Tally{Tokens: tokens}
	switch {
	case tokens == usage.Tokens{}:
	case reading.Price == nil:
		change.Unpriced = true
	default:
		change.Cost = new(reading.Price.Cost(tokens).Add(surcharge))
	}
	turn.Spent = turn.Spent.Plus(change)
	c.Spent = c.Spent.Plus(change)
	c.post(
		turn,
		reading.Model,
		c.emit(turn.ID, event.UsageRecorded{Model: reading.Model, Change: change.Figures(), Usage: turn.Usage()}),
		change,
	)
}
