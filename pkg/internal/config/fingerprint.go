package config

import (
	"reflect"

	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// Fingerprint is a hash of what the provider is told about the agent.
func (a *Agent) Fingerprint() (string, error) {
	parts := []any{a.Provider.identity(), a.Model, a.Instructions, a.Bypass}
	for _, tool := range a.Tools {
		parts = append(parts, tool.ToolSpec)
	}
	if settings := fingerprinted(a.ModelSettings); len(settings) > 0 {
		parts = append(parts, settings)
	}
	return ids.HashJSON(parts)
}

// ModelKey is a hash of the agent's provider and model alone.
func (a *Agent) ModelKey() string { return ids.Digest(a.Provider.Source(), a.Model) }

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
