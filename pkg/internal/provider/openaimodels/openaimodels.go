// Package openaimodels makes model calls for our own loop, over OpenAI's Responses and Chat Completions APIs.
//
// Bodies are plain JSON and not the SDK's types, because outputs must be sent back with fields that the SDK lacks.
package openaimodels

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type object = map[string]any

// Options configures the SDK to read no environment variables and never to retry, since a repeated request would be
// paid for twice.
func Options(account provider.Account) []option.RequestOption {
	return []option.RequestOption{
		option.WithBaseURL(cmp.Or(account.BaseURL, "https://api.openai.com/v1")), option.WithAPIKey(account.Key),
		option.WithMaxRetries(0), option.WithHTTPClient(account.HTTPClient()),
	}
}

// stream posts a body, and hands each event's data to read until that reports the end or the stream has none left.
func stream(
	ctx context.Context,
	account provider.Account,
	path string,
	body object,
	read func(data []byte) (done bool, _ error),
) error {
	response, err := post(ctx, account, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	events := ssestream.NewDecoder(response)
	for events.Next() {
		if done, err := read(events.Event().Data); done || err != nil {
			return err
		}
	}
	return account.Explain(events.Err())
}

func post(ctx context.Context, account provider.Account, path string, body object) (response *http.Response, _ error) {
	encoded, err := plainjson.Marshal(body)
	if err != nil {
		return nil, err
	}
	client := openai.Client{Options: Options(account)}
	err = client.Post(ctx, path, json.RawMessage(encoded), &response)
	return response, account.Explain(err)
}

// wireUsage is the usage of either API. Both count cached tokens as part of the input.
type wireUsage struct {
	Input            *int64         `json:"input_tokens"`
	Output           *int64         `json:"output_tokens"`
	InputDetails     *inputDetails  `json:"input_tokens_details"`
	OutputDetails    *outputDetails `json:"output_tokens_details"`
	Prompt           *int64         `json:"prompt_tokens"`
	Completion       *int64         `json:"completion_tokens"`
	PromptDetails    *inputDetails  `json:"prompt_tokens_details"`
	CompletionDetail *outputDetails `json:"completion_tokens_details"`
}

type inputDetails struct {
	Read  *int64 `json:"cached_tokens"`
	Write *int64 `json:"cache_write_tokens"`
}

type outputDetails struct {
	Reasoning *int64 `json:"reasoning_tokens"`
}

func (u *wireUsage) tokens() *usage.Tokens {
	if u == nil || cmp.Or(u.Input, u.Prompt) == nil {
		return nil
	}
	cache := cmp.Or(u.InputDetails, u.PromptDetails, &inputDetails{})
	return new(usage.Tokens{
		Input:      cmp.Or(u.Input, u.Prompt),
		Output:     cmp.Or(u.Output, u.Completion),
		CacheRead:  cache.Read,
		CacheWrite: cache.Write,
		Reasoning:  cmp.Or(u.OutputDetails, u.CompletionDetail, &outputDetails{}).Reasoning,
	}.WithoutCached())
}

// asText turns a plain-text document into text, since both APIs take only PDFs as files.
func asText(part event.Part) event.Part {
	if part.MediaType != event.PlainText {
		return part
	}
	return event.Part{Type: event.TextPart, Text: part.Decoded()}
}
