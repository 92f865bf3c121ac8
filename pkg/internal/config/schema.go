package config

import (
	"cmp"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// schema reads a JSON Schema that is written as YAML. The results are nil if it is not one.
func (f field) schema(example string) (encoded json.RawMessage, document map[string]any) {
	if f.node.Kind != yaml.MappingNode {
		f.fail("expected a JSON Schema, such as %s", example)
		return nil, nil
	}
	keepDatesAsText(f.node)
	err := f.node.Decode(&document)
	if err == nil {
		encoded, err = plainjson.Marshal(document)
	}
	if err != nil {
		f.fail(
			"this is not JSON-shaped (%s); quote keys that are not text, and set each once",
			strings.Join(strings.Fields(err.Error()), " "),
		)
		return nil, nil
	}
	if _, err := schema.Compile(encoded); err != nil {
		f.fail("this is not a valid JSON Schema; correct it: %s", err)
		return nil, nil
	}
	return encoded, document
}

func (f field) parameters() json.RawMessage {
	encoded, document := f.schema("{type: object, properties: {id: {type: string}}}")
	if document != nil && document["type"] != "object" {
		f.fail("a tool's arguments are an object; set type: object")
	}
	return encoded
}

// keepDatesAsText stops YAML from turning 2024-01-01 into a time, which JSON would spell differently.
func keepDatesAsText(node *yaml.Node) {
	if node.ShortTag() == "!!timestamp" {
		cmp.Or(node.Alias, node).Tag = "!!str"
	}
	for _, child := range node.Content {
		keepDatesAsText(child)
	}
}
