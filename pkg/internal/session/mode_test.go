package session

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAModeIsStoredAsItsFlagsOfFormat1(t *testing.T) {
	for mode, flags := range map[Mode]string{
		OwnLoop:       ``,
		Hosted:        `, "hosted": true`,
		Child:         `, "child": true`,
		ResidentChild: `, "child": true, "resident": true`,
	} {
		pin := Pin{Hash: "h", Model: "m", Mode: mode, MaxSteps: 3, ApprovalTimeout: 7}
		stored := `{"hash": "h", "model": "m", "max_steps": 3, "approval_timeout": 7` + flags + `}`

		written, err := json.Marshal(pin)
		require.NoError(t, err)
		assert.JSONEq(t, stored, string(written))

		var read Pin
		require.NoError(t, json.Unmarshal([]byte(stored), &read))
		assert.Equal(t, pin, read)
	}
}
