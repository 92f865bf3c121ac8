package aisdk

import (
	"context"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// StoredMessage is a message of a chat that has been reloaded.
type StoredMessage struct {
	Message
	Metadata map[string]string `json:"metadata,omitempty" doc:"An answer has its turnId."`
}

func metadataOf(turnID string) map[string]string { return map[string]string{"turnId": turnID} }

// Messages reads a chat, for a page to start with. It leaves out the answer that Resume gives.
func (h Handler) Messages(ctx context.Context, ref session.Ref, agent string) ([]StoredMessage, error) {
	head, err := h.Load(ctx, ref, agent, "id")
	if err != nil {
		return nil, err
	}
	resumable, err := h.resumable(ctx, head)
	if err != nil {
		return nil, err
	}
	exchanges, err := h.Transcript(ctx, head)
	messages := []StoredMessage{}
	for _, exchange := range exchanges {
		if exchange.Input != nil {
			messages = append(messages, StoredMessage{Message: Message{exchange.ID, event.UserRole, inputParts(exchange.Input)}})
		}
		if parts := answerParts(exchange.Updates); parts != nil && exchange.ID != resumable {
			answer := Message{answerID(exchange.ID), event.AssistantRole, parts}
			messages = append(messages, StoredMessage{answer, metadataOf(exchange.ID)})
		}
	}
	return messages, err
}

func inputParts(input []event.Part) (parts []Part) {
	for _, part := range input {
		if part.Type == event.TextPart {
			parts = append(parts, Part{Type: textPart, Text: part.Text})
		} else {
			parts = append(parts, Part{Type: filePart, MediaType: part.MediaType, Filename: part.Name, URL: part.DataURL()})
		}
	}
	return parts
}

func answerParts(updates []any) (parts []Part) {
	for _, update := range updates {
		var part Part
		switch update := update.(type) {
		case frontend.Message:
			part = Part{Type: textPart, Text: update.Text}
		case frontend.Reasoning:
			part = Part{Type: reasoningPart, Text: update.Text}
		case frontend.Finished:
			part = resultPart(update)
		}
		if part.Text != "" || part.ToolCallID != "" {
			parts = append(parts, part)
		}
	}
	return parts
}
