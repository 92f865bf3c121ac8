package usage

import (
	"slices"

	"github.com/shopspring/decimal"
)

// Rates are in USD per million tokens.
type Rates struct {
	Input      decimal.Decimal `json:"input"`
	Output     decimal.Decimal `json:"output"`
	CacheRead  decimal.Decimal `json:"cache_read"`
	CacheWrite decimal.Decimal `json:"cache_write"`
}

// Cost is what some tokens cost, in USD.
func (r Rates) Cost(t Tokens) decimal.Decimal {
	times := func(rate decimal.Decimal, count *int64) decimal.Decimal {
		return rate.Mul(decimal.NewFromInt(OrZero(count)))
	}
	return decimal.Sum(times(r.Input, t.Input), times(r.Output, t.Output),
		times(r.CacheRead, t.CacheRead), times(r.CacheWrite, t.CacheWrite)).Shift(-6)
}

// Price is a model's rates.
type Price struct {
	Rates
	LongContext *LongContext `json:"long_context,omitzero"`
}

// LongContext is the rates for the whole of a model call whose input, cached or not, is over a number of tokens.
type LongContext struct {
	Over int64 `json:"over"`
	Rates
}

// WorstRates is the highest rate that a model call with so much input can have, for its input and for its output.
func (p Price) WorstRates(inputTokens int64) (input, output decimal.Decimal) {
	input = decimal.Max(p.Input, p.CacheRead, p.CacheWrite)
	output = p.Output
	if tier := p.LongContext; tier != nil && inputTokens > tier.Over {
		input = decimal.Max(input, tier.Input, tier.CacheRead, tier.CacheWrite)
		output = decimal.Max(output, tier.Output)
	}
	return input, output
}

// Spread takes a reading that does not tell its model calls apart as that many calls of equal size.
func (r Reading) Spread(calls int) Reading {
	if r.Tokens == nil || r.Calls != nil {
		return r
	}
	each := *r.Tokens
	for _, count := range each.counts() {
		*count = new(OrZero(*count) / int64(calls))
	}
	r.Calls = slices.Repeat([]Tokens{each}, calls)
	return r
}

// Surcharge is what the reading's long model calls cost beyond the ordinary rates.
func (r Reading) Surcharge() (extra decimal.Decimal) {
	if r.Price == nil || r.Price.LongContext == nil {
		return extra
	}
	for _, call := range r.Calls {
		if tier := r.Price.LongContext; call.AllInput() > tier.Over {
			extra = extra.Add(tier.Cost(call).Sub(r.Price.Cost(call)))
		}
	}
	return extra
}
