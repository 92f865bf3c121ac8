// Package openapi writes HTTP tools for the operations of an OpenAPI document, of version 2, 3.0 or 3.1.
package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

const (
	// MaxBytes bounds a document. The largest public ones have about 50 MB.
	MaxBytes = 64 << 20
	// maxReferences bounds a chain of references, which may be a loop.
	maxReferences = 32
)

type object = plainjson.Object

// document keeps the order of keys, since a model writes arguments in the order of their schema.
type document struct{ root *object }

func parse(content []byte) (document, error) {
	if len(content) > MaxBytes {
		return document{}, errors.New("it is over the limit of 64 MiB; split it")
	}
	// YAML's parser refuses some of JSON's escapes.
	value, err := plainjson.Decode(bytes.TrimPrefix(content, []byte("\uFEFF")))
	if err != nil {
		var node yaml.Node
		if err := yaml.Unmarshal(content, &node); err != nil {
			return document{}, fmt.Errorf("it is neither JSON nor YAML (%w); correct it", err)
		}
		value = fromYAML(&node, map[*yaml.Node]any{})
	}
	root, _ := value.(*object)
	if !root.Has("openapi") && !root.Has("swagger") {
		return document{}, errors.New(`it is not an OpenAPI document, which has the key "openapi" or "swagger" at its top`)
	}
	return document{root}, nil
}

// fromYAML converts each anchor once, so that aliases cost nothing.
func fromYAML(node *yaml.Node, anchors map[*yaml.Node]any) (value any) {
	if node.Anchor != "" {
		defer func() { anchors[node] = value }()
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return fromYAML(node.Content[0], anchors)
	case yaml.AliasNode:
		return anchors[node.Alias]
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range node.Content {
			list = append(list, fromYAML(item, anchors))
		}
		return list
	case yaml.MappingNode:
		mapping := &object{}
		for pair := range slices.Chunk(node.Content, 2) {
			member := fromYAML(pair[1], anchors)
			if pair[0].ShortTag() != "!!merge" {
				mapping.Set(pair[0].Value, member)
			} else {
				addMissing(mapping, member)
			}
		}
		return mapping
	}
	isNumber := node.ShortTag() == "!!int" || node.ShortTag() == "!!float"
	switch {
	case isNumber && json.Valid([]byte(node.Value)):
		return json.Number(node.Value)
	case node.ShortTag() == "!!bool":
		return strings.EqualFold(node.Value, "true")
	case node.ShortTag() == "!!null":
		return nil
	default:
		return node.Value
	}
}

// addMissing takes the members of an object, or of a list of them.
func addMissing(into *object, from any) {
	sources, isList := from.([]any)
	if !isList {
		sources = []any{from}
	}
	for _, source := range sources {
		members, _ := source.(*object)
		for key, member := range members.All() {
			if !into.Has(key) {
				into.Set(key, member)
			}
		}
	}
}

// resolve follows references. It reads no other file, and fetches nothing.
func (d document) resolve(value any) (*object, error) {
	for range maxReferences {
		found, _ := value.(*object)
		reference := text(found, "$ref")
		if reference == "" {
			return found, nil
		}
		pointer, isLocal := strings.CutPrefix(reference, "#/")
		if !isLocal {
			return nil, fmt.Errorf("it refers to %.200q, outside the document; bundle the files into one", reference)
		}
		if value = d.at(pointer); value == nil {
			return nil, fmt.Errorf("it refers to %.200q, which the document does not have", reference)
		}
	}
	return nil, errors.New("its references form a loop")
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func (d document) at(pointer string) any {
	var value any = d.root
	for token := range strings.SplitSeq(pointer, "/") {
		token, _ = url.PathUnescape(token)
		list, _ := value.([]any)
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(list) {
			value = list[i]
		} else {
			mapping, _ := value.(*object)
			value = mapping.Get(pointerEscapes.Replace(token))
		}
	}
	return value
}

func text(of *object, key string) string {
	value, _ := of.Get(key).(string)
	return value
}

func first(list []any) *object {
	if len(list) == 0 {
		return nil
	}
	item, _ := list[0].(*object)
	return item
}

// objectOf takes keys and values by turns.
func objectOf(pairs ...any) *object {
	made := &object{}
	for pair := range slices.Chunk(pairs, 2) {
		made.Set(pair[0].(string), pair[1])
	}
	return made
}
