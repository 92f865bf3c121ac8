package anthropicsessions

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

func TestAStoredSessionWhoseWebToolsHaveNoNetworkIsReplaced(t *testing.T) {
	turn := provider.Turn{
		ID:         "next",
		Agent:      &config.Agent{Bypass: config.Bypass{BuiltinTools: []string{"web_search"}}},
		Checkpoint: json.RawMessage(`{"session":"sesn_1","for":"earlier","send_by":"2026-01-01T00:00:00Z","accepted":true}`),
	}
	_, err := new(Driver).Run(t.Context(), turn, nil)
	var lost *provider.Lost
	require.ErrorAs(t, err, &lost)
	assert.False(t, lost.Begun, "the turn goes on in a new session")
}

func TestAStoredAgentWithBashAndAWebToolStaysSealed(t *testing.T) {
	name, _ := environmentFor(config.Bypass{BuiltinTools: []string{"bash", "web_search"}})
	assert.Equal(t, "turnbook-sealed", name)
}
