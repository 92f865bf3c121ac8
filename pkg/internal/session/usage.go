package session

import (
	"cmp"
	"slices"

	"github.com/shopspring/decimal"
)

// UsageStatus says whether figures are complete.
type UsageStatus string

// The usage statuses. A final figure can still be corrected.
const (
	UsagePending UsageStatus = "pending"
	UsageFinal   UsageStatus = "final"
	UsageUnknown UsageStatus = "unknown"
)

// Tokens are token counts. A count that is not known is nil.
type Tokens struct {
	Input      *int64 `json:"input_tokens" doc:"Excludes both cache figures."`
	Output     *int64 `json:"output_tokens"`
	CacheRead  *int64 `json:"cache_read_tokens"`
	CacheWrite *int64 `json:"cache_write_tokens"`
	Reasoning  *int64 `json:"reasoning_tokens" doc:"Part of output_tokens."`
}

func (t *Tokens) counts() [5]**int64 {
	return [5]**int64{&t.Input, &t.Output, &t.CacheRead, &t.CacheWrite, &t.Reasoning}
}

func orZero(count *int64) int64 {
	if count == nil {
		return 0
	}
	return *count
}

// Plus adds counts. One that neither side knows stays unknown.
func (t Tokens) Plus(change Tokens) Tokens {
	for i, added := range change.counts() {
		if count := t.counts()[i]; *added != nil {
			*count = new(orZero(*count) + **added)
		}
	}
	return t
}

// since returns what to add to earlier to reach t, and whether that changes anything.
func (t Tokens) since(earlier Tokens) (change Tokens, differs bool) {
	for i, count := range t.counts() {
		if before := *earlier.counts()[i]; *count != nil {
			*change.counts()[i] = new(**count - orZero(before))
			differs = differs || before == nil || *before != **count
		}
	}
	return change, differs
}

// AllInput is the input with both cache figures, as other conventions count it.
func (t Tokens) AllInput() int64 { return orZero(t.Input) + orZero(t.CacheRead) + orZero(t.CacheWrite) }

// WithoutCached converts figures whose input includes both cache figures.
func (t Tokens) WithoutCached() Tokens {
	t.Input = new(max(0, orZero(t.Input)-orZero(t.CacheRead)-orZero(t.CacheWrite)))
	return t
}

// Price is in USD per million tokens.
type Price struct {
	Input      decimal.Decimal `json:"input"`
	Output     decimal.Decimal `json:"output"`
	CacheRead  decimal.Decimal `json:"cache_read"`
	CacheWrite decimal.Decimal `json:"cache_write"`
}

func (p Price) of(t Tokens) decimal.Decimal {
	times := func(rate decimal.Decimal, count *int64) decimal.Decimal {
		return rate.Mul(decimal.NewFromInt(orZero(count)))
	}
	return decimal.Sum(times(p.Input, t.Input), times(p.Output, t.Output),
		times(p.CacheRead, t.CacheRead), times(p.CacheWrite, t.CacheWrite)).Shift(-6)
}

// Tally is a sum of recorded changes.
type Tally struct {
	Tokens Tokens           `json:"tokens,omitzero"`
	Cost   *decimal.Decimal `json:"cost,omitzero"`
	// Unpriced is set once tokens had no price, since Cost would then understate.
	Unpriced bool `json:"unpriced,omitzero"`
}

func (t Tally) plus(change Tally) Tally {
	sum := Tally{Tokens: t.Tokens.Plus(change.Tokens), Cost: t.Cost, Unpriced: t.Unpriced || change.Unpriced}
	if change.Cost != nil {
		sum.Cost = change.Cost
		if t.Cost != nil {
			sum.Cost = new(t.Cost.Add(*change.Cost))
		}
	}
	return sum
}

// Figures are tokens and their cost, as callers see them.
type Figures struct {
	Tokens
	CostUSD *string `json:"cost_usd" doc:"A decimal number. Null if the model has no price."`
}

// Usage is figures with their status.
type Usage struct {
	Status UsageStatus `json:"status" enum:"pending,final,unknown" doc:"Under pending and unknown, the figures are what is known so far."`
	Figures
}

