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

// Budget is what an agent's turn, and its whole session, may cost in USD. Nil is no limit.
type Budget struct {
	Turn    *decimal.Decimal `json:"turn,omitempty"`
	Session *decimal.Decimal `json:"session,omitempty"`
	// Strict means that each model call reserves its worst case first.
	Strict bool `json:"strict,omitzero"`
}

// MonthBudgets is what a tenant, and each of its users, may spend in a UTC month. Nil is no limit.
type MonthBudgets struct {
	Tenant, User *decimal.Decimal
	Strict       bool
}

// Any reports whether there is any limit.
func (b MonthBudgets) Any() bool { return b.Tenant != nil || b.User != nil }

// Reading is what a provider has said about the usage of a turn or a model call. The zero value means nothing yet.
type Reading struct {
	Tokens *Tokens
	// Calls are the model calls that Tokens adds up, if the provider tells them apart. Only they can have a surcharge.
	Calls []Tokens
	Model string
	Price *Price
	// Settled means that the figure will not be revised, and Incomplete that it lacks a model call or a count.
	Settled, Incomplete bool
	// NeverRan means that the input is known not to have started a provider turn.
	NeverRan bool
	// Gone means that the provider can no longer say.
	Gone bool
}

// OfCall is the reading of one model call. Nil tokens are not known.
func OfCall(tokens *Tokens) Reading {
	if tokens == nil {
		return Reading{}
	}
	return Reading{Tokens: tokens, Calls: []Tokens{*tokens}}
}

// maxCount is far more tokens than any turn has, and keeps sums from overflowing.
const maxCount = 1e12

// Checked drops counts that cannot be true.
// The reading is then incomplete, as it is with only one of the input and the output.
func (r Reading) Checked() Reading {
	if r.Tokens == nil {
		return r
	}
	tokens := *r.Tokens
	for _, count := range tokens.counts() {
		if OrZero(*count) < 0 || OrZero(*count) > maxCount {
			*count = nil
			r.Incomplete = true
			r.Calls = nil
		}
	}
	r.Incomplete = r.Incomplete || (tokens.Input == nil) != (tokens.Output == nil)
	r.Tokens = &tokens
	return r
}

// Tally is a sum of recorded changes.
type Tally struct {
	Tokens Tokens           `json:"tokens,omitzero"`
	Cost   *decimal.Decimal `json:"cost,omitempty"`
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

// Since returns what to add to an earlier tally to reach this one. It is zero if they are the same.
func (t Tally) Since(earlier Tally) Tally {
	change := Tally{Unpriced: t.Unpriced && !earlier.Unpriced}
	if tokens, differs := t.Tokens.Since(earlier.Tokens); differs {
		change.Tokens = tokens
		change.Unpriced = t.Unpriced
	}
	if t.Cost != nil && (earlier.Cost == nil || !t.Cost.Equal(*earlier.Cost)) {
		change.Cost = new(t.Cost.Sub(earlier.CostOrZero()))
	}
	return change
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

// Counting is the sum that counts turns whose usage has a status, or with a negative number takes them back.
func Counting(status Status, turns int64) (sum Sum) {
	switch status {
	case Pending:
		sum.Pending = turns
	case Unknown:
		sum.Unknown = turns
	}
	return sum
}

// Plus adds two sums.
func (s Sum) Plus(other Sum) Sum {
	return Sum{s.Tally.Plus(other.Tally), s.Turns + other.Turns, s.Pending + other.Pending, s.Unknown + other.Unknown}
}

// Usage is the sum's figures, which are final unless it counts a turn whose figures are not.
func (s Sum) Usage() Usage { return s.WithStatus(s.Pending > 0, s.Unknown > 0) }

// CostOrZero is the cost as far as it is known.
func (t Tally) CostOrZero() decimal.Decimal {
	if t.Cost == nil {
		return decimal.Zero
	}
	return *t.Cost
}
