package config

// Offered is the tool as a model is told of it. The gate checks arguments against the tool's own schema.
func (t Tool) Offered() ToolSpec { return t.ToolSpec }
