package config

import (
	"bytes"
	"encoding/json"
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Fingerprint is a hash of what the provider is told about the agent.
func (a *Agent) Fingerprint() (string, error) {
	parts := []any{a.Provider.identity(), a.Model, a.Instructions, a.Bypass}
	for _, tool := range a.Tools {
		parts = append(parts, tool.fingerprinted())
	}
	if settings := fingerprinted(a.ModelSettings); len(settings) > 0 {
		parts = append(parts, settings)
	}
	return ids.HashJSON(parts)
}

// fingerprinted is the tool in the form that stored fingerprints were made from. That form must never change: a Go
// tool's schema is as it was given, and any other is sorted.
func (t Tool) fingerprinted() ToolSpec {
	spec := t.ToolSpec
	spec.Parameters = t.Unbound()
	if t.Kind != GoTool {
		spec.Parameters = sortedSchema(spec.Parameters, t.Kind == MCPTool || t.HashAsFloats)
	}
	return spec
}

// sortedSchema sorts a schema's keys. With asFloats, it also rounds and spells each number as a float64.
func sortedSchema(document json.RawMessage, asFloats bool) json.RawMessage {
	decoder := json.NewDecoder(bytes.NewReader(document))
	if !asFloats {
		decoder.UseNumber()
	}
	var value any
	if decoder.Decode(&value) != nil {
		return document
	}
	sorted, _ := plainjson.Marshal(value)
	return sorted
}

// ModelKey is a hash of the agent's model, and of where that is served.
func (a *Agent) ModelKey() string {
	return ids.Digest(a.Provider.Kind, string(a.Provider.BaseURL), a.Provider.AWS.Region, a.Model)
}

// fingerprinted returns the settings that go into the fingerprint: those that are set, and that a provider session
// depends on.
func fingerprinted(settings any) map[string]any {
	value := reflect.ValueOf(settings)
	if value.IsZero() {
		return nil
	}
	set := map[string]any{}
	for _, key := range declaredKeys(value.Type()) {
		if field := value.FieldByIndex(key.Index); !field.IsZero() && key.Tag.Get("fingerprint") != "no" {
			set[key.name()] = field.Interface()
		}
	}
	return set
}
