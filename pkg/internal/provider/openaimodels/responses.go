package openaimodels

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// Responses calls the Responses API, and has it store nothing.
type Responses struct{ provider.Account }

type rawItem = map[string]json.RawMessage

type responseEvent struct {
	Type        string
	OutputIndex int `json:"output_index"`
	Delta       string
	Item        json.RawMessage
	Response    struct {
		Model             string
		Usage             *wireUsage
		Error             provider.VendorError
		IncompleteDetails struct{ Reason string } `json:"incomplete_details"`
	}
	Code, Message string
	Error         *provider.VendorError
}

// Call makes one model call.
func (r *Responses) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	reply := new(loop.Reply)
	body, err := responsesBody(request)
	if err != nil {
		return reply, err
	}
	var items []json.RawMessage
	var messageIndexes []int
	finished := false
	err = stream(ctx, r.Account, "responses", body, func(data []byte) (bool, error) {
		var event responseEvent
		// Errors are ignored, since an unknown type of event may use these field names for other kinds of value.
		_ = json.Unmarshal(data, &event)
		switch event.Type {
		case "response.output_text.delta":
			if !slices.Contains(messageIndexes, event.OutputIndex) {
				messageIndexes = append(messageIndexes, event.OutputIndex)
			}
			request.Delta(slices.Index(messageIndexes, event.OutputIndex), event.Delta)
		case "response.output_item.done":
			// Only this event has the whole of the encrypted reasoning.
			items = append(items, event.Item)
		case "error":
			vendor := cmp.Or(event.Error, &provider.VendorError{Code: event.Code, Message: event.Message})
			return false, loop.StreamError(r.Account, *vendor)
		case "response.completed", "response.incomplete", "response.failed":
			finished = true
			reply.Model = event.Response.Model
			reply.Tokens = event.Response.Usage.tokens()
			if event.Type == "response.failed" {
				return false, loop.StreamError(r.Account, event.Response.Error)
			}
			if event.Type == "response.incomplete" {
				reply.StopReason = cmp.Or(provider.FinishReasons[event.Response.IncompleteDetails.Reason], provider.MaxTokens)
			}
		}
		return finished, nil
	})
	if err != nil || !finished {
		return reply, loop.EndedEarly(r.Account, err)
	}
	err = readItems(items, reply, request.CallID)
	return reply, err
}

func readItems(items []json.RawMessage, reply *loop.Reply, callID func(string) string) (err error) {
	var replayed []rawItem
	for _, encoded := range items {
		var raw rawItem
		var item struct {
			Type, Phase, Name, Arguments string
			CallID                       string `json:"call_id"`
			Encrypted                    string `json:"encrypted_content"`
			Content, Summary             []struct{ Text, Refusal string }
		}
		_ = json.Unmarshal(encoded, &item)
		if json.Unmarshal(encoded, &raw) != nil {
			continue
		}
		var texts []string
		switch item.Type {
		case "message":
			for _, part := range item.Content {
				texts = append(texts, part.Text+part.Refusal)
			}
			if text := strings.Join(texts, ""); text != "" {
				reply.Messages = append(reply.Messages, event.Message{Text: text, Phase: item.Phase})
			}
		case "function_call":
			call := loop.Call{ID: callID(item.CallID), Name: item.Name, Arguments: item.Arguments}
			reply.Calls = append(reply.Calls, call)
			raw["call_id"], _ = json.Marshal(call.ID)
		case "reasoning":
			for _, part := range item.Summary {
				texts = append(texts, part.Text)
			}
			if len(texts) > 0 {
				reply.Reasoning = append(reply.Reasoning, strings.Join(texts, "\n\n"))
			} else {
				raw["summary"] = json.RawMessage("[]")
			}
			// Do not send the item back without its content: OpenAI would look it up, and has stored nothing.
			if item.Encrypted == "" {
				continue
			}
		}
		replayed = append(replayed, raw)
	}
	reply.Raw, err = plainjson.Marshal(replayed)
	return err
}

func responsesBody(request loop.Request) (object, error) {
	agent := request.Agent
	body := object{
		"model":            agent.Model,
		"stream":           true,
		"store":            false,
		"include":          []string{"reasoning.encrypted_content"},
		"prompt_cache_key": request.CacheKey,
	}
	if agent.Instructions != "" {
		body["instructions"] = agent.Instructions
	}
	if agent.MaxOutputTokens > 0 {
		body["max_output_tokens"] = agent.MaxOutputTokens
	}
	var tools, input []any
	for _, tool := range agent.Tools {
		// Strict mode would make every parameter required. The gate checks arguments instead.
		tools = append(tools, object{
			"type":        "function",
			"name":        tool.Name,
			"description": tool.Description,
			"parameters":  tool.Parameters,
			"strict":      false,
		})
		body["tools"] = tools
	}
	for _, message := range request.Messages {
		items, err := inputItems(message, agent.Provider.OmitItemIDs)
		if err != nil {
			return nil, err
		}
		input = append(input, items...)
		for _, call := range message.Calls {
			result := object{"type": "function_call_output", "call_id": call.ID, "output": call.Output}
			input = append(input, result)
			if call.Attachments != nil {
				result["output"] = inputParts(call.Parts())
			}
		}
	}
	body["input"] = input
	return body, nil
}

func inputItems(message loop.Message, omitIDs bool) (items []any, _ error) {
	if message.Raw != nil {
		var replayed []rawItem
		err := json.Unmarshal(message.Raw, &replayed)
		for _, item := range replayed {
			items = append(items, item)
			if omitIDs {
				delete(item, "id")
			}
		}
		return items, err
	}
	if message.Role == event.AssistantRole {
		for _, part := range message.Content {
			items = append(items, object{"role": message.Role, "content": part.Text})
		}
	} else {
		items = append(items, object{"role": message.Role, "content": inputParts(message.Content)})
	}
	for _, call := range message.Calls {
		items = append(
			items,
			object{"type": "function_call", "call_id": call.ID, "name": call.Name, "arguments": call.Arguments},
		)
	}
	return items, nil
}

func inputParts(content []event.Part) (parts []object) {
	for _, part := range content {
		part = asText(part)
		switch part.Type {
		case event.ImagePart:
			parts = append(parts, object{"type": "input_image", "image_url": part.DataURL()})
		case event.DocumentPart:
			parts = append(parts, object{"type": "input_file", "filename": "document.pdf", "file_data": part.DataURL()})
		default:
			parts = append(parts, object{"type": "input_text", "text": part.Text})
		}
	}
	return parts
}
