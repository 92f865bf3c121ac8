// Package usage has token counts, prices and their sums. A figure that is not known is never taken for zero.
package usage

import "github.com/shopspring/decimal"

// Status says whether figures are complete.
type Status string

// The usage statuses. A final figure can still be corrected.
const (
	Pending Status = "pending"
	Final   Status = "final"
	Unknown Status = "unknown"
)

// MaxModelBytes bounds a model's name, which is in every row of the bill.
const MaxModelBytes = 512

// Price is in USD per million tokens.
type Price struct {
	Input      decimal.Decimal `json:"input"`
	Output     decimal.Decimal `json:"output"`
	CacheRead  decimal.Decimal `json:"cache_read"`
	CacheWrite decimal.Decimal `json:"cache_write"`
}

// Cost is what some tokens cost, in USD.
func (p Price) Cost(t Tokens) decimal.Decimal {
	times := func(rate decimal.Decimal, count *int64) decimal.Decimal {
		return rate.Mul(decimal.NewFromInt(OrZero(count)))
	}
	return decimal.Sum(times(p.Input, t.Input), times(p.Output, t.Output),
		times(p.CacheRead, t.CacheRead), times(p.CacheWrite, t.CacheWrite)).Shift(-6)
}

// Budget is what an agent's turn, and its whole session, may cost in USD. Nil is no limit.
type Budget struct {
	Turn    *decimal.Decimal `json:"turn,omitzero"`
	Session *decimal.Decimal `json:"session,omitzero"`
}

// Reading is what a provider has said about the usage of a turn or a model call. The zero value means nothing yet.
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

// Tally is a sum of recorded changes.
type Tally struct {
	Tokens Tokens           `json:"tokens,omitzero"`
	Cost   *decimal.Decimal `json:"cost,omitzero"`
	// Unpriced is set once tokens had no price, since Cost would then understate.
	Unpriced bool `json:"unpriced,omitzero"`
}

// Plus adds two tallies.
func (t Tally) Plus(change Tally) Tally {
	sum := Tally{Tokens: t.Tokens.Plus(change.Tokens), Cost: t.Cost, Unpriced: t.Unpriced || change.Unpriced}
	if change.Cost != nil {
		sum.Cost = change.Cost
		if t.Cost != nil {
			sum.Cost = new(t.Cost.Add(*change.Cost))
		}
	}
	return sum
}

// Figures is the tally as callers see it.
func (t Tally) Figures() Figures {
	figures := Figures{Tokens: t.Tokens}
	if t.Cost != nil && !t.Unpriced {
		figures.CostUSD = new(t.Cost.String())
	}
	return figures
}

// WithStatus is the tally as callers see it, given whether any part of it is still pending or is unknown.
func (t Tally) WithStatus(pending, unknown bool) Usage {
	switch {
	case pending:
		return Usage{Pending, t.Figures()}
	case unknown:
		return Usage{Unknown, t.Figures()}
	case t == Tally{}:
		// Nothing is outstanding and nothing was recorded, so nothing reached a provider.
		zero := new(int64(0))
		return Usage{Final, Figures{Tokens{zero, zero, zero, zero, zero}, new("0")}}
	default:
		return Usage{Final, t.Figures()}
	}
}

// Figures are tokens and their cost, as callers see them.
type Figures struct {
	Tokens
	CostUSD *string `json:"cost_usd" doc:"A decimal number. Null if the model has no price."`
}

// Usage is figures with their status.
type Usage struct {
	Status Status `json:"status" enum:"pending,final,unknown" doc:"Under pending and unknown, the figures are what is known so far."`
	Figures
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
	return Sum{s.Tally.Plus(other.Tally), s.Turns + other.Turns, s.Pending + other.Pending, s.Unknown + other.Unknown}
}

// Usage is the sum's figures, which are final unless it counts a turn whose figures are not.
func (s Sum) Usage() Usage { return s.WithStatus(s.Pending > 0, s.Unknown > 0) }
