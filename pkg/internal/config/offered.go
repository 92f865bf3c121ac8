package config

import (
	"encoding/json"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// Offered is the tool as a model is told of it. The gate checks arguments against the tool's own schema.
func (t Tool) Offered() ToolSpec {
	spec := t.ToolSpec
	spec.Parameters = t.withoutBound(schema.Fit(spec.Parameters))
	return spec
}

// Unbound is the tool's own schema, without the arguments that are bound.
func (t Tool) Unbound() json.RawMessage { return t.withoutBound(t.Parameters) }

func (t Tool) withoutBound(parameters json.RawMessage) json.RawMessage {
	if len(t.Bind) == 0 {
		return parameters
	}
	decoded, _ := plainjson.Decode(parameters)
	described, isObject := decoded.(*plainjson.Object)
	if !isObject || described.Object("properties") == nil {
		return parameters
	}
	required := described.List("required")
	for name := range t.Bind {
		described.Object("properties").Delete(name)
		required = slices.DeleteFunc(required, func(listed any) bool { return listed == name })
	}
	described.Set("required", required)
	if len(required) == 0 {
		described.Delete("required")
	}
	return plainjson.Encode(described)
}
