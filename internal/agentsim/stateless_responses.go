package agentsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// responsesAPI is the Responses API, with nothing stored.
type responsesAPI struct{}

type responsesBody struct {
	Model           string   `json:"model"`
	Stream          bool     `json:"stream"`
	Store           *bool    `json:"store"`
	Include         []string `json:"include"`
	CacheKey        string   `json:"prompt_cache_key"`
	Instructions    string   `json:"instructions"`
	MaxOutputTokens int      `json:"max_output_tokens"`
	Temperature     float64  `json:"temperature"`
	Seed            int64    `json:"seed"`
	ToolChoice      any      `json:"tool_choice"`
	Reasoning       struct {
		Effort  string `json:"effort"`
		Summary string `json:"summary"`
	} `json:"reasoning"`
	Text struct {
		Format outputFormat `json:"format"`
	} `json:"text"`
	Tools []struct {
		Type        string `json:"type"`
		Name        string `json:"name"`
		Description string `json:"description"`
		Parameters  object `json:"parameters"`
		Strict      bool   `json:"strict"`
	} `json:"tools"`
	Input []responsesItem `json:"input"`
}

type responsesItem struct {
	ID        string          `json:"id"`
	Type      string          `json:"type"`
	Role      string          `json:"role"`
	Status    string          `json:"status"`
	Phase     string          `json:"phase"`
	Content   json.RawMessage `json:"content"`
	Summary   []object        `json:"summary"`
	Encrypted string          `json:"encrypted_content"`
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Arguments string          `json:"arguments"`
	Output    json.RawMessage `json:"output"`
}

func (responsesAPI) overflow() *refusal {
	return &refusal{
		status:  http.StatusBadRequest,
		kind:    "invalid_request_error",
		code:    "context_length_exceeded",
		message: "Too long.",
	}
}

func (responsesAPI) read(s *Server, encoded []byte, c *conversation) *refusal {
	var body responsesBody
	if why := decodeStrictly(encoded, &body); why != nil {
		return why
	}
	if !body.Stream || body.Store == nil || *body.Store {
		return badRequest("store", "Only streams that store nothing are simulated.")
	}
	c.model = body.Model
	c.prompt.Instructions = body.Instructions
	for _, tool := range body.Tools {
		if why := c.offer(tool.Name, tool.Parameters); why != nil {
			return why
		}
	}
	named, _ := body.ToolChoice.(object)
	name, _ := named["name"].(string)
	formatErr := c.constrain(body.Text.Format.Schema, body.Text.Format.Strict)
	if why := cmp.Or(c.choose(body.ToolChoice != nil, name), formatErr); why != nil {
		return why
	}
	for i, item := range body.Input {
		phase, issued := s.issued[item.ID]
		switch {
		case item.ID != "" && (s.quirks.NoItemIDs || !issued):
			return badRequest("input", "Invalid id.")
		case item.Phase != phase && issued:
			return badRequest("input", "An assistant's message must keep its phase.")
		case item.Type == "reasoning" && (i+1 == len(body.Input) || body.Input[i+1].Role == "user"):
			return badRequest("input", "This item must be followed by the one that it led to.")
		}
		if why := item.read(s, c); why != nil {
			return why
		}
	}
	return nil
}

func (item responsesItem) read(s *Server, c *conversation) *refusal {
	var text string
	var parts []struct {
		Type, Text string
		Image      string `json:"image_url"`
		File       string `json:"file_data"`
	}
	content := slices.Concat(item.Content, item.Output)
	_ = json.Unmarshal(content, &text)
	_ = json.Unmarshal(content, &parts)
	found := map[string][]string{}
	for _, part := range parts {
		found[part.Type] = append(found[part.Type], part.Text+part.Image+part.File)
	}
	switch {
	case item.Type == "reasoning" && item.Encrypted == "":
		return &refusal{status: http.StatusNotFound, kind: "invalid_request_error", message: "That one is not stored."}
	case item.Type == "reasoning" && item.Summary == nil:
		return badRequest("input", "summary is required.")
	case item.Type == "reasoning" && item.Encrypted != s.sign("reasoning"):
		return badRequest("input", "The encrypted content could not be verified.")
	case item.Type == "reasoning":
		c.prompt.Reasoned++
		return nil
	case item.Type == "function_call":
		return c.call(item.CallID, item.Name, item.Arguments)
	case item.Type == "function_call_output" && item.Output != nil:
		files := slices.Concat(found["input_image"], found["input_file"])
		return c.result(item.CallID, text+strings.Join(found["input_text"], ""), false, files...)
	case item.Role == "user":
		return c.user(found["input_text"], found["input_image"], found["input_file"])
	// OpenAI can tell a message by its role. llama.cpp needs the type.
	case item.Role == "assistant" && item.Type == "message" && len(found["input_text"]) == 0:
		return c.assistant(text + strings.Join(found["output_text"], ""))
	default:
		return badRequest("input", "An item has a wrong type or role.")
	}
}

func (responsesAPI) write(s *Server, c *conversation, step Step) (frames []string) {
	index := 0
	emit := func(prefix, phase string, item object, between func() []string) {
		item["id"] = newID(prefix)
		s.issued[item["id"].(string)] = phase
		frames = append(frames, dataFrame(object{"type": "response.output_item.added", "output_index": index,
			"item": object{"id": item["id"], "type": item["type"], "encrypted_content": "partial"}}))
		frames = append(frames, between()...)
		frames = append(frames, dataFrame(object{"type": "response.output_item.done", "output_index": index, "item": item}))
		index++
	}
	nothing := func() []string { return nil }
	frames = append(frames, dataFrame(object{"type": "response.created", "response": object{"model": c.model}}))
	if step.Reasoning != "" {
		item := object{
			"type":              "reasoning",
			"summary":           []object{{"type": "summary_text", "text": step.Reasoning}},
			"encrypted_content": s.sign("reasoning"),
		}
		if s.quirks.BareReasoning {
			delete(item, "encrypted_content")
		}
		emit("rs_", "", item, nothing)
	}
	phase := pick(len(step.Calls) > 0, "commentary", "final_answer")
	for _, text := range step.Say {
		message := object{
			"type":    "message",
			"role":    "assistant",
			"status":  "completed",
			"phase":   phase,
			"content": []object{{"type": "output_text", "text": text}},
		}
		emit("msg_", phase, message, func() []string {
			return words(text, func(word string) string {
				return dataFrame(object{"type": "response.output_text.delta", "output_index": index, "delta": word})
			})
		})
	}
	for _, call := range step.Calls {
		item := object{
			"type":      "function_call",
			"call_id":   newID("call_"),
			"name":      call.Name,
			"arguments": call.Arguments,
			"status":    "completed",
		}
		emit("fc_", "", item, nothing)
	}
	kind := "response.completed"
	response := object{"model": c.model, "usage": c.usage.wire()}
	if s.quirks.NoUsage {
		response["usage"] = nil
	}
	if step.Truncated {
		kind = "response.incomplete"
		response["incomplete_details"] = object{"reason": "max_output_tokens"}
	}
	if step.FailWith != "" {
		kind = "response.failed"
		response["error"] = object{"code": step.FailWith, "message": step.FailMessage}
	}
	return append(frames, dataFrame(object{"type": kind, "response": response}))
}
