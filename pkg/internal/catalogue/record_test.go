package catalogue

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

func TestAReleasedRecordStillGivesItsTools(t *testing.T) {
	var stored Catalogue
	require.NoError(t, json.Unmarshal([]byte(`{
		"tools": [{"name": "search", "description": "", "parameters": {"type": "object"}, "read_only": true}],
		"listed_at": "2000-01-01T00:00:00Z", "checked_at": "2000-01-02T00:00:00Z", "error": "it is down"}`), &stored))
	tools, omitted := offeredBy(config.MCPServer{Name: "docs"}, stored, "")
	assert.Len(t, tools, 1)
	assert.Empty(t, omitted)
	assert.Equal(t, " Hi", withInstructions(config.Agent{Instructions: " Hi", Tools: tools}, "docs", stored.Instructions))
}
