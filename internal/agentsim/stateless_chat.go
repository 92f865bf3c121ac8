package agentsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// chatAPI is Chat Completions, as strict as the strictest compatible servers.
type chatAPI struct{}

type chatBody struct {
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions *struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens           int     `json:"max_tokens"`
	MaxCompletionTokens int     `json:"max_completion_tokens"`
	Temperature         float64 `json:"temperature"`
	Seed                int64   `json:"seed"`
	ReasoningEffort     string  `json:"reasoning_effort"`
	ToolChoice          any     `json:"tool_choice"`
	Format              struct {
		Type       string       `json:"type"`
		JSONSchema outputFormat `json:"json_schema"`
	} `json:"response_format"`
	Tools []struct {
		Type     string `json:"type"`
		Function struct {
			Name        string `json:"name"`
			Description string `json:"description"`
			Parameters  object `json:"parameters"`
		} `json:"function"`
	} `json:"tools"`
	Messages []chatMessage `json:"messages"`
}

type chatMessage struct {
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	Reasoning  *string         `json:"reasoning_content"`
	Details    []object        `json:"reasoning_details"`
	ToolCallID string          `json:"tool_call_id"`
	ToolCalls  []struct {
		ID       string `json:"id"`
		Type     string `json:"type"`
		Function struct {
			Name      string `json:"name"`
			Arguments string `json:"arguments"`
		} `json:"function"`
		Extra struct {
			Signature string `json:"thought_signature"`
		} `json:"extra_content"`
	} `json:"tool_calls"`
}

func (chatAPI) overflow() *refusal {
	return &refusal{
		status:  http.StatusBadRequest,
		kind:    "BadRequestError",
		message: "This model's maximum context length is exceeded.",
	}
}

func (chatAPI) read(s *Server, encoded []byte, c *conversation) *refusal {
	var body chatBody
	switch why := decodeStrictly(encoded, &body); {
	case why != nil:
		return why
	case !body.Stream || body.Tools != nil && len(body.Tools) == 0:
		return badRequest("", "Only streams are simulated, and tools must not be an empty list.")
	case body.StreamOptions != nil && s.quirks.NoStreamOptions:
		return badRequest("", "Unrecognized argument: stream_options")
	}
	c.model = body.Model
	c.wantsUsage = body.StreamOptions != nil && body.StreamOptions.IncludeUsage
	for _, tool := range body.Tools {
		if why := c.offer(tool.Function.Name, tool.Function.Parameters); why != nil {
			return why
		}
	}
	named, _ := body.ToolChoice.(object)
	function, _ := named["function"].(object)
	name, _ := function["name"].(string)
	formatErr := c.constrain(body.Format.JSONSchema.Schema, body.Format.JSONSchema.Strict)
	if why := cmp.Or(c.choose(body.ToolChoice != nil, name), formatErr, s.checkChatHost(body)); why != nil {
		return why
	}
	for _, message := range body.Messages {
		var text string
		isText := json.Unmarshal(message.Content, &text) == nil
		var why *refusal
		switch {
		case message.Role == "system" && c.inputs == 0:
			c.prompt.Instructions = text
		case message.Role == "user" && isText:
			why = c.user([]string{text}, nil, nil)
		case message.Role == "user":
			why = readChatParts(message.Content, c)
		case message.Role == "tool" && isText:
			why = c.result(message.ToolCallID, text, false)
		case message.Role == "assistant" && (text != "" || len(message.ToolCalls) > 0):
			why = c.assistant(text)
			for _, call := range message.ToolCalls {
				if reasoning, ours := s.issued[call.ID]; ours && !s.quirks.NoSignatures && s.quirks.ChatHost == "" &&
					(*cmp.Or(message.Reasoning, new("")) != reasoning || call.Extra.Signature != s.sign(reasoning)) {
					return badRequest("messages", "reasoning_content and thought_signature must be passed back with a tool call.")
				}
				callErr := c.call(call.ID, call.Function.Name, call.Function.Arguments)
				why = cmp.Or(why, callErr)
			}
		default:
			why = badRequest("messages", "A message has a wrong role, or no content.")
		}
		if why != nil {
			return why
		}
	}
	return nil
}

