package agentsim

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// messagesAPI is Anthropic's Messages API. Its signatures cover the system prompt, the tools and all earlier messages.
type messagesAPI struct{}

type messagesBody struct {
	Model        string         `json:"model"`
	MaxTokens    int            `json:"max_tokens"`
	Stream       bool           `json:"stream"`
	CacheControl object         `json:"cache_control"`
	System       []contentBlock `json:"system"`
	Temperature  *float64       `json:"temperature"`
	TopK         *int           `json:"top_k"`
	ToolChoice   *struct {
		Type string `json:"type"`
		Name string `json:"name"`
	} `json:"tool_choice"`
	Output struct {
		Effort string       `json:"effort"`
		Format outputFormat `json:"format"`
	} `json:"output_config"`
	Tools []struct {
		Name        string `json:"name"`
		Description string `json:"description"`
		InputSchema object `json:"input_schema"`
	} `json:"tools"`
	Messages []struct {
		Role    string         `json:"role"`
		Content []contentBlock `json:"content"`
	} `json:"messages"`
}

// contentBlock is any block of either of Anthropic's APIs.
type contentBlock struct {
	Type         string          `json:"type"`
	Text         string          `json:"text"`
	Source       json.RawMessage `json:"source"`
	Thinking     string          `json:"thinking"`
	Signature    string          `json:"signature"`
	ID           string          `json:"id"`
	Name         string          `json:"name"`
	Input        object          `json:"input"`
	ToolUseID    string          `json:"tool_use_id"`
	Content      any             `json:"content"`
	IsError      bool            `json:"is_error"`
	Title        string          `json:"title"`
	Citations    any             `json:"citations"`
	CacheControl object          `json:"cache_control"`
}

// readBlocks sorts what a user may send by its type.
func readBlocks(blocks []contentBlock) (map[string][]string, *refusal) {
	found := map[string][]string{}
	for _, block := range blocks {
		var source struct {
			Type, Data string
			MediaType  string `json:"media_type"`
		}
		_ = json.Unmarshal(block.Source, &source)
		switch isMedia := block.Type == "image" || block.Type == "document"; {
		case block.Type == "text" && strings.TrimSpace(block.Text) != "", block.Type == "search_result":
			found[block.Type] = append(found[block.Type], block.Text+block.Title)
		case isMedia && source.Type == "base64" && source.MediaType != "text/plain":
			found[block.Type] = append(found[block.Type], "data:"+source.MediaType+";base64,"+source.Data)
		case block.Type == "document" && source.Type == "text":
			found[block.Type] = append(found[block.Type], source.Data)
		default:
			return nil, badRequest("", "A content block is empty, or of a wrong type.")
		}
	}
	return found, nil
}

var toolUseID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

func (messagesAPI) overflow() *refusal { return badRequest("", "prompt is too long") }

func (messagesAPI) read(s *Server, encoded []byte, c *conversation) *refusal {
	var body messagesBody
	if why := decodeStrictly(encoded, &body); why != nil {
		return why
	}
	if !body.Stream || body.MaxTokens < 1 {
		return badRequest("", "max_tokens is required, and only streams are simulated.")
	}
	c.model = body.Model
	if body.CacheControl == nil {
		c.usage.Cached = 0
	}
	for _, block := range body.System {
		c.prompt.Instructions += block.Text
	}
	for _, tool := range body.Tools {
		if why := c.offer(tool.Name, tool.InputSchema); why != nil {
			return why
		}
	}
	if (body.Temperature != nil || body.TopK != nil) && c.version != "2023-06-01" {
		return badRequest("", "This version of the API takes no sampling settings.")
	}
	why := c.constrain(body.Output.Format.Schema, true)
	if choice := body.ToolChoice; choice != nil {
		why = cmp.Or(why, c.choose(true, choice.Name))
	}
	if why != nil {
		return why
	}
	c.prefix = s.sign(c.prompt.Instructions, body.Tools)
	for _, message := range body.Messages {
		why := badRequest("", "A message has a wrong role, or no content.")
		if len(message.Content) > 0 && message.Role == "assistant" {
			why = readAssistantBlocks(s, message.Content, c)
		} else if len(message.Content) > 0 && message.Role == "user" {
			why = readUserBlocks(message.Content, c)
		}
		if why != nil {
			return why
		}
		for _, block := range message.Content {
			if block.Type != "thinking" {
				c.prefix = s.sign(c.prefix, block)
			}
		}
	}
	if len(body.Messages) > 0 && body.Messages[len(body.Messages)-1].Role != "user" {
		return badRequest("", "The conversation must end with a user's message.")
	}
	return nil
}

func readUserBlocks(blocks []contentBlock, c *conversation) *refusal {
	for ; len(blocks) > 0 && blocks[0].Type == "tool_result"; blocks = blocks[1:] {
		text, isText := blocks[0].Content.(string)
		content := []contentBlock{{Type: "text", Text: text}}
		if encoded, _ := json.Marshal(blocks[0].Content); !isText && decodeStrictly(encoded, &content) != nil {
			return badRequest("", "A tool result's content is text, or a list of blocks.")
		}
		found, why := readBlocks(content)
		files := slices.Concat(found["image"], found["document"])
		if blocks[0].IsError && files != nil {
			return badRequest("", "All content must be text if is_error is true.")
		}
		resultErr := c.result(blocks[0].ToolUseID, strings.Join(found["text"], ""), blocks[0].IsError, files...)
		if why := cmp.Or(why, resultErr); why != nil {
			return why
		}
	}
	if len(blocks) == 0 {
		return c.requireResults()
	}
	found, why := readBlocks(blocks)
	userErr := c.user(found["text"], found["image"], found["document"])
	return cmp.Or(why, userErr)
}

