package openaimodels

import (
	"cmp"

	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// wireUsage is the usage of either API. As OpenAI counts, cached tokens are part of the input, and reasoning is part
// of the output.
type wireUsage struct {
	Input            *int64         `json:"input_tokens"`
	Output           *int64         `json:"output_tokens"`
	InputDetails     *inputDetails  `json:"input_tokens_details"`
	OutputDetails    *outputDetails `json:"output_tokens_details"`
	Prompt           *int64         `json:"prompt_tokens"`
	Completion       *int64         `json:"completion_tokens"`
	PromptDetails    *inputDetails  `json:"prompt_tokens_details"`
	CompletionDetail *outputDetails `json:"completion_tokens_details"`
	Total            int64          `json:"total_tokens"`
	// CacheHits is where DeepSeek's older servers count cached tokens.
	CacheHits *int64 `json:"prompt_cache_hit_tokens"`
}

type inputDetails struct {
	Read  *int64 `json:"cached_tokens"`
	Write *int64 `json:"cache_write_tokens"`
}

type outputDetails struct {
	Reasoning *int64 `json:"reasoning_tokens"`
}

// into sets a reply's tokens. u is nil if no usage came.
func (u *wireUsage) into(reply *loop.Reply) {
	if u == nil {
		return
	}
	cache := cmp.Or(u.InputDetails, u.PromptDetails, &inputDetails{})
	tokens := usage.Tokens{
		Input:      cmp.Or(u.Input, u.Prompt),
		Output:     cmp.Or(u.Output, u.Completion),
		CacheRead:  cmp.Or(cache.Read, u.CacheHits),
		CacheWrite: cache.Write,
		Reasoning:  cmp.Or(u.OutputDetails, u.CompletionDetail, &outputDetails{}).Reasoning,
	}
	reply.SetUsage(loop.Counts{Tokens: tokens, InputHasCache: true, Total: u.Total})
}
