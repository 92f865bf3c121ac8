//go:build peers

package scenario

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// recite answers the first two requests with a line of a file each, and the prompt with the rest.
const recite = `read -r _; sed -n 1p "$0"; read -r _; sed -n 2p "$0"; read -r _; sed 1,2d "$0"`

// FuzzACPAgent lets the turn end in any way but by a worker's panic.
func FuzzACPAgent(f *testing.F) {
	lines, err := os.ReadFile("testdata/acp-agent.jsonl")
	require.NoError(f, err)
	f.Add(uint8(math.MaxUint8), "")
	f.Add(uint8(30), oddValues[0])
	f.Fuzz(func(t *testing.T, place uint8, value string) {
		runOn(t, peers.NodeACP, chat, agentsim.Quirks{}, func(w *world) {
			g := garbler{place: place, value: value}
			said := filepath.Join(w.TempDir(), "said")
			require.NoError(w, os.WriteFile(said, g.garble(lines), 0o600))
			w.provider = fmt.Sprintf("{kind: acp, command: [sh, -c, %q, %q], start_timeout: 2s, idle_timeout: 0s}", recite, said)
			w.deploy()
			turn := w.send("Look")
			w.until("the turn has ended", func() bool { turn = w.read(turn); return turn.Status.Terminal() })
			assert.Zero(w, turn.Recoveries, "a worker died")
			if int64(place) >= g.passed.Load() {
				assert.Equal(w, []any{session.Completed, new("Done.")}, []any{turn.Status, turn.Output})
			}
			w.conversation(sessionID)
			w.ledgerOf(sessionID)
			// The audit would hold the calls to those of the simulated model.
			clear(w.sessions)
		})
	})
}
