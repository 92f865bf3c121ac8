package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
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
		f.fail("this is not JSON-shaped (%s); quote keys that are not text, and set each once", strings.Join(strings.Fields(err.Error()), " "))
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

// propertyNames lists the top-level properties that a schema describes.
func propertyNames(document json.RawMessage) []string {
	var described struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(document, &described)
	return names(described.Properties)
}

var (
	// The keywords that constrain a value: those that hold further schemas, and the rest.
	nestingKeywords = strings.Fields("additionalProperties allOf anyOf contains else if items not oneOf prefixItems propertyNames then")
	plainKeywords   = strings.Fields(`const dependentRequired description enum exclusiveMaximum exclusiveMinimum maxContains maxItems maxLength
		maxProperties maximum minContains minItems minLength minProperties minimum multipleOf pattern required type uniqueItems`)
)

// strayKeyword finds a keyword that JSON Schema would ignore, so that a rule with a slip in it would match every call.
func strayKeyword(document any) string {
	var nested []any
	switch document := document.(type) {
	case []any:
		nested = document
	case map[string]any:
		for _, keyword := range names(document) {
			byName, isMap := document[keyword].(map[string]any)
			switch {
			case isMap && (keyword == "properties" || keyword == "patternProperties"):
				nested = slices.AppendSeq(nested, maps.Values(byName))
			case slices.Contains(nestingKeywords, keyword):
				nested = append(nested, document[keyword])
			case !slices.Contains(plainKeywords, keyword):
				return keyword
			}
		}
	}
	for _, inner := range nested {
		if stray := strayKeyword(inner); stray != "" {
			return stray
		}
	}
	return ""
}
