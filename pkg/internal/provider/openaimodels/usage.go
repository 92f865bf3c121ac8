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

// into sets a reply's tokens, and makes them agree with the server's own total.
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
	input := usage.OrZero(tokens.Input)
	output := usage.OrZero(tokens.Output)
	reasoning := usage.OrZero(tokens.Reasoning)
	if tokens.Input == nil && tokens.Output == nil {
		return
	}
	reply.Tokens = new(tokens.WithoutCached())
	switch beside := u.Total - input - output; {
	case tokens.Input == nil || tokens.Output == nil || input < 0 || output < 0:
		// Reading.Checked makes these unknown.
	case u.Total == 0:
		// With no total, reasoning can be seen to be counted apart only if it is more than the output.
		if reasoning > output {
			reply.Tokens.Output = new(output + reasoning)
		}
	case beside < 0:
		reply.Inexact = true
	case beside == 0:
	case beside != reasoning && beside == tokens.AllInput()-input:
		// This server counts cached tokens beside the input.
		reply.Tokens.Input = tokens.Input
	default:
		// xAI and Gemini count reasoning beside the output, and bill it as output. Gemini does not name it.
		reply.Tokens.Output = new(output + beside)
		reply.Tokens.Reasoning = new(cmp.Or(reasoning, beside))
	}
}
