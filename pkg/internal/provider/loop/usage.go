package loop

import (
	"cmp"

	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Counts are a model call's tokens as its server gives them.
type Counts struct {
	usage.Tokens
	// InputHasCache means that in this API, Input includes both cache figures.
	InputHasCache bool
	// Total is the server's own sum, or 0 if it gives none.
	Total int64
}

// SetUsage sets the reply's tokens, and makes them agree with the server's own total.
func (r *Reply) SetUsage(c Counts) {
	if c.Input == nil && c.Output == nil {
		return
	}
	input := usage.OrZero(c.Input)
	output := usage.OrZero(c.Output)
	reasoning := usage.OrZero(c.Reasoning)
	cached := c.AllInput() - input
	r.Tokens = new(c.Tokens)
	unlisted := c.Total - input - cached - output
	if c.InputHasCache {
		r.Tokens = new(c.WithoutCached())
		unlisted += cached
	}
	switch {
	case c.Input == nil || c.Output == nil || input < 0 || output < 0:
		// Reading.Checked makes these unknown.
	case c.Total == 0:
		// With no total, reasoning can be seen to be counted apart only if it is more than the output.
		if reasoning > output {
			r.Tokens.Output = new(output + reasoning)
		}
	case unlisted == 0:
	// Some servers count cached tokens the other way than their API says.
	case c.InputHasCache && unlisted == cached && unlisted != reasoning:
		r.Tokens = new(c.Tokens)
	case !c.InputHasCache && unlisted == -cached && cached <= input:
		r.Tokens = new(c.WithoutCached())
	case unlisted > 0:
		// xAI and Gemini count reasoning beside the output, and bill it as output. Gemini does not name it.
		r.Tokens.Output = new(output + unlisted)
		r.Tokens.Reasoning = new(cmp.Or(reasoning, unlisted))
	default:
		r.Inexact = true
	}
}