// Figures is the tally as callers see it.
func (t Tally) Figures() Figures {
	figures := Figures{Tokens: t.Tokens}
	if t.Cost != nil && !t.Unpriced {
		figures.CostUSD = new(t.Cost.String())
	}
	return figures
}

func (t Tally) usage(pending, unknown bool) Usage {
	switch {
	case pending:
		return Usage{UsagePending, t.Figures()}
	case unknown:
		return Usage{UsageUnknown, t.Figures()}
	case t == Tally{}:
		// Nothing is outstanding and nothing was recorded, so nothing reached a provider.
		zero := new(int64(0))
		return Usage{UsageFinal, Figures{Tokens{zero, zero, zero, zero, zero}, new("0")}}
	default:
		return Usage{UsageFinal, t.Figures()}
	}
}

// Meter holds the latest figure for one provider turn.
type Meter struct {
	Generation int         `json:"generation,omitzero"`
	Status     UsageStatus `json:"status"`
	Tokens     Tokens      `json:"tokens,omitzero"`
}

// meter returns the turn's meter for one provider session, opening it if need be.
func (t *Turn) meter(generation int) *Meter {
	i := slices.IndexFunc(t.Meters, func(m Meter) bool { return m.Generation == generation })
	if i < 0 {
		i, t.Meters = len(t.Meters), append(t.Meters, Meter{Generation: generation, Status: UsagePending})
	}
	return &t.Meters[i]
}

// Usage is the turn's usage so far.
func (t *Turn) Usage() Usage {
	has := func(status UsageStatus) bool {
		return slices.ContainsFunc(t.Meters, func(m Meter) bool { return m.Status == status })
	}
	return t.Spent.usage(!t.Status.Terminal() || has(UsagePending), t.Unmetered || has(UsageUnknown))
}

// Usage is the sum over the session's turns.
func (h Head) Usage() Usage {
	return h.Spent.usage(h.busy() || h.Unsettled.Pending > 0, h.Unsettled.Unknown > 0)
}

// countedAs is the turn's place in Head.Unsettled.
func (t *Turn) countedAs() UsageStatus {
	if !t.Status.Terminal() {
		return ""
	}
	return t.Usage().Status
}

func (c *change) countUnsettledTurns() {
	for _, edited := range c.turns {
		change := counting(edited.countedAs, -1).Plus(counting(edited.Turn.countedAs(), +1))
		c.Unsettled.Pending, c.Unsettled.Unknown = c.Unsettled.Pending+int(change.Pending), c.Unsettled.Unknown+int(change.Unknown)
	}
}

// recordUsage moves a meter to a status and a figure, and puts the difference in the ledger.
func (c *change) recordUsage(turn *Turn, meter *Meter, status UsageStatus, reading Reading) (changed bool) {
	var change Tokens
	var differs bool
	if reading.Tokens != nil {
		change, differs = reading.Tokens.since(meter.Tokens)
	}
	if !differs && meter.Status == status {
		return false
	}
	if !differs {
		change = Tokens{}
	}
	meter.Status, meter.Tokens = status, meter.Tokens.Plus(change)
	c.spend(turn, change, reading)
	return true
}

// charge adds one model call of our own loop. Without a figure, the turn's usage can never be final.
func (c *change) charge(turn *Turn, reading Reading) {
	c.Active.InFlight = false
	turn.Unmetered = turn.Unmetered || reading.Tokens == nil || reading.Incomplete
	c.spend(turn, *cmp.Or(reading.Tokens, &Tokens{}), reading)
}

func (c *change) spend(turn *Turn, tokens Tokens, reading Reading) {
	change := Tally{Tokens: tokens}
	switch {
	case tokens == Tokens{}:
	case reading.Price == nil:
		change.Unpriced = true
	default:
		change.Cost = new(reading.Price.of(tokens))
	}
	turn.Spent, c.Spent = turn.Spent.plus(change), c.Spent.plus(change)
	c.post(turn, reading.Model, c.emit(turn.ID, UsageRecorded{Model: reading.Model, Change: change.Figures(), Usage: turn.Usage()}), change)
}
