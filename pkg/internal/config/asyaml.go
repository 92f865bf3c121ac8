package config

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// JSONAsYAML converts valid JSON, and keeps the order of its keys and the digits of its numbers.
func JSONAsYAML(document json.RawMessage) *yaml.Node {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	return nextAsYAML(decoder)
}

func nextAsYAML(decoder *json.Decoder) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode}
	token, _ := decoder.Token()
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.SetString(token)
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			node.Content = append(node.Content, nextAsYAML(decoder))
		}
		_, _ = decoder.Token()
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}
