package config

import (
	"cmp"
	"encoding/json"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// schema reads an approval rule's JSON Schema.
func (f field) schema(example string) (encoded json.RawMessage, document map[string]any) {
	return f.schemaFor(schema.CompileRule, example)
}

// schemaFor reads a JSON Schema that is written as YAML, and sorts its keys. The results are nil if it is not one.
func (f field) schemaFor(
	compile func(json.RawMessage) (*schema.Schema, error),
	example string,
) (encoded json.RawMessage, document map[string]any) {
	if f.node.Kind != yaml.MappingNode {
		f.fail("expected a JSON Schema, such as %s", example)
		return nil, nil
	}
	encoded = f.json()
	if json.Unmarshal(encoded, &document) != nil {
		return nil, nil
	}
	if _, err := compile(encoded); err != nil {
		f.fail("this is not a valid JSON Schema; correct it: %s", err)
		return nil, nil
	}
	return encoded, document
}

// parameters reads a tool's JSON Schema. It keeps the author's order, which is the order that a model writes in.
func (f field) parameters() json.RawMessage {
	encoded, document := f.schemaFor(schema.Compile, "{type: object, properties: {id: {type: string}}}")
	if document == nil {
		return nil
	}
	if document["type"] != "object" {
		f.fail("a tool's arguments are an object; set type: object")
	}
	sorted, err := plainjson.Decode(encoded)
	if err != nil {
		f.fail("this is not a valid JSON Schema; correct it: %s", err)
	}
	return plainjson.Encode(inOrderOf(f.node, sorted))
}

// inOrderOf puts the keys of a value, at every depth, in the order of the YAML that it was decoded from.
func inOrderOf(node *yaml.Node, value any) any {
	node = cmp.Or(node.Alias, node)
	switch value := value.(type) {
	case []any:
		for i := range min(len(value), len(node.Content)) {
			value[i] = inOrderOf(node.Content[i], value[i])
		}
	case *plainjson.Object:
		ordered := &plainjson.Object{}
		for key, written := range pairsOf(node).All() {
			if value.Has(key) {
				ordered.Set(key, inOrderOf(written.(*yaml.Node), value.Get(key)))
			}
		}
		// YAML spells some keys anew when it decodes them, such as those tagged !!binary. They go last.
		for key, member := range value.All() {
			if !ordered.Has(key) {
				ordered.Set(key, member)
			}
		}
		return ordered
	}
	return value
}

// pairsOf maps the keys of a mapping, or of a list of them, to their nodes. Merged keys stand where the << does.
func pairsOf(node *yaml.Node) *plainjson.Object {
	node = cmp.Or(node.Alias, node)
	pairs := &plainjson.Object{}
	merge := func(base *yaml.Node) {
		for key, value := range pairsOf(base).All() {
			if !pairs.Has(key) {
				pairs.Set(key, value)
			}
		}
	}
	if node.Kind == yaml.SequenceNode {
		for _, base := range node.Content {
			merge(base)
		}
		return pairs
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if key := cmp.Or(pair[0].Alias, pair[0]); key.ShortTag() == "!!merge" {
			merge(pair[1])
		} else {
			pairs.Set(key.Value, pair[1])
		}
	}
	return pairs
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
