package converse

import (
	"cmp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/bedrockmodel"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

func body(request loop.Request, family bedrockmodel.Family) object {
	agent := request.Agent
	// With no limit, Bedrock holds the model's largest against the account's quota.
	inference := object{"maxTokens": cmp.Or(agent.MaxOutputTokens, family.MaxTokens)}
	if agent.Temperature != nil {
		inference["temperature"] = agent.Temperature
	}
	body := object{"inferenceConfig": inference}
	// The API has no choice of "none", so then no tools are offered.
	if len(request.Tools) > 0 && request.ToolChoice != config.NoTools {
		body["toolConfig"] = toolConfig(request)
	} else {
		request.Messages = withoutCalls(request.Messages)
	}
	// One cache point lets all the agent's sessions share the tools and the instructions. The other is for this session.
	if system := textBlocks(agent.Instructions); system != nil {
		body["system"] = withCachePoint(system, family.Caching)
	}
	messages := messagesOf(request.Messages, family)
	if last := len(messages) - 1; last >= 0 {
		messages[last].Content = withCachePoint(messages[last].Content, family.Caching)
	}
	body["messages"] = messages
	if request.OutputSchema != nil {
		schema := object{"name": "answer", "schema": string(request.OutputSchema)}
		format := object{"type": "json_schema", "structure": object{"jsonSchema": schema}}
		body["outputConfig"] = object{"textFormat": format}
	}
	if agent.ReasoningEffort != "" {
		addEffort(body, family.Effort, agent.ReasoningEffort)
	}
	return body
}

func toolConfig(request loop.Request) object {
	var tools []object
	for _, tool := range request.Tools {
		spec := object{"name": tool.Name, "inputSchema": object{"json": tool.Parameters}}
		// The API refuses an empty description.
		if tool.Description != "" {
			spec["description"] = tool.Description
		}
		tools = append(tools, object{"toolSpec": spec})
	}
	offered := object{"tools": tools}
	switch choice := request.ToolChoice; choice {
	case "":
	case config.RequiredTools:
		offered["toolChoice"] = object{"any": object{}}
	default:
		offered["toolChoice"] = object{"tool": object{"name": choice}}
	}
	return offered
}

// withoutCalls writes any calls as text, since the API refuses them in a request that has no tools.
func withoutCalls(messages []loop.Message) (plain []loop.Message) {
	if !slices.ContainsFunc(messages, func(message loop.Message) bool { return len(message.Calls) > 0 }) {
		return messages
	}
	for _, message := range messages {
		// A signature covers the earlier messages as they were.
		message.Raw = nil
		plain = append(plain, loop.AsText(message)...)
	}
	return plain
}

func withCachePoint(blocks []block, caching bedrockmodel.Caching) []block {
	if caching == bedrockmodel.AfterAnyBlock || caching == bedrockmodel.AfterText && blocks[len(blocks)-1].isText() {
		return append(blocks, cachePoint)
	}
	return blocks
}

func addEffort(body object, effort bedrockmodel.Effort, level string) {
	parent := body
	for i, name := range effort.Path {
		if i == len(effort.Path)-1 {
			parent[name] = level
			break
		}
		if parent[name] == nil {
			parent[name] = object{}
		}
		parent = parent[name].(object)
	}
	if effort.Switch != "" {
		parent[effort.Switch] = "enabled"
	}
}
