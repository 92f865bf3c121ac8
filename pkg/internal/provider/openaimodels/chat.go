package openaimodels

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// Chat calls Chat Completions, on OpenAI or any compatible server.
type Chat struct{ provider.Account }

// Call makes one model call.
func (c *Chat) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	body := c.body(request)
	reply, err := c.call(ctx, request, body)
	if failed := provider.Details(err); failed.NotSent && failed.Mentions("stream_options") {
		delete(body, "stream_options")
		return c.call(ctx, request, body)
	}
	return reply, err
}

func (c *Chat) body(request loop.Request) object {
	agent := request.Agent
	body := object{"model": agent.Model, "stream": true, "stream_options": object{"include_usage": true}}
	// OpenAI's newer models refuse the older name, and many compatible servers know no other.
	if limit := agent.MaxOutputTokens; limit > 0 && c.BaseURL == "" {
		body["max_completion_tokens"] = limit
	} else if limit > 0 {
		body["max_tokens"] = limit
	}
	var tools, messages []any
	for _, tool := range agent.Tools {
		tools = append(tools, object{"type": "function", "function": tool.ToolSpec})
		body["tools"] = tools
	}
	if agent.Instructions != "" {
		messages = append(messages, object{"role": "system", "content": agent.Instructions})
	}
	for _, message := range request.Messages {
		messages = append(messages, chatMessage(message))
		// A tool's message holds only text, so its files follow in a user's.
		var files []event.Part
		for _, call := range message.Calls {
			messages = append(messages, object{"role": "tool", "tool_call_id": call.ID, "content": call.Output})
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
	}
	body["messages"] = messages
	return body
}

func chatMessage(message loop.Message) any {
	if message.Raw != nil {
		return message.Raw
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
	var calls []object
	for _, call := range message.Calls {
		function := object{"name": call.Name, "arguments": call.Arguments}
		calls = append(calls, object{"id": call.ID, "type": "function", "function": function})
		sent["tool_calls"] = calls
	}
	return sent
}

type chatChunk struct {
	Model   string
	Usage   *wireUsage
	Error   *provider.VendorError
	Choices []struct {
		Delta        map[string]json.RawMessage
		FinishReason string `json:"finish_reason"`
	}
}

// chatOutput gathers a message. It keeps the fields that it does not know, since servers need them back.
type chatOutput struct {
	texts map[string]*strings.Builder
	lists map[string][]json.RawMessage
	whole map[string]json.RawMessage
	calls []*chatCall
}

type chatCall struct {
	id, name  string
	index     *int
	arguments strings.Builder
	others    map[string]json.RawMessage
}

func (c *Chat) call(ctx context.Context, request loop.Request, body object) (*loop.Reply, error) {
	reply := new(loop.Reply)
	output := chatOutput{
		texts: map[string]*strings.Builder{"content": {}},
		lists: map[string][]json.RawMessage{},
		whole: map[string]json.RawMessage{},
	}
	finished := false
	err := stream(ctx, c.Account, "chat/completions", body, func(data []byte) (bool, error) {
		if bytes.HasPrefix(data, []byte("[DONE]")) {
			finished = true
			return true, nil
		}
		var chunk chatChunk
		if err := json.Unmarshal(data, &chunk); err != nil {
			return false, provider.Final(
				c.Vendor + " sent something else than a Chat Completions chunk; check the provider's kind and base_url",
			)
		}
		if chunk.Error != nil {
			return false, loop.StreamError(c.Account, *chunk.Error)
		}
		reply.Model = cmp.Or(chunk.Model, reply.Model)
		// Some servers repeat running totals, so keep the last figure and do not add them up.
		reply.Tokens = cmp.Or(chunk.Usage.tokens(), reply.Tokens)
		for _, choice := range chunk.Choices {
			output.add(choice.Delta, request.Delta)
			finished = finished || choice.FinishReason != ""
			reply.StopReason = cmp.Or(provider.FinishReasons[choice.FinishReason], reply.StopReason)
		}
		return false, nil
	})
	// A stream that breaks after the finish reason has lost only its usage.
	if !finished {
		// Leave out the usage: a running total is not what the whole call cost.
		return &loop.Reply{Model: reply.Model}, loop.EndedEarly(c.Account, err)
	}
	err = output.finish(reply, request.CallID)
	return reply, err
}

func (o *chatOutput) add(delta map[string]json.RawMessage, preview func(int, string)) {
	for name, value := range delta {
		var text string
		var list []json.RawMessage
		isText := json.Unmarshal(value, &text) == nil
		switch {
		case name == "role" || isText && text == "":
		case isText:
			o.texts[name] = cmp.Or(o.texts[name], &strings.Builder{})
			o.texts[name].WriteString(text)
			if name == "content" {
				preview(0, text)
			}
		case json.Unmarshal(value, &list) != nil:
			o.whole[name] = value
		case name == "tool_calls":
			for _, piece := range list {
				o.addCall(piece)
			}
		default:
			o.lists[name] = append(o.lists[name], list...)
		}
	}
}

// addCall adds a streamed piece of a tool call. A new id starts a new call. Otherwise the piece is matched by its
// index, which some servers leave out or never change.
func (o *chatOutput) addCall(encoded json.RawMessage) {
	var piece struct {
		ID       string
		Index    *int
		Function struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	var others map[string]json.RawMessage
	_ = json.Unmarshal(encoded, &piece)
	_ = json.Unmarshal(encoded, &others)
	var call *chatCall
	for _, earlier := range o.calls {
		sameIndex := piece.Index == nil || earlier.index == nil || *piece.Index == *earlier.index
		if sameIndex && (piece.ID == "" || piece.ID == earlier.id) {
			call = earlier
		}
	}
	var text string
	if json.Unmarshal(piece.Function.Arguments, &text) != nil {
		text = string(piece.Function.Arguments)
	}
	// A name that follows complete arguments starts another call, unless the server is only repeating this one.
	named := call != nil && piece.Function.Name != "" && json.Valid([]byte(call.arguments.String()))
	identified := piece.ID != "" || piece.Index != nil
	if named && identified && (strings.TrimSpace(text) == "" || text == call.arguments.String()) {
		return
	}
	if call == nil || named {
		call = &chatCall{id: piece.ID, index: piece.Index, others: map[string]json.RawMessage{}}
		o.calls = append(o.calls, call)
	}
	call.name = cmp.Or(call.name, piece.Function.Name)
	call.arguments.WriteString(text)
	maps.Copy(call.others, others)
}

func (o *chatOutput) finish(reply *loop.Reply, callID func(string) string) (err error) {
	raw := object{"role": "assistant"}
	for name, value := range o.whole {
		raw[name] = value
	}
	for name, list := range o.lists {
		if len(list) > 0 {
			raw[name] = list
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.texts)) {
		text := o.texts[name].String()
		raw[name] = text
		switch {
		case text == "":
		case name == "content" || name == "refusal":
			reply.Messages = append(reply.Messages, event.Message{Text: text})
		case name == "reasoning_content" || name == "reasoning":
			reply.Reasoning = []string{text}
		}
	}
	var calls []object
	for _, gathered := range o.calls {
		call := loop.Call{ID: callID(gathered.id), Name: gathered.name, Arguments: gathered.arguments.String()}
		reply.Calls = append(reply.Calls, call)
		sent := object{}
		for name, value := range gathered.others {
			sent[name] = value
		}
		delete(sent, "index")
		// Servers refuse their own broken arguments when they come back.
		if !json.Valid([]byte(call.Arguments)) {
			call.Arguments = "{}"
		}
		sent["id"] = call.ID
		sent["type"] = "function"
		sent["function"] = object{"name": call.Name, "arguments": call.Arguments}
		calls = append(calls, sent)
		raw["tool_calls"] = calls
	}
	reply.Raw, err = plainjson.Marshal(raw)
	return err
}
