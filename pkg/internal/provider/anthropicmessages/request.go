package anthropicmessages

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

// defaultMaxTokens stands in for max_output_tokens, which this API requires.
const defaultMaxTokens = 16_000

// olderVersion is the version of the API that takes sampling settings, and that Bedrock serves for every model. The
// SDK's own does neither.
const olderVersion = "2023-06-01"

func versionFor(agent *config.Agent) []option.RequestOption {
	isSet := func(param string) bool { return agent.Params[param] != nil }
	samples := agent.Temperature != nil || slices.ContainsFunc([]string{"temperature", "top_p", "top_k"}, isSet)
	if samples || agent.Provider.OnBedrock() {
		return []option.RequestOption{option.WithHeader("anthropic-version", olderVersion)}
	}
	return nil
}

func blocksOf(parts []event.Part) (blocks []object) {
	for _, part := range parts {
		blocks = append(blocks, Block(part))
	}
	return blocks
}

func body(request loop.Request) object {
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
	addSettings(body, request)
	var tools, messages []object
	for _, tool := range request.Tools {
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
	// Bedrock may refuse the top-level marker. One on the last block means the same.
	if agent.Provider.OnBedrock() {
		delete(body, "cache_control")
		markLastBlock(messages, cached)
	}
	return body
}

func markLastBlock(messages []object, marker object) {
	if len(messages) == 0 {
		return
	}
	if blocks, _ := messages[len(messages)-1]["content"].([]object); len(blocks) > 0 {
		blocks[len(blocks)-1]["cache_control"] = marker
	}
}

func addSettings(body object, request loop.Request) {
	if temperature := request.Agent.Temperature; temperature != nil {
		body["temperature"] = temperature
	}
	output := object{}
	if effort := request.Agent.ReasoningEffort; effort != "" {
		output["effort"] = effort
	}
	if request.OutputSchema != nil {
		output["format"] = object{"type": "json_schema", "schema": request.OutputSchema}
	}
	if len(output) > 0 {
		body["output_config"] = output
	}
	switch choice := request.ToolChoice; choice {
	case "":
	case config.NoTools:
		body["tool_choice"] = object{"type": "none"}
	case config.RequiredTools:
		body["tool_choice"] = object{"type": "any"}
	default:
		body["tool_choice"] = object{"type": "tool", "name": choice}
	}
}
