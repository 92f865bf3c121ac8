package openaimodels

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// Responses calls the Responses API, and has it store nothing.
type Responses struct{ provider.Account }

type rawItem = map[string]json.RawMessage

type responseEvent struct {
	Type        string
	OutputIndex int `json:"output_index"`
	Delta       loop.Piece
	Item        json.RawMessage
	Response    struct {
		Model, Status     string
		Output            []json.RawMessage
		Usage             *wireUsage
		Error             *provider.VendorError
		IncompleteDetails struct{ Reason string } `json:"incomplete_details"`
	}
	Error *provider.VendorError
}

// responseStream is the state of a stream that is being read.
type responseStream struct {
	request loop.Request
	items   []json.RawMessage
	// previews has the text of each message so far, and previewAt finds one by its index in the output.
	previews  []*loop.Text
	previewAt map[int]int
	// Everything comes twice, in pieces and then whole, so the two are counted apart.
	streamed, finished provider.AnswerSize
	// last is the event that ended the response.
	last *responseEvent
}

// Call makes one model call.
func (r *Responses) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	reply := new(loop.Reply)
	body, err := responsesBody(request)
	if err != nil {
		return reply, err
	}
	s := responseStream{request: request, previewAt: map[int]int{}}
	err = stream(ctx, r.Account, "responses", body, request.Agent.Params, func(data []byte) (bool, error) {
		var event responseEvent
		// Other errors are ignored, since an unknown type of event may use these field names for other kinds of value.
		if _, isBroken := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &event)); isBroken {
			return true, nil
		}
		if event.Type == "error" || event.Type == "" && event.Error != nil {
			return false, r.InStream(provider.ReadVendorError(data))
		}
		s.add(event)
		return s.last != nil, cmp.Or(request.Admit(&s.streamed), request.Admit(&s.finished))
	})
	if s.last == nil {
		return reply, loop.EndedEarly(r.Account, err)
	}
	return reply, r.finish(s, reply)
}

func (s *responseStream) add(event responseEvent) {
	switch event.Type {
	case "response.output_text.delta":
		n, hasBegun := s.previewAt[event.OutputIndex]
		if !hasBegun {
			n = len(s.previews)
			s.previewAt[event.OutputIndex] = n
			s.previews = append(s.previews, &loop.Text{})
			s.streamed.AddItem(0)
		}
		if text := s.previews[n].Add(event.Delta, &s.streamed); text != "" {
			s.request.Delta(n, text)
		}
	case "response.output_item.done":
		// Only this event has the whole of the encrypted reasoning.
		s.items = append(s.items, event.Item)
		s.finished.AddItem(len(event.Item))
		if hasReasoningText(event.Item) {
			s.request.Reasoned()
		}
	case "response.completed", "response.incomplete", "response.failed":
		s.last = &event
	default:
		// Pieces of reasoning and of arguments are not kept, but endless ones would be paid for until the turn timed out.
		s.streamed.Add(len(event.Delta))
	}
}

func hasReasoningText(encoded json.RawMessage) bool {
	var item struct {
		Type             string
		Summary, Content []struct{}
	}
	_ = json.Unmarshal(encoded, &item)
	return item.Type == "reasoning" && len(item.Summary)+len(item.Content) > 0
}

func (r *Responses) finish(s responseStream, reply *loop.Reply) error {
	response := s.last.Response
	reply.Model = response.Model
	response.Usage.into(reply)
	status := strings.TrimPrefix(s.last.Type, "response.")
	if status == "completed" {
		status = cmp.Or(response.Status, status)
	}
	reason := response.IncompleteDetails.Reason
	switch {
	case status == "failed" || response.Error != nil && *response.Error != provider.VendorError{}:
		return r.InStream(*cmp.Or(response.Error, &provider.VendorError{}))
	case status == "incomplete" && (reason == "" || reason == "max_output_tokens"):
		reply.StopReason = provider.MaxTokens
	case status == "incomplete" && provider.FinishReasons[reason] != "":
		reply.StopReason = provider.FinishReasons[reason]
	case status != "completed":
		return loop.EndedBadly(r.Account, cmp.Or(reason, status))
	}
	// Some servers list an item only at the end.
	if len(response.Output) > len(s.items) {
		s.items = response.Output
		var listed provider.AnswerSize
		for _, item := range s.items {
			listed.AddItem(len(item))
		}
		if err := listed.Err(); err != nil {
			return err
		}
	}
	if reply.StopReason == "" && slices.ContainsFunc(s.items, isCutShort) {
		return loop.EndedBadly(r.Account, "incomplete")
	}
	if err := readItems(s.items, reply, s.request.CallID); err != nil {
		return err
	}
	// llama.cpp calls an answer completed even when it has cut it at the limit. A cut call is found by its arguments.
	limit := int64(s.request.Agent.MaxOutputTokens)
	if limit > 0 && reply.Tokens != nil && usage.OrZero(reply.Tokens.Output) == limit && len(reply.Calls) == 0 {
		reply.StopReason = cmp.Or(reply.StopReason, provider.MaxTokens)
	}
	// Some servers only stream a message's text.
	for _, streamed := range s.previews[min(len(reply.Messages), len(s.previews)):] {
		if text := streamed.String(); text != "" {
			reply.Messages = append(reply.Messages, event.Message{Text: text})
			reply.Raw = nil
		}
	}
	return nil
}

func isCutShort(encoded json.RawMessage) bool {
	var item struct{ Type, Status string }
	_ = json.Unmarshal(encoded, &item)
	return item.Status == "incomplete" && (item.Type == "message" || item.Type == "function_call")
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
			call = call.Replayable()
			raw["call_id"], _ = json.Marshal(call.ID)
			raw["name"], _ = json.Marshal(call.Name)
			raw["arguments"], _ = plainjson.Marshal(call.Arguments)
		case "reasoning":
			for _, part := range item.Summary {
				texts = append(texts, part.Text)
			}
			if len(texts) == 0 {
				raw["summary"] = json.RawMessage("[]")
				// Open models give the reasoning itself, and no summary.
				for _, part := range item.Content {
					texts = append(texts, part.Text)
				}
			}
			if len(texts) > 0 {
				reply.Reasoning = append(reply.Reasoning, strings.Join(texts, "\n\n"))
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
	if agent.Temperature != nil {
		body["temperature"] = agent.Temperature
	}
	if agent.ReasoningEffort != "" {
		body["reasoning"] = object{"effort": agent.ReasoningEffort}
	}
	if request.OutputSchema != nil {
		format := outputFormat(request.OutputSchema)
		format["type"] = "json_schema"
		body["text"] = object{"format": format}
	}
	switch choice := request.ToolChoice; choice {
	case "":
	case config.NoTools, config.RequiredTools:
		body["tool_choice"] = choice
	default:
		body["tool_choice"] = object{"type": "function", "name": choice}
	}
	var tools, input []any
	for _, tool := range request.Tools {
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
			items = append(items, object{"type": "message", "role": message.Role, "content": part.Text})
		}
	} else {
		items = append(items, object{"type": "message", "role": message.Role, "content": inputParts(message.Content)})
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
