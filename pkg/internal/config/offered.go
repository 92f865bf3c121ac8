package config

import "github.com/turnbook/turnbook/pkg/internal/schema"

// Offered is the tool as a model is told of it. The gate checks arguments against the tool's own schema.
func (t Tool) Offered() ToolSpec {
	spec := t.ToolSpec
	spec.Parameters = schema.Fit(spec.Parameters)
	return spec
}
