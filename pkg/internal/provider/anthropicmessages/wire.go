package anthropicmessages

import (
	"cmp"

	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file holds what the Messages and the sessions APIs have in common.

type object = map[string]any

// Options configures the SDK to read no environment variables and never to retry, since a repeated request could
// start a second turn.
func Options(account provider.Account) []option.RequestOption {
	return []option.RequestOption{
		option.WithBaseURL(cmp.Or(account.BaseURL, "https://api.anthropic.com")), option.WithAPIKey(account.Key),
		option.WithMaxRetries(0), option.WithHTTPClient(account.HTTPClient()),
	}
}

// Block is a part as a content block.
func Block(part event.Part) map[string]any {
	switch {
	case part.Type == event.TextPart:
		return object{"type": "text", "text": part.Text}
	case part.MediaType == event.PlainText:
		return object{
			"type":   part.Type,
			"source": object{"type": "text", "media_type": part.MediaType, "data": part.Decoded()},
		}
	default:
		return object{"type": part.Type, "source": object{"type": "base64", "media_type": part.MediaType, "data": part.Data}}
	}
}

// Usage is the token counts of one model request. Input already excludes cache reads and writes.
type Usage struct {
	Input         *int64 `json:"input_tokens"`
	Output        *int64 `json:"output_tokens"`
	CacheRead     *int64 `json:"cache_read_input_tokens"`
	CacheWrite    *int64 `json:"cache_creation_input_tokens"`
	OutputDetails struct {
		Thinking *int64 `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
}

// Tokens is the usage in our terms.
func (u Usage) Tokens() usage.Tokens {
	return usage.Tokens{
		Input:      u.Input,
		Output:     u.Output,
		CacheRead:  u.CacheRead,
		CacheWrite: u.CacheWrite,
		Reasoning:  u.OutputDetails.Thinking,
	}
}

// overwrite takes the figures that a later, cumulative report has.
func (u *Usage) overwrite(later Usage) {
	u.Input = cmp.Or(later.Input, u.Input)
	u.Output = cmp.Or(later.Output, u.Output)
	u.CacheRead = cmp.Or(later.CacheRead, u.CacheRead)
	u.CacheWrite = cmp.Or(later.CacheWrite, u.CacheWrite)
	u.OutputDetails.Thinking = cmp.Or(later.OutputDetails.Thinking, u.OutputDetails.Thinking)
}
