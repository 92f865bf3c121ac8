package converse

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

const (
	nova        = "us.amazon.nova-2-lite-v1:0"
	orderedJSON = `{"type":"object","properties":{"why":{"const":1790000000000000123},"answer":{}}}`
)

var (
	picture = event.Part{Type: event.ImagePart, MediaType: "image/png", Data: "cG5n"}
	pdf     = event.Part{Type: event.DocumentPart, MediaType: "application/pdf", Data: "cGRm"}
)

func afterACall(model string, call loop.Call) loop.Request {
	call.ID = "a"
	call.Name = "track"
	call.Arguments = `{"id":1790000000000000123}`
	request := asking(model, loop.Message{Role: "assistant", Calls: []loop.Call{call}})
	request.Tools = []config.ToolSpec{{Name: "track", Parameters: json.RawMessage(orderedJSON)}}
	return request
}

func TestARequestHasEverySetting(t *testing.T) {
	request := afterACall(claude, loop.Call{Output: "sent", Attachments: []event.Part{picture}})
	request.ToolChoice = "track"
	request.OutputSchema = json.RawMessage(`{"type":"object"}`)
	request.Agent.Instructions = "Help."
	request.Agent.ModelSettings = config.ModelSettings{
		Temperature:     new(0.0),
		ReasoningEffort: "low",
		Params:          config.Params{"inferenceConfig": json.RawMessage(`{"topP":0.5}`)},
	}
	sent := bodyOf(t, request)
	assert.JSONEq(t, `{
		"system": [{"text": "Help."}, {"cachePoint": {"type": "default"}}],
		"inferenceConfig": {"maxTokens": 16000, "temperature": 0, "topP": 0.5},
		"toolConfig": {
			"tools": [{"toolSpec": {"name": "track", "inputSchema": {"json": `+orderedJSON+`}}}],
			"toolChoice": {"tool": {"name": "track"}}
		},
		"outputConfig": {"effort": "low", "textFormat": {
			"type": "json_schema", "structure": {"jsonSchema": {"name": "answer", "schema": "{\"type\":\"object\"}"}}
		}},
		"messages": [
			{"role": "user", "content": [{"text": "Hi"}]},
			{"role": "assistant", "content": [
				{"toolUse": {"toolUseId": "a", "name": "track", "input": {"id": 1790000000000000123}}}
			]},
			{"role": "user", "content": [
				{"toolResult": {"toolUseId": "a", "content": [
					{"text": "sent"}, {"image": {"format": "png", "source": {"bytes": "cG5n"}}}
				]}},
				{"cachePoint": {"type": "default"}}
			]}
		]
	}`, sent)
	assert.Contains(t, sent, orderedJSON)
	assert.Contains(t, sent, `{"id":1790000000000000123}`)
}

func TestEffortReachesEachFamilyInItsOwnField(t *testing.T) {
	for model, want := range map[string]string{
		nova:                      `{"reasoningConfig":{"maxReasoningEffort":"high","type":"enabled"}}`,
		"openai.gpt-oss-120b-1:0": `{"reasoning_effort":"high"}`,
		"us.openai.gpt-5.6-sol":   `{"reasoning":{"effort":"high"}}`,
		"qwen.qwen3-32b-v1:0":     `{"reasoning_config":"high"}`,
	} {
		request := asking(model)
		request.Agent.ReasoningEffort = "high"
		assert.Contains(t, bodyOf(t, request), `"additionalModelRequestFields":`+want)
	}
}

// shapeOf lists each message's role and the types of its blocks.
func shapeOf(t *testing.T, request loop.Request) string {
	var sent struct {
		Messages []struct {
			Role    string
			Content []object
		}
	}
	require.NoError(t, json.Unmarshal([]byte(bodyOf(t, request)), &sent))
	var words []string
	for _, message := range sent.Messages {
		words = append(words, message.Role+":")
		for _, block := range message.Content {
			for kind := range block {
				words = append(words, kind)
			}
		}
	}
	return strings.Join(words, " ")
}

func TestMessagesKeepToEachFamilysRules(t *testing.T) {
	const llama, round = "meta.llama3-70b-instruct-v1:0", "user: text assistant: toolUse user: toolResult"
	cancelled := afterACall(llama, loop.Call{})
	cancelled.Messages = append(cancelled.Messages, said("user", "Hello"))
	assert.Equal(t, round+" assistant: text user: text", shapeOf(t, cancelled))
	assert.Equal(t, round, shapeOf(t, afterACall(nova, loop.Call{Attachments: []event.Part{picture}})))
	assert.Equal(
		t,
		round+" assistant: text user: text document",
		shapeOf(t, afterACall(nova, loop.Call{Attachments: []event.Part{pdf}})),
	)

	odd := asking(llama)
	odd.Messages = []loop.Message{
		said("assistant", "Hello"), said("assistant", "Anyone?"), said("user", " "), said("assistant", ""),
		{Role: "user", Content: []event.Part{pdf, pdf}},
	}
	assert.Equal(
		t,
		"user: text assistant: text text user: text assistant: text user: document document text",
		shapeOf(t, odd),
	)

	failed := loop.Call{Failed: true, Output: "no such order"}
	assert.Contains(t, bodyOf(t, afterACall(llama, failed)), `"status":"error"`)
	assert.Contains(t, bodyOf(t, afterACall("writer.palmyra-x5-v1:0", failed)), `The call failed: no such order"}]}`)
}

func TestCallsGoAsTextWhenNoToolIsOffered(t *testing.T) {
	forbidden := afterACall(claude, loop.Call{Output: "sent"})
	forbidden.ToolChoice = config.NoTools
	summary := afterACall(claude, loop.Call{Output: "sent"})
	summary.Tools = nil
	for _, request := range []loop.Request{forbidden, summary} {
		assert.Equal(t, "user: text assistant: text user: text cachePoint", shapeOf(t, request))
		assert.NotContains(t, bodyOf(t, request), "toolConfig")
	}
}

func TestAModelThatRefusesCachePointsIsAskedWithoutThem(t *testing.T) {
	server := &canned{status: 403, body: `{"message":"Your request did not allow prompt caching."}`}
	_, _ = server.call(t, asking(claude))
	require.Len(t, server.requests, 2)
	assert.NotContains(t, server.requests[1], "cachePoint")
}
