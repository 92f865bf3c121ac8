// Package openaimodels makes model calls for our own loop, over OpenAI's Responses and Chat Completions APIs.
//
// Bodies are plain JSON and not the SDK's types, because outputs must be sent back with fields that the SDK lacks.
package openaimodels

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

type object = map[string]any

// Options configures the SDK to read no environment variables and never to retry, since a repeated request would be
// paid for twice.
func Options(account provider.Account) []option.RequestOption {
	return []option.RequestOption{
		option.WithBaseURL(cmp.Or(account.BaseURL, "https://api.openai.com/v1")), option.WithAPIKey(account.Key),
		option.WithMaxRetries(0), option.WithHTTPClient(account.HTTPClient()),
	}
}

// stream posts a body with the agent's params, and reads the answer as loop.ReadStream does.
func stream(
	ctx context.Context,
	account provider.Account,
	path string,
	body object,
	params config.Params,
	read func(data []byte) (done bool, _ error),
) error {
	encoded, err := loop.Encode(body, params)
	if err != nil {
		return err
	}
	var response *http.Response
	client := openai.Client{Options: Options(account)}
	if err := client.Post(ctx, path, encoded, &response); err != nil {
		return account.Explain(err)
	}
	return loop.ReadStream(account, response, read)
}

// outputFormat describes an output schema in the fields that both APIs have.
func outputFormat(schema json.RawMessage) object {
	var document any
	_ = json.Unmarshal(schema, &document)
	return object{"name": "answer", "schema": schema, "strict": isStrict(document)}
}

// isStrict reports whether each object in a schema requires all its properties and allows no others. OpenAI's strict
// mode refuses any other schema.
func isStrict(schema any) bool {
	var inner []any
	switch schema := schema.(type) {
	case []any:
		inner = schema
	case object:
		properties, hasProperties := schema["properties"].(object)
		required, _ := schema["required"].([]any)
		isObject := hasProperties || schema["type"] == "object"
		if isObject && (schema["additionalProperties"] != false || len(required) < len(properties)) {
			return false
		}
		inner = slices.Collect(maps.Values(properties))
		for keyword, value := range schema {
			if keyword != "properties" {
				inner = append(inner, value)
			}
		}
	}
	return !slices.ContainsFunc(inner, func(schema any) bool { return !isStrict(schema) })
}

// asText turns a plain-text document into text, since both APIs take only PDFs as files.
func asText(part event.Part) event.Part {
	if part.MediaType != event.PlainText {
		return part
	}
	return event.Part{Type: event.TextPart, Text: part.Decoded()}
}
