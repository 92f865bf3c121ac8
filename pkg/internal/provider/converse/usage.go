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

// into sets a reply's tokens, and checks them against the total. u is nil if no usage came.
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
	// Every call has some input, so 0 means that the server counts nothing.
	if tokens.AllInput() == 0 {
		return
	}
	reply.Tokens = &tokens
	if u.TotalTokens == nil || tokens.Input == nil || tokens.Output == nil || *tokens.Output < 0 {
		return
	}
	cached := tokens.AllInput() - *tokens.Input
	switch unlisted := *u.TotalTokens - tokens.AllInput() - *tokens.Output; {
	case unlisted == 0:
	case unlisted > 0:
		// Only reasoning is ever left out of the other figures, and it is billed as output.
		tokens.Reasoning = &unlisted
		tokens.Output = new(*tokens.Output + unlisted)
	case unlisted == -cached && cached <= *tokens.Input:
		// This model counts its cached tokens as input too.
		tokens = tokens.WithoutCached()
	default:
		reply.Inexact = true
	}
}
