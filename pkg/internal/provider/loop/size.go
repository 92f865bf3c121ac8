package loop

import (
	"encoding/base64"
	"fmt"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// Tokens are estimated, since counting them needs each model's own tokenizer.
const (
	// BytesPerToken is about right for English prose, and too high for most other text.
	BytesPerToken = 4
	// attachmentTokens is about what an image, or a page of a PDF, costs.
	attachmentTokens = 1500
)

// checkContextTokens ends the step if its request would be larger than the agent's context_tokens.
func (s *step) checkContextTokens() *provider.End {
	limit := int64(s.turn.Agent.ContextTokens)
	if limit == 0 || s.turn.Summary {
		return nil
	}
	if tokens := s.estimate([]event.Entry{s.inputIn(s.entries)}); tokens > limit {
		return &provider.End{Failure: &event.Failure{Code: event.CodeContextLength, Message: fmt.Sprintf(
			"the instructions, the tools and the input alone are about %d tokens, and the agent's context_tokens is %d; "+
				"send less, or raise that",
			tokens, limit,
		)}}
	}
	tokens := s.estimate(s.entries)
	// The server's own count is better, unless the server has cut the prompt short without saying so.
	if last := history.LastAnswer(s.entries); last >= 0 && s.entries[last].Response != nil {
		answer := s.entries[last]
		tokens = max(tokens, answer.Response.ContextTokens+resultTokens(answer)+tokensOf(s.entries[last+1:]))
	}
	// A summary cannot be made much shorter, so it goes as it is.
	if tokens > limit && !s.turn.Compacted {
		return &provider.End{Compact: true}
	}
	return nil
}

func (s *step) estimate(entries []event.Entry) int64 { return Estimate(s.turn.Agent, entries) }

// Estimate is the size of an agent's request for a conversation, in tokens.
func Estimate(agent *config.Agent, entries []event.Entry) int64 {
	bytes := len(agent.Instructions)
	for _, tool := range agent.Tools {
		bytes += len(tool.Name) + len(tool.Description) + len(tool.Parameters)
	}
	return int64(bytes/BytesPerToken) + tokensOf(entries)
}

func tokensOf(entries []event.Entry) (tokens int64) {
	for _, entry := range entries {
		tokens += partTokens(history.Prompt(entry)) + resultTokens(entry)
		for _, call := range entry.Calls {
			tokens += int64(len(call.Name)+len(call.Arguments)) / BytesPerToken
		}
	}
	return tokens
}

func resultTokens(entry event.Entry) (tokens int64) {
	for _, call := range entry.Calls {
		tokens += int64(len(call.Output))/BytesPerToken + partTokens(call.Attachments)
	}
	return tokens
}

func partTokens(parts []event.Part) (tokens int64) {
	for _, part := range parts {
		switch {
		case part.Type == event.TextPart:
			tokens += int64(len(part.Text)) / BytesPerToken
		case part.MediaType == event.PlainText:
			tokens += int64(base64.StdEncoding.DecodedLen(len(part.Data))) / BytesPerToken
		default:
			tokens += attachmentTokens
		}
	}
	return tokens
}
