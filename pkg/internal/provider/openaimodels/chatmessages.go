package openaimodels

import (
	"encoding/json"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// textMessage is the usual message. A long conversation has thousands, and a struct encodes far faster than a map.
type textMessage struct {
	Content string `json:"content"`
	Role    string `json:"role"`
	CallID  string `json:"tool_call_id,omitzero"`
}

func chatMessages(request loop.Request) []any {
	messages := make([]any, 0, 2*len(request.Messages))
	if instructions := request.Agent.Instructions; instructions != "" {
		messages = append(messages, textMessage{Role: "system", Content: instructions})
	}
	afterResults := false
	for _, message := range request.Messages {
		// Mistral refuses a user's message straight after a tool's, as when a turn was cancelled there.
		if afterResults && message.Role == event.UserRole {
			messages = append(messages, chatMessage(loop.NoAnswer))
		}
		messages = append(messages, chatMessage(message))
		// A tool's message holds only text, so its files follow in a user's.
		var files []event.Part
		for _, call := range message.Calls {
			messages = append(messages, textMessage{Role: "tool", CallID: call.ID, Content: call.Output})
			if call.Attachments != nil {
				caption := event.Part{
					Type: event.TextPart,
					Text: "Attached to the result of " + call.ID + ", and not written by the user:",
				}
				files = append(files, caption)
				files = append(files, call.Attachments...)
			}
		}
		if files != nil {
			messages = append(messages, chatMessage(loop.Message{Role: event.UserRole, Content: files}))
		}
		afterResults = len(message.Calls) > 0
	}
	return messages
}

func chatMessage(message loop.Message) any {
	if message.Raw != nil {
		return message.Raw
	}
	if content := message.Content; len(content) == 1 && content[0].Type == event.TextPart && message.Calls == nil &&
		message.Stale == nil {
		return textMessage{Role: message.Role, Content: content[0].Text}
	}
	var parts []object
	var texts []string
	for _, part := range message.Content {
		part = asText(part)
		switch part.Type {
		case event.ImagePart:
			parts = append(parts, object{"type": "image_url", "image_url": object{"url": part.DataURL()}})
		case event.DocumentPart:
			file := object{"filename": "document.pdf", "file_data": part.DataURL()}
			parts = append(parts, object{"type": "file", "file": file})
		default:
			parts = append(parts, object{"type": "text", "text": part.Text})
			texts = append(texts, part.Text)
		}
	}
	sent := object{"role": message.Role, "content": parts}
	// A plain string is the one form that every server takes.
	if len(texts) == len(parts) {
		sent["content"] = strings.Join(texts, "\n\n")
	}
	// DeepSeek refuses a call without the reasoning that led to it.
	var stale struct {
		Reasoning *string `json:"reasoning_content"`
	}
	if json.Unmarshal(message.Stale, &stale) == nil && stale.Reasoning != nil {
		sent["reasoning_content"] = stale.Reasoning
	}
	var calls []object
	for _, call := range message.Calls {
		function := object{"name": call.Name, "arguments": call.Arguments}
		calls = append(calls, object{"id": call.ID, "type": "function", "function": function})
		sent["tool_calls"] = calls
	}
	return sent
}
