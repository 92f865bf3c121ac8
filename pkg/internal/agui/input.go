package agui

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Input is AG-UI's RunAgentInput. Its state and forwardedProps are not used.
type Input struct {
	ThreadID string    `json:"threadId" minLength:"1" doc:"The session's id."`
	RunID    string    `json:"runId" maxLength:"256"`
	Messages []Message `json:"messages" required:"false" doc:"With none, the run sends the thread's messages."`
	Tools    []Tool    `json:"tools,omitempty" maxItems:"64"`
	Context  []Context `json:"context,omitempty"`
	Resume   []Resume  `json:"resume,omitempty" maxItems:"1000"`
}

// appContext returns the front end's system messages and context. They are not treated as instructions, because a
// browser can write them.
func (in Input) appContext() string {
	var lines []string
	for _, message := range in.Messages {
		if !message.isSpoken() {
			lines = append(lines, message.text())
		}
	}
	for _, context := range in.Context {
		lines = append(lines, context.Description+": "+context.Value)
	}
	return strings.Join(lines, "\n")
}

func (in Input) toolSpecs() (specs []config.ToolSpec) {
	for _, tool := range in.Tools {
		specs = append(specs, config.ToolSpec(tool))
	}
	return specs
}

func (in Input) chat() frontend.Chat {
	chat := frontend.Chat{Protocol: "ag-ui"}
	for _, message := range in.Messages {
		chat.Messages = append(chat.Messages, frontend.Posted{ID: message.ID, Role: message.Role, Parts: message.parts})
	}
	return chat
}

func (in Input) answers() (answers frontend.Answers) {
	for _, message := range in.Messages {
		if message.Role == "tool" {
			answers.Results = append(
				answers.Results,
				frontend.Result{CallID: message.ToolCallID, ResultRequest: message.result()},
			)
		}
	}
	for i, resume := range in.Resume {
		decision, err := resume.read()
		if err != nil {
			decision.Err = apierr.Invalid(fmt.Sprintf("resume[%d].payload", i), "%s", err)
		}
		answers.Decisions = append(answers.Decisions, decision)
	}
	return answers
}

// Message is a message as the front end has it.
type Message struct {
	ID         string          `json:"id"`
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content,omitempty"`
	ToolCalls  []Call          `json:"toolCalls,omitempty"`
	ToolCallID string          `json:"toolCallId,omitempty"`
	Error      string          `json:"error,omitempty"`
}

// isSpoken is false of the app's own messages to the model.
func (m Message) isSpoken() bool { return m.Role != "system" && m.Role != "developer" }

func (m Message) result() turns.ResultRequest {
	output := m.Content
	if parts, err := m.input(); err == nil {
		output = parts
	}
	if m.Error != "" || output == nil {
		output, _ = json.Marshal(strings.TrimSpace(m.Error + "\n" + m.text()))
	}
	return turns.ResultRequest{Output: output, IsError: m.Error != ""}
}

// input converts AG-UI content to Turnbook's input. A file given by URL is refused, because no caller may make Turnbook
// fetch a URL.
func (m Message) input() (json.RawMessage, error) {
	var given []struct {
		Type, Text, MimeType, Data, Filename string
		Metadata                             any
		Source                               struct{ Type, Value, MimeType string }
	}
	isList := json.Unmarshal(m.Content, &given) == nil
	if !isList {
		return m.Content, nil
	}
	var parts []event.Part
	for _, part := range given {
		mediaType := cmp.Or(part.Source.MimeType, part.MimeType)
		data := cmp.Or(part.Source.Value, part.Data)
		switch {
		case part.Type == event.TextPart && strings.TrimSpace(part.Text) == "":
		case part.Type == event.TextPart:
			parts = append(parts, event.Part{Type: part.Type, Text: part.Text})
		case part.Source.Type != "data" && part.Data == "":
			return nil, apierr.Invalid("messages", "send a file as data, and not by its address")
		default:
			metadata, _ := part.Metadata.(map[string]any)
			name, _ := metadata["filename"].(string)
			parts = append(parts, event.FilePart(cmp.Or(part.Filename, name), mediaType, data))
		}
	}
	return json.Marshal(parts)
}

func (m Message) parts() ([]event.Part, error) {
	input, err := m.input()
	if err != nil {
		return nil, err
	}
	return turns.ReadInput("messages.content", input)
}

func (m Message) text() (text string) {
	_ = json.Unmarshal(m.Content, &text)
	return text
}

// Call is a tool call that the front end has been told of.
type Call struct {
	ID string `json:"id"`
}

// Tool is a tool that the front end runs.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// Context is something that the front end wants the model to know.
type Context struct {
	Description string `json:"description"`
	Value       string `json:"value"`
}

// Resume answers an interrupt.
type Resume struct {
	InterruptID string          `json:"interruptId" maxLength:"128"`
	Status      string          `json:"status" enum:"resolved,cancelled"`
	Payload     json.RawMessage `json:"payload,omitempty"`
}

// read converts the answer to a decision, or to a result if the call's outcome is unknown.
func (r Resume) read() (frontend.Decision, error) {
	var payload struct {
		Approved *bool
		Reason   string
		Remember bool
		// EditedArgs is how some front ends change a call. Only the arguments that were shown can run.
		EditedArgs any
		turns.ResultRequest
	}
	if json.Unmarshal(r.Payload, &payload.Approved) != nil {
		payload.Approved = nil
		_ = json.Unmarshal(r.Payload, &payload)
	}
	isResolved := r.Status != "cancelled"
	decision := frontend.Approve(r.InterruptID, isResolved && payload.Approved != nil && *payload.Approved, payload.Reason)
	payload.Actor = apierr.Shorten(payload.Actor)
	decision.Approval.Actor = payload.Actor
	decision.Approval.Remember = isResolved && payload.Remember
	switch asksOutcome := frontend.AsksOutcome(r.InterruptID); {
	case !isResolved:
	case asksOutcome && payload.Output == nil:
		return decision, errors.New(`say how the call ended, as {"output": …, "is_error": false}`)
	case asksOutcome:
		decision.Outcome = &payload.ResultRequest
	case payload.Approved == nil || payload.EditedArgs != nil:
		return decision, errors.New(`send {"approved": true} or {"approved": false}; the arguments cannot be edited`)
	}
	return decision, nil
}
