package cli

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/agents/openaiconfig"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

func TestAnImportKeepsTheEffortAndTheOrderOfASchema(t *testing.T) {
	const agent = `{"model": "m", "instructions": "i", "reasoning": {"effort": "low"}, "tools": [
		{"type": "function", "name": "judge", "description": "Judge", "parameters": {"type": "object", "properties": {
			"why": {"enum": ["true", "1", "a: b\nc", "", null, false]}, "answer": {"maximum": 1.5}, "any": {}}}}]}`
	imported, err := openaiconfig.Import(json.RawMessage(`{"agent": ` + agent + `}`))
	require.NoError(t, err)
	assert.Empty(t, imported.Warnings)
	written, err := configFor("support", imported)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)why:.*answer:`, string(written))

	parsed, err := config.Parse("imported.yaml", written)
	require.NoError(t, err)
	exported, err := json.Marshal(openaiconfig.Export(parsed.Agents["support"])["agent"])
	require.NoError(t, err)
	assert.JSONEq(t, agent, string(exported))
}
