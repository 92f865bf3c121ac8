package openaiagents

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file translates values.

// item is the part of a saved or streamed item that matters here. The SDK has a different type for each of the two.
type item struct {
	ID      string     `json:"id"`
	Type    string     `json:"type"`
	Role    string     `json:"role"`
	Status  string     `json:"status"`
	Phase   string     `json:"phase"`
	CallID  string     `json:"call_id"`
	Content textPieces `json:"content"`
	Summary textPieces `json:"summary"`
	Output  textPieces `json:"output"`
	Error   textPieces `json:"error"`
	// bytes is the size of its JSON.
	bytes int
}

// parseItem ignores errors, since an unknown kind of item may use these field names for other kinds of value.
func parseItem(raw string) (parsed item) {
	_ = json.Unmarshal([]byte(raw), &parsed)
	parsed.bytes = len(raw)
	return parsed
}

// textPieces is a string, or the texts of a list of parts.
type textPieces []string

func (t *textPieces) UnmarshalJSON(data []byte) error {
	var text string
	var parts []struct{ Text string }
	if json.Unmarshal(data, &text) == nil {
		*t = textPieces{text}
	} else if json.Unmarshal(data, &parts) == nil {
		for _, part := range parts {
			*t = append(*t, part.Text)
		}
	}
	return nil
}

// payload returns the item as a message or a reasoning summary, or nil.
func (i item) payload() event.Payload {
	summary := strings.Join(i.Summary, "\n\n")
	switch {
	case i.Status == "in_progress":
		return nil
	case i.Type == "message" && i.Role == "assistant":
		return event.Message{MessageID: i.ID, Role: i.Role, Text: strings.Join(i.Content, ""), Phase: i.Phase}
	case i.Type == "reasoning" && summary != "":
		return event.Reasoning{ReasoningID: i.ID, Text: summary}
	default:
		return nil
	}
}

// arguments returns a call's arguments as JSON text, whether they came as an object or in a string.
// It reads the raw field because the decoded one has lost the digits of large numbers.
func arguments(action openai.AgentSessionRequiredActionUnion) string {
	raw := action.JSON.Arguments.Raw()
	var text string
	if json.Unmarshal([]byte(raw), &text) == nil {
		return text
	}
	return raw
}

// tokens is nil for null usage. OpenAI counts cached tokens inside input, and does not report cache writes.
func tokens(used openai.TokenUsage) *usage.Tokens {
	var counted usage.Tokens
	if used.JSON.InputTokens.Valid() {
		counted.Input = new(used.InputTokens)
	}
	if used.JSON.OutputTokens.Valid() {
		counted.Output = new(used.OutputTokens)
	}
	if counted == (usage.Tokens{}) {
		return nil
	}
	if used.InputTokensDetails.JSON.CachedTokens.Valid() {
		counted.CacheRead = new(used.InputTokensDetails.CachedTokens)
	}
	if used.OutputTokensDetails.JSON.ReasoningTokens.Valid() {
		counted.Reasoning = new(used.OutputTokensDetails.ReasoningTokens)
	}
	return new(counted.WithoutCached())
}

// failure says why an ended turn did not complete, or is nil if it did.
func (d *Driver) failure(turn *openai.Turn) *event.Failure {
	switch turn.Status {
	case openai.TurnStatusCompleted:
		return nil
	case openai.TurnStatusCancelled:
		return &event.Failure{Code: event.CodeProvider, Message: "the turn was cancelled at OpenAI, and not by Turnbook"}
	default:
		return d.Failure(provider.VendorError{Code: string(turn.Error.Code), Message: turn.Error.Message})
	}
}

func userMessage(parts ...event.Part) openai.AgentSessionInputMessageParam {
	var message openai.AgentSessionInputMessageParam
	for _, part := range parts {
		var content openai.InputContentParamUnion
		if part.Type == event.ImagePart {
			content.OfParamInputImage = &openai.InputContentParamInputImage{ImageURL: part.DataURL()}
		} else {
			content.OfParamInputText = &openai.InputContentParamInputText{Text: part.Text}
		}
		message.Content = append(message.Content, content)
	}
	return message
}

func toolResult(turnID, callID string, result event.Result) openai.AgentSessionInputParamUnion {
	ev := &openai.AgentSessionInputParamAgentSessionInputToolResult{
		TurnID:  turnID,
		CallID:  callID,
		Success: result.Outcome == event.OutcomeOK,
	}
	text := provider.ResultText(result.Output)
	// This API takes no documents, and no images with an error.
	images := slices.DeleteFunc(result.Attachments(), func(part event.Part) bool { return part.Type != event.ImagePart })
	switch {
	case !ev.Success:
		ev.Error = openai.String(text)
	case len(images) > 0:
		parts := append([]event.Part{{Type: event.TextPart, Text: text}}, images...)
		ev.Output.OfArrayOfInputContents = userMessage(parts...).Content
	default:
		ev.Output.OfString = openai.String(text)
	}
	return openai.AgentSessionInputParamUnion{OfParamAgentSessionInputToolResult: ev}
}