func readAssistantBlocks(s *Server, blocks []contentBlock, c *conversation) *refusal {
	why := c.requireResults()
	for _, block := range blocks {
		switch {
		case block.Type == "thinking":
			// Thinking may be left out at the start, but not in the middle.
			if block.Signature != s.sign(c.prefix, block.Thinking) || c.signed != "" && s.issued[block.Signature] != c.signed {
				return badRequest("", "Invalid signature in a thinking block.")
			}
			c.signed = block.Signature
			c.prompt.Reasoned++
		case block.Type == "text" && strings.TrimSpace(block.Text) != "":
			c.prompt.Earlier = append(c.prompt.Earlier, block.Text)
		case block.Type == "tool_use" && block.Input != nil && toolUseID.MatchString(block.ID):
			callErr := c.call(block.ID, block.Name, "{}")
			why = cmp.Or(why, callErr)
		default:
			return badRequest("", "A content block is empty, or of a wrong type.")
		}
	}
	return why
}

func (u Usage) anthropic() object {
	return object{
		"input_tokens":                u.Input - u.Cached,
		"cache_read_input_tokens":     u.Cached,
		"cache_creation_input_tokens": 0,
		"output_tokens":               u.Output,
	}
}

func (messagesAPI) write(s *Server, c *conversation, step Step) (frames []string) {
	index := 0
	delta := func(fields object) string {
		return dataFrame(object{"type": "content_block_delta", "index": index, "delta": fields})
	}
	emit := func(block object, deltas ...string) {
		frames = append(frames, dataFrame(object{"type": "content_block_start", "index": index, "content_block": block}))
		frames = append(frames, deltas...)
		frames = append(
			frames,
			dataFrame(object{"type": "content_block_stop", "index": index}),
			dataFrame(object{"type": "ping"}),
		)
		index++
	}
	opening := c.usage.anthropic()
	opening["output_tokens"] = 1
	frames = append(
		frames,
		dataFrame(object{"type": "message_start", "message": object{"model": c.model, "usage": opening}}),
	)
	if step.Reasoning != "" {
		signature := s.sign(c.prefix, step.Reasoning)
		s.issued[signature] = c.signed
		emit(
			object{"type": "thinking", "thinking": "", "signature": ""},
			delta(object{"type": "thinking_delta", "thinking": step.Reasoning}),
			delta(object{"type": "signature_delta", "signature": signature}),
		)
	}
	wordFrame := func(word string) string { return delta(object{"type": "text_delta", "text": word}) }
	emit(object{"type": "text", "text": ""}, words(strings.Join(step.Say, " "), wordFrame)...)
	if step.FailWith != "" {
		return append(
			frames,
			dataFrame(object{"type": "error", "error": object{"type": step.FailWith, "message": step.FailMessage}}),
		)
	}
	stop := "end_turn"
	for _, call := range step.Calls {
		var deltas []string
		for _, half := range halves(call.Arguments) {
			deltas = append(deltas, delta(object{"type": "input_json_delta", "partial_json": half}))
		}
		emit(object{"type": "tool_use", "id": newID("toolu_"), "name": call.Name, "input": object{}}, deltas...)
		stop = "tool_use"
	}
	if step.Truncated {
		stop = "max_tokens"
	}
	if step.refused {
		stop = "refusal"
	}
	return append(
		frames,
		dataFrame(
			object{
				"type":  "message_delta",
				"delta": object{"stop_reason": stop},
				"usage": object{"output_tokens": c.usage.Output},
			},
		),
		dataFrame(object{"type": "message_stop"}),
	)
}

func (s *Server) dispatchAnthropic(r request, handle func(request) reply) reply {
	isManaged := r.URL.Path != "/v1/messages" && r.URL.Path != "/v1/models"
	switch key := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); {
	case key != s.apiKey:
		return refuse(&refusal{status: http.StatusUnauthorized, kind: "authentication_error", message: "Wrong key: " + key})
	case r.Header.Get("Anthropic-Version") == "",
		isManaged && !strings.Contains(r.Header.Get("Anthropic-Beta"), "managed-agents-2026-04-01"):
		return refuse(badRequest("", "The version or the beta header is missing."))
	case len(r.body) > 8*maxRequestBytes:
		return refuse(
			&refusal{status: http.StatusRequestEntityTooLarge, kind: "request_too_large", message: "The request is too large."},
		)
	}
	if id := r.PathValue("id"); id != "" {
		i := slices.IndexFunc(s.managed, func(session *managedSession) bool { return session.id == id && !session.deleted })
		if i < 0 {
			return refuse(notFound("session"))
		}
		r.managed = s.managed[i]
	}
	return handle(r)
}
