package agentsim

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// converseAPI is Bedrock's ConverseStream, as strict as its strictest families. Its signatures cover the system prompt,
// the tools and all earlier messages.
type converseAPI struct{ model string }

func (s *Server) converse(r request) reply {
	if r.PathValue("model") == MissingModel {
		return refuse(badRequest("", "The provided model identifier is invalid."))
	}
	return s.callModel(r, converseAPI{r.PathValue("model")})
}

type converseBody struct {
	System   []converseBlock
	Messages []struct {
		Role    string
		Content []converseBlock
	}
	InferenceConfig struct {
		MaxTokens         int
		Temperature, TopP float64
	}
	ToolConfig struct {
		Tools []struct {
			ToolSpec struct {
				Name        string
				Description *string
				InputSchema struct{ JSON object }
			}
		}
		ToolChoice *converseChoice
	}
	OutputConfig struct {
		Effort     string
		TextFormat *struct {
			Type      string
			Structure struct{ JSONSchema struct{ Name, Schema string } }
		}
	}
	AdditionalModelRequestFields object
}

type converseChoice struct {
	Auto, Any struct{}
	Tool      struct{ Name string }
}

type converseBlock struct {
	Text             string
	Image, Document  *converseFile
	ReasoningContent *struct {
		ReasoningText struct{ Text, Signature string }
	}
	ToolUse *struct {
		ToolUseID, Name string
		Input           object
	}
	ToolResult *struct {
		ToolUseID, Status string
		Content           []converseBlock
	}
	CachePoint *struct{ Type string }
}

type converseFile struct {
	Format, Name string
	Source       struct{ Bytes []byte }
}

func (f *converseFile) dataURL(kind string) string {
	return "data:" + kind + "/" + f.Format + ";base64," + base64.StdEncoding.EncodeToString(f.Source.Bytes)
}

const maxCachePoints = 4

var (
	converseID   = regexp.MustCompile(`^[a-zA-Z0-9_.:-]{1,64}$`)
	documentName = regexp.MustCompile(`^[a-zA-Z0-9()\[\]-]+( [a-zA-Z0-9()\[\]-]+)*$`)
	errBadBlock  = badRequest("", "A ContentBlock object is blank, or of a wrong type.")
)

func (converseAPI) overflow() *refusal {
	return badRequest("", "Input is too long for requested model.")
}

// converseReader checks one request.
type converseReader struct {
	*conversation
	server      *Server
	cachePoints int
	documents   []string
}

func (api converseAPI) read(s *Server, encoded []byte, c *conversation) *refusal {
	var body converseBody
	if why := decodeStrictly(encoded, &body); why != nil {
		return why
	}
	c.model = api.model
	r := &converseReader{conversation: c, server: s}
	system, why := r.sort(r.withoutCachePoints(body.System))
	if why := cmp.Or(why, r.readSettings(body)); why != nil {
		return why
	}
	c.prompt.Instructions = strings.Join(system.texts, "")
	c.prefix = s.sign(c.prompt.Instructions, c.prompt.Tools)
	for i, message := range body.Messages {
		blocks := r.withoutCachePoints(message.Content)
		switch {
		case message.Role != pick(i%2 == 0, "user", "assistant") || len(body.Messages)%2 == 0:
			why = badRequest("", "A conversation must start and end with a user message, and alternate between roles.")
		case len(blocks) == 0:
			why = badRequest("", "The content field in the Message object is empty.")
		case message.Role == "assistant":
			why = r.readAssistant(blocks)
		case blocks[0].ToolResult != nil:
			why = r.readResults(blocks)
		default:
			why = r.readUser(blocks)
		}
		if why != nil {
			return why
		}
		covered, _ := json.Marshal(slices.DeleteFunc(blocks, func(b converseBlock) bool { return b.ReasoningContent != nil }))
		c.prefix = s.sign(c.prefix, string(covered))
	}
	switch {
	case len(c.ids) > 0 && len(c.prompt.Tools) == 0:
		return badRequest("", "The toolConfig field must be defined when using toolUse and toolResult content blocks.")
	case r.cachePoints > maxCachePoints:
		return badRequest("", "A maximum of 4 blocks with cache_control may be provided.")
	}
	return nil
}

