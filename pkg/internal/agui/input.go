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
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Input is AG-UI's RunAgentInput. Its state and forwardedProps are not used.
type Input struct {
	ThreadID string    `json:"threadId" minLength:"1" doc:"The session's id."`
	RunID    string    `json:"runId" maxLength:"256"`
	Messages []Message `json:"messages"`
	Tools    []Tool    `json:"tools,omitempty" maxItems:"64"`
	Context  []Context `json:"context,omitempty"`
	Resume   []Resume  `json:"resume,omitempty" maxItems:"1000"`
}

// appContext returns the front end's system messages and context as ordinary input. They are not treated as
// instructions, because a browser can write them.
func (in Input) appContext() []event.Part {
	var lines []string
	for _, message := range in.Messages {
		if message.Role == "system" || message.Role == "developer" {
			lines = append(lines, message.text())
		}
	}
	for _, context := range in.Context {
		lines = append(lines, context.Description+": "+context.Value)
	}
	if lines == nil {
		return nil
	}
	return []event.Part{
		{Type: event.TextPart, Text: "<application_context>\n" + strings.Join(lines, "\n") + "\n</application_context>"},
	}
}

func (in Input) frontTools() (tools []config.Tool, _ error) {
	size := 0
	for i, declared := range in.Tools {
		size += len(declared.Description) + len(declared.Parameters)
		if size > maxFrontToolBytes {
			return nil, apierr.Invalid("tools", "they are over the limit of 256 KiB; shorten them")
		}
		tool, err := config.FrontTool(config.ToolSpec(declared))
		if err != nil {
			return nil, apierr.Invalid(fmt.Sprintf("tools[%d]", i), "%s", apierr.Shorten(err.Error()))
		}
		tools = append(tools, tool)
	}
	return tools, nil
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
		Type, Text, MimeType, Data string
		Source                     struct{ Type, Value, MimeType string }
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
		case strings.HasPrefix(mediaType, "image/"):
			parts = append(parts, event.Part{Type: event.ImagePart, MediaType: mediaType, Data: data})
		default:
			parts = append(parts, event.Part{Type: event.DocumentPart, MediaType: mediaType, Data: data})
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

func (m Message) key(try int) string { return fmt.Sprint("ag-ui:", ids.Digest(m.ID), ":", try) }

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

// read converts the answer to a decision, or to a result if the call's outcome is unknown. Only an explicit approval
// allows a call.
func (r Resume) read(state session.CallState) (session.ResolveApproval, turns.ResultRequest, error) {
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
	decision := session.ResolveApproval{
		CallID:   r.callID(),
		Decision: event.Deny,
		Reason:   apierr.Shorten(payload.Reason),
		Remember: payload.Remember,
	}
	decision.Actor = apierr.Shorten(payload.Actor)
	payload.Actor = apierr.Shorten(payload.Actor)
	switch {
	case r.Status == "cancelled":
		decision.Remember = false
	case state == session.AwaitingResolution && payload.Output == nil:
		return decision, payload.ResultRequest, errors.New(`say how the call ended, as {"output": …, "is_error": false}`)
	case state == session.AwaitingResolution:
	case payload.Approved == nil || payload.EditedArgs != nil:
		return decision, payload.ResultRequest, errors.New(
			`send {"approved": true} or {"approved": false}; the arguments cannot be edited`,
		)
	case *payload.Approved:
		decision.Decision = event.Allow
	}
	return decision, payload.ResultRequest, nil
}
