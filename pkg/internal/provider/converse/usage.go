package converse

import (
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// wireUsage is the token counts of one call. InputTokens excludes both cache figures, and TotalTokens has all four.
type wireUsage struct {
	InputTokens, OutputTokens, TotalTokens      *int64
	CacheReadInputTokens, CacheWriteInputTokens *int64
}

// into sets a reply's tokens. u is nil if no usage came.
func (u *wireUsage) into(reply *loop.Reply) {
	if u == nil {
		return
	}
	tokens := usage.Tokens{
		Input:      u.InputTokens,
		Output:     u.OutputTokens,
		CacheRead:  u.CacheReadInputTokens,
		CacheWrite: u.CacheWriteInputTokens,
	}
	reply.SetUsage(loop.Counts{Tokens: tokens, Total: usage.OrZero(u.TotalTokens)})
}