func (r *converseReader) readSettings(body converseBody) *refusal {
	for _, tool := range body.ToolConfig.Tools {
		spec := tool.ToolSpec
		hasEmptyDescription := spec.Description != nil && *spec.Description == ""
		if !toolName.MatchString(spec.Name) || hasEmptyDescription {
			return badRequest("", "A toolSpec has a wrong name or description.")
		}
		if why := r.offer(spec.Name, spec.InputSchema.JSON); why != nil {
			return why
		}
	}
	choice := body.ToolConfig.ToolChoice
	if why := r.choose(choice != nil, cmp.Or(choice, &converseChoice{}).Tool.Name); why != nil {
		return why
	}
	var schema object
	format := body.OutputConfig.TextFormat
	switch {
	case body.InferenceConfig.MaxTokens < 1:
		return badRequest("", "Without maxTokens, the model's maximum is held against the quota.")
	case body.InferenceConfig.Temperature > 1:
		return badRequest("", "temperature must be at most 1.")
	case format == nil:
	case format.Type != "json_schema" || json.Unmarshal([]byte(format.Structure.JSONSchema.Schema), &schema) != nil:
		return badRequest("", "textFormat needs a JSON Schema, as a string.")
	}
	return r.constrain(schema, true)
}

func (r *converseReader) withoutCachePoints(blocks []converseBlock) []converseBlock {
	rest := slices.DeleteFunc(slices.Clone(blocks), func(b converseBlock) bool { return b.CachePoint != nil })
	r.cachePoints += len(blocks) - len(rest)
	return rest
}

// sortedBlocks is what a user or a tool may send.
type sortedBlocks struct{ texts, images, documents []string }

func (r *converseReader) sort(blocks []converseBlock) (found sortedBlocks, _ *refusal) {
	for _, block := range blocks {
		switch document := block.Document; {
		case strings.TrimSpace(block.Text) != "":
			found.texts = append(found.texts, block.Text)
		case block.Image != nil:
			found.images = append(found.images, block.Image.dataURL("image"))
		case document == nil:
			return found, errBadBlock
		case !documentName.MatchString(document.Name) || slices.Contains(r.documents, document.Name):
			return found, badRequest("", "A document needs a plain name that no other has.")
		default:
			r.documents = append(r.documents, document.Name)
			found.documents = append(found.documents, document.dataURL("application"))
		}
	}
	if found.documents != nil && found.texts == nil {
		return found, badRequest("", "A text block must be included when using documents.")
	}
	return found, nil
}

func (r *converseReader) readUser(blocks []converseBlock) *refusal {
	found, why := r.sort(blocks)
	if why != nil {
		return why
	}
	return r.user(found.texts, found.images, found.documents)
}

func (r *converseReader) readResults(blocks []converseBlock) *refusal {
	for _, block := range blocks {
		result := block.ToolResult
		if result == nil {
			return badRequest("", "Conversation blocks and tool result blocks cannot be provided in the same turn.")
		}
		found, why := r.sort(result.Content)
		files := slices.Concat(found.images, found.documents)
		failed := result.Status == "error"
		if failed && files != nil {
			return badRequest("", "All content must be text if the status is error.")
		}
		resultErr := r.result(result.ToolUseID, strings.Join(found.texts, ""), failed, files...)
		if why := cmp.Or(why, resultErr); why != nil {
			return why
		}
	}
	return r.requireResults()
}

func (r *converseReader) readAssistant(blocks []converseBlock) *refusal {
	if blocks[len(blocks)-1].ReasoningContent != nil {
		return badRequest("", "The final block in an assistant message cannot be reasoning.")
	}
	for _, block := range blocks {
		var why *refusal
		switch call := block.ToolUse; {
		case block.ReasoningContent != nil:
			thought := block.ReasoningContent.ReasoningText
			why = r.readReasoning(thought.Text, thought.Signature)
		case strings.TrimSpace(block.Text) != "":
			r.prompt.Earlier = append(r.prompt.Earlier, block.Text)
		case call != nil && call.Input != nil && converseID.MatchString(call.ToolUseID):
			why = r.call(call.ToolUseID, call.Name, "{}")
		default:
			why = errBadBlock
		}
		if why != nil {
			return why
		}
	}
	return nil
}

// readReasoning lets reasoning be left out at the start, but not in the middle.
func (r *converseReader) readReasoning(text, signature string) *refusal {
	if signature != r.server.sign(r.prefix, text) || r.signed != "" && r.server.issued[signature] != r.signed {
		return badRequest("", "Invalid signature in a thinking block.")
	}
	r.signed = signature
	r.prompt.Reasoned++
	return nil
}
