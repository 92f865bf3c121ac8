// Package anthropicmessages makes model calls for our own loop, over Anthropic's Messages API.
//
// Bodies are plain JSON and not the SDK's types, because blocks must be replayed exactly as they came.
package anthropicmessages

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// defaultMaxTokens stands in for max_output_tokens, which this API requires.
const defaultMaxTokens = 16_000

// Model calls the Messages API.
type Model struct{ provider.Account }

type wireEvent struct {
	Type    string
	Index   int
	Block   map[string]json.RawMessage `json:"content_block"`
	Message struct {
		Model string
		Usage Usage
	}
	Delta struct {
		Text, Thinking, Signature string
		PartialJSON               string `json:"partial_json"`
		StopReason                string `json:"stop_reason"`
	}
	Usage Usage
	Error provider.VendorError
}

// block is a content block with what its deltas have added to each field.
type block struct {
	fields                           map[string]json.RawMessage
	text, thinking, signature, input strings.Builder
}

var stopReasons = map[string]string{
	"max_tokens":                    provider.MaxTokens,
	"model_context_window_exceeded": provider.MaxTokens,
	"refusal":                       provider.Refusal,
}

// Call makes one model call.
func (m *Model) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	reply := new(loop.Reply)
	encoded, err := body(request)
	if err != nil {
		return reply, err
	}
	var response *http.Response
	client := anthropic.Client{Options: Options(m.Account)}
	if err := client.Post(ctx, "v1/messages", json.RawMessage(encoded), &response); err != nil {
		return reply, m.Explain(err)
	}
	events := ssestream.NewDecoder(response)
	defer func() { _ = events.Close() }()

	var usage Usage
	var blocks []*block
	for events.Next() {
		var e wireEvent
		// Errors are ignored, since an unknown type of event may use these field names for other kinds of value.
		_ = json.Unmarshal(events.Event().Data, &e)
		switch e.Type {
		case "message_start":
			reply.Model = e.Message.Model
			usage = e.Message.Usage
		case "content_block_start":
			blocks = append(blocks, &block{fields: e.Block})
		case "content_block_delta":
			if e.Index < 0 || e.Index >= len(blocks) {
				continue
			}
			b := blocks[e.Index]
			b.text.WriteString(e.Delta.Text)
			b.thinking.WriteString(e.Delta.Thinking)
			b.signature.WriteString(e.Delta.Signature)
			b.input.WriteString(e.Delta.PartialJSON)
			if e.Delta.Text != "" {
				request.Delta(0, e.Delta.Text)
			}
		case "message_delta":
			usage.overwrite(e.Usage)
			reply.Tokens = new(usage.Tokens())
			reply.StopReason = stopReasons[e.Delta.StopReason]
		case "error":
			return reply, loop.StreamError(m.Account, e.Error)
		case "message_stop":
			err := readBlocks(blocks, reply, request.CallID)
			return reply, err
		}
	}
	return reply, loop.EndedEarly(m.Account, m.Explain(events.Err()))
}

// extend appends what was streamed to a field of text, and returns the whole.
func (b *block) extend(field, streamed string) (whole string) {
	_ = json.Unmarshal(b.fields[field], &whole)
	whole += streamed
	if streamed != "" {
		b.fields[field], _ = plainjson.Marshal(whole)
	}
	return whole
}

func readBlocks(blocks []*block, reply *loop.Reply, callID func(string) string) (err error) {
	var replayed []map[string]json.RawMessage
	var answer strings.Builder
	for _, b := range blocks {
		switch b.extend("type", "") {
		case "":
			continue
		case "text":
			text := b.extend("text", b.text.String())
			answer.WriteString(text)
			// The API refuses its own empty text blocks when they are sent back.
			if strings.TrimSpace(text) == "" {
				continue
			}
		case "thinking":
			if thinking := b.extend("thinking", b.thinking.String()); thinking != "" {
				reply.Reasoning = append(reply.Reasoning, thinking)
			}
			b.extend("signature", b.signature.String())
		case "tool_use":
			call := loop.Call{
				ID:        callID(b.extend("id", "")),
				Name:      b.extend("name", ""),
				Arguments: cmp.Or(b.input.String(), string(b.fields["input"])),
			}
			reply.Calls = append(reply.Calls, call)
			b.fields["id"], _ = json.Marshal(call.ID)
			if json.Valid([]byte(call.Arguments)) && strings.HasPrefix(strings.TrimSpace(call.Arguments), "{") {
				b.fields["input"] = json.RawMessage(call.Arguments)
			}
		}
		replayed = append(replayed, b.fields)
	}
	if answer.Len() > 0 {
		reply.Messages = []event.Message{{Text: answer.String()}}
	}
	reply.Raw, err = plainjson.Marshal(replayed)
	return err
}

func blocksOf(parts []event.Part) (blocks []object) {
	for _, part := range parts {
		blocks = append(blocks, Block(part))
	}
	return blocks
}

func body(request loop.Request) ([]byte, error) {
	agent := request.Agent
	cached := object{"type": "ephemeral"}
	// The top-level cache marker caches the conversation up to its end. The marker on the system prompt lets all the
	// agent's sessions share that part.
	body := object{
		"model":         agent.Model,
		"max_tokens":    cmp.Or(agent.MaxOutputTokens, defaultMaxTokens),
		"stream":        true,
		"cache_control": cached,
	}
	if agent.Instructions != "" {
		body["system"] = []object{{"type": "text", "text": agent.Instructions, "cache_control": cached}}
	}
	var tools, messages []object
	for _, tool := range agent.Tools {
		tools = append(tools, object{"name": tool.Name, "description": tool.Description, "input_schema": tool.Parameters})
		body["tools"] = tools
	}
	// Consecutive messages of one role are not merged, since that would change what an earlier signature covers.
	for _, message := range request.Messages {
		var results []object
		content := blocksOf(message.Content)
		for _, call := range message.Calls {
			input := json.RawMessage(call.Arguments)
			content = append(content, object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": input})
			result := object{"type": "tool_result", "tool_use_id": call.ID, "content": call.Output, "is_error": call.Failed}
			results = append(results, result)
			// An error's content may only be text.
			if call.Attachments != nil && !call.Failed {
				result["content"] = blocksOf(call.Parts())
			}
		}
		sent := object{"role": message.Role, "content": content}
		if message.Raw != nil {
			sent["content"] = message.Raw
		}
		messages = append(messages, sent)
		if len(results) > 0 {
			messages = append(messages, object{"role": event.UserRole, "content": results})
		}
	}
	body["messages"] = messages
	return plainjson.Marshal(body)
}