func readChatParts(content json.RawMessage, c *conversation) *refusal {
	var parts []struct {
		Type  string `json:"type"`
		Text  string `json:"text"`
		Image struct {
			URL string `json:"url"`
		} `json:"image_url"`
		File struct {
			Name string `json:"filename"`
			Data string `json:"file_data"`
		} `json:"file"`
	}
	if why := decodeStrictly(content, &parts); why != nil {
		return why
	}
	found := map[string][]string{}
	for _, part := range parts {
		found[part.Type] = append(found[part.Type], part.Text+part.Image.URL+part.File.Data)
	}
	// A message with this caption holds the files of the result before it.
	if len(c.prompt.Results) > 0 && len(parts) > 1 && strings.HasPrefix(parts[0].Text, "Attached to the result") {
		c.attach(slices.Concat(found["image_url"], found["file"]))
		return c.requireResults()
	}
	return c.user(found["text"], found["image_url"], found["file"])
}

func (chatAPI) write(s *Server, c *conversation, step Step) (frames []string) {
	chunk := func(delta object, finish any) string {
		event := object{
			"id":      "chatcmpl-1",
			"model":   c.model,
			"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}},
			"usage":   nil,
		}
		if s.quirks.RepeatEvents {
			event["usage"] = object{"prompt_tokens": c.usage.Input, "completion_tokens": len(frames)}
		}
		return dataFrame(event)
	}
	frames = append(frames, chunk(object{"role": "assistant", "content": nil, "refusal": nil}, nil))
	for _, delta := range s.chatReasoning(step.Reasoning) {
		frames = append(frames, chunk(delta, nil))
	}
	if len(step.Say) > 0 {
		wordFrame := func(word string) string { return chunk(object{"content": s.chatContent(word)}, nil) }
		frames = append(frames, words(strings.Join(step.Say, " "), wordFrame)...)
	}
	if step.FailWith != "" {
		return append(frames, dataFrame(object{"error": object{"code": step.FailWith, "message": step.FailMessage}}))
	}
	for i, call := range step.Calls {
		id := newID("call_")
		if s.quirks.ChatHost == "mistral" {
			id = newID("")[:9]
		}
		s.issued[id] = step.Reasoning
		// These give the call's index and id for each value of the ChatCalls quirk.
		indexes := map[string]int{"": i, "index from 1": i + 1, "no ids": i, "one id": i, "repeated names": i}
		ids := map[string]any{"no ids": nil, "one id": "call_0", "": id, "no index": id, "index 0": id, "index from 1": id}
		piece := func(fields object) string {
			fields["index"] = indexes[s.quirks.ChatCalls]
			if s.quirks.ChatCalls == "repeated names" {
				fields["id"] = id
				fields["function"].(object)["name"] = call.Name
			}
			if s.quirks.ChatCalls == "no index" {
				delete(fields, "index")
			}
			return chunk(object{"tool_calls": []object{fields}}, nil)
		}
		frames = append(frames, piece(object{
			"id":   ids[s.quirks.ChatCalls],
			"type": "function",
			"function": object{
				"name":      call.Name,
				"arguments": "",
			},
			"extra_content": object{"thought_signature": s.sign(step.Reasoning)},
		}))
		for _, half := range append(halves(call.Arguments), "") {
			frames = append(frames, piece(object{"function": object{"arguments": half}}))
		}
	}
	// Some servers say stop even after tool calls.
	frames = append(frames, chunk(object{}, pick(step.Truncated, "length", "stop")))
	if u := c.usage; c.wantsUsage && !s.quirks.NoUsage {
		total := u.Input + u.Output
		if s.quirks.ChatHost == "xai" {
			u.Output -= u.Reasoning
		}
		frames = append(frames, dataFrame(object{"model": c.model, "choices": []object{}, "usage": object{
			"total_tokens":  total,
			"prompt_tokens": u.Input, "prompt_tokens_details": object{"cached_tokens": u.Cached},
			"completion_tokens": u.Output, "completion_tokens_details": object{"reasoning_tokens": u.Reasoning},
		}}))
	}
	return append(frames, "data: [DONE]\n\n")
}
