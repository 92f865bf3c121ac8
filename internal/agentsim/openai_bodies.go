package agentsim

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// MissingModel is a model that the service does not have.
const MissingModel = "no-such-model"

func decodeStrictly(body []byte, into any) *refusal {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(into); err != nil {
		return badRequest("", "Invalid body: %s.", err)
	}
	return nil
}

type createBody struct {
	Environment struct {
		Type string `json:"type"`
	} `json:"environment"`
	Agent    agentBody         `json:"agent"`
	Input    json.RawMessage   `json:"input"`
	Metadata map[string]string `json:"metadata"`
	Stream   bool              `json:"stream"`
}

type agentBody struct {
	Model        string `json:"model"`
	Instructions string `json:"instructions"`
	Tools        []struct {
		Type         string         `json:"type"`
		Name         string         `json:"name"`
		Description  *string        `json:"description"`
		Parameters   map[string]any `json:"parameters"`
		ServerLabel  string         `json:"server_label"`
		AllowedTools []string       `json:"allowed_tools"`
		Transport    struct {
			Type      string `json:"type"`
			ServerURL string `json:"server_url"`
		} `json:"transport"`
	} `json:"tools"`
	MultiAgent struct {
		Enabled bool `json:"enabled"`
	} `json:"multi_agent"`
	Reasoning struct {
		Effort *string `json:"effort"`
	} `json:"reasoning"`
}

var agentEfforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

var functionName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (b *createBody) check() *refusal {
	switch {
	case b.Environment.Type != "none" && b.Environment.Type != "openai_hosted":
		return badRequest("environment", "environment is required.")
	case b.Agent.Model == "":
		return badRequest("agent.model", "A model is required.")
	case b.Agent.Model == MissingModel:
		return &refusal{
			status:  http.StatusNotFound,
			kind:    "invalid_request_error",
			code:    "model_not_found",
			message: "No such model.",
		}
	case b.Agent.Reasoning.Effort != nil && !slices.Contains(agentEfforts, *b.Agent.Reasoning.Effort):
		return badRequest("agent.reasoning.effort", "No such effort.")
	case len(b.Metadata) > 16:
		return badRequest("metadata", "At most 16 pairs.")
	}
	for key, value := range b.Metadata {
		if len(key) > 64 || len(value) > 512 {
			return badRequest("metadata", "A key or a value is too long.")
		}
	}
	names := map[string]bool{}
	for _, tool := range b.Agent.Tools {
		if tool.Type == "web_search" || tool.Type == "mcp" && tool.ServerLabel != "" && tool.Transport.ServerURL != "" {
			continue
		}
		if tool.Type != "function" || !functionName.MatchString(tool.Name) || names[tool.Name] || tool.Description == nil ||
			tool.Parameters == nil {
			return badRequest("agent.tools", "A tool must be a function with a unique name, a description and parameters.")
		}
		names[tool.Name] = true
	}
	return nil
}

// readInput merges the user's messages into one, as the real service does.
func readInput(input json.RawMessage) (prompt Prompt, _ *refusal) {
	if json.Unmarshal(input, &prompt.Input) == nil && prompt.Input != "" {
		return prompt, nil
	}
	var messages []struct {
		Type    string `json:"type"`
		Role    string `json:"role"`
		Content []struct {
			Type     string `json:"type"`
			Text     string `json:"text"`
			ImageURL string `json:"image_url"`
		} `json:"content"`
	}
	if decodeStrictly(input, &messages) != nil || len(messages) == 0 {
		return prompt, badRequest("input", "input is required: a string, or a list of messages.")
	}
	var texts []string
	for _, message := range messages {
		if message.Role != "user" || len(message.Content) == 0 {
			return prompt, badRequest("input", "Only user messages with content are accepted.")
		}
		for _, part := range message.Content {
			isImageURL := strings.HasPrefix(part.ImageURL, "data:image/") || strings.HasPrefix(part.ImageURL, "https://")
			switch {
			case part.Type == "input_text" && part.Text != "":
				texts = append(texts, part.Text)
			case part.Type == "input_image" && isImageURL:
				prompt.Images = append(prompt.Images, part.ImageURL)
			default:
				return prompt, badRequest("input", "A part must be input_text or input_image, and not empty.")
			}
		}
	}
	if last := len(texts) - 1; last >= 0 {
		prompt.Input = texts[last]
		prompt.Earlier = texts[:last]
	}
	return prompt, nil
}
