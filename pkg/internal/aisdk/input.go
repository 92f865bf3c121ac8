package aisdk

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const regenerate = "regenerate-message"

// The types of part, and the states of a tool's part.
const (
	textPart      = "text"
	reasoningPart = "reasoning"
	filePart      = "file"
	stepPart      = "step-start"

	inputAvailable  = "input-available"
	outputAvailable = "output-available"
	outputError     = "output-error"
	outputDenied    = "output-denied"
)

// Input is what useChat posts, with what an app may add through the transport's body.
type Input struct {
	ID        string          `json:"id" minLength:"1" doc:"The session's id."`
	Messages  []Message       `json:"messages"`
	Trigger   string          `json:"trigger,omitempty" enum:"submit-message,regenerate-message"`
	MessageID string          `json:"messageId,omitempty"`
	Context   string          `json:"context,omitempty" doc:"Text for the model with this input, such as the page."`
	Tools     map[string]Tool `json:"tools,omitempty" maxProperties:"64" doc:"The tools that the page runs, by name."`
}

// Tool is a tool that the page runs.
type Tool struct {
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// Message is the AI SDK's UIMessage.
type Message struct {
	ID    string `json:"id" minLength:"1"`
	Role  string `json:"role" enum:"system,user,assistant"`
	Parts []Part `json:"parts" nullable:"false"`
}

// Part is a part of a message, of any type.
type Part struct {
	Type  string `json:"type"`
	Text  string `json:"text,omitempty"`
	State string `json:"state,omitempty"`

	URL       string `json:"url,omitempty"`
	MediaType string `json:"mediaType,omitempty"`
	Filename  string `json:"filename,omitempty"`

	ToolCallID       string          `json:"toolCallId,omitempty"`
	Input            json.RawMessage `json:"input,omitempty"`
	Output           json.RawMessage `json:"output,omitempty"`
	ErrorText        string          `json:"errorText,omitempty"`
	ProviderExecuted bool            `json:"providerExecuted,omitempty"`
	Approval         *Approval       `json:"approval,omitempty"`
}

// Approval is a question about a call, with the answer once there is one.
type Approval struct {
	ID       string `json:"id"`
	Approved *bool  `json:"approved,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// appContext has the system messages too. They are not treated as instructions, because a browser can write them.
func (in Input) appContext() string {
	var lines []string
	for _, message := range in.Messages {
		for _, part := range message.Parts {
			if message.Role == "system" {
				lines = append(lines, part.Text)
			}
		}
	}
	return strings.Join(append(lines, in.Context), "\n")
}

func (in Input) toolSpecs() (specs []config.ToolSpec) {
	for _, name := range slices.Sorted(maps.Keys(in.Tools)) {
		tool := in.Tools[name]
		specs = append(specs, config.ToolSpec{Name: name, Description: tool.Description, Parameters: tool.Parameters})
	}
	return specs
}

func (in Input) chat() frontend.Chat {
	chat := frontend.Chat{Protocol: "ai-sdk"}
	for i, message := range in.Messages {
		parts := func() ([]event.Part, error) { return message.content(fmt.Sprintf("messages[%d].parts", i)) }
		chat.Messages = append(chat.Messages, frontend.Posted{ID: message.ID, Role: message.Role, Parts: parts})
	}
	return chat
}

// continued is the message that the answer will be added to, if there is one.
func (in Input) continued() Message {
	if len(in.Messages) == 0 || in.Messages[len(in.Messages)-1].Role != event.AssistantRole {
		return Message{}
	}
	return in.Messages[len(in.Messages)-1]
}

func (in Input) answers() (answers frontend.Answers) {
	for _, part := range in.continued().Parts {
		switch {
		case !part.ProviderExecuted && (part.State == outputAvailable || part.State == outputError):
			answers.Results = append(answers.Results, frontend.Result{CallID: part.ToolCallID, ResultRequest: part.result()})
		case part.Approval != nil && part.Approval.Approved != nil && !frontend.AsksOutcome(part.Approval.ID):
			decision := frontend.Approve(part.Approval.ID, *part.Approval.Approved, part.Approval.Reason)
			answers.Decisions = append(answers.Decisions, decision)
		}
	}
	return answers
}

func (p Part) result() turns.ResultRequest {
	result := turns.ResultRequest{Output: p.Output, IsError: p.State == outputError}
	if result.IsError || result.Output == nil {
		result.Output, _ = plainjson.Marshal(p.ErrorText)
	}
	return result
}

func (m Message) content(field string) (parts []event.Part, _ error) {
	for i, part := range m.Parts {
		switch {
		case part.Type == textPart && strings.TrimSpace(part.Text) != "":
			parts = append(parts, event.Part{Type: event.TextPart, Text: part.Text})
		case part.Type == filePart:
			file, err := frontend.ReadDataURL(fmt.Sprintf("%s[%d]", field, i), part.Filename, part.URL)
			if err != nil {
				return nil, err
			}
			parts = append(parts, file)
		}
	}
	if len(parts) == 0 || len(parts) > turns.MaxParts {
		return nil, apierr.Invalid(field, "send 1 to %d texts or files", turns.MaxParts)
	}
	return parts, nil
}
