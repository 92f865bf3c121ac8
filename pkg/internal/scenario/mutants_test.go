//go:build !aws && !peers

package scenario

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var mutants = flag.Bool("mutants", false, "show that the simulation fails without each safeguard")

func TestTheSimulationCatchesEachMutant(t *testing.T) {
	if !*mutants {
		t.Skip("make mutants runs this test")
	}
	for name, mutant := range map[string]struct{ file, safeguard, without string }{
		"no fence": {"session/report.go", "c.Stream.Lease.Owner != in.Owner", "false"},
		"no write-ahead claim": {
			"worker/toolrun/toolrun.go", "	head, err = writer.Apply(ctx, j.start)\n",
			"	if j.start.Instead == nil {\n result := send(ctx, j)\n j.Send = func(context.Context) session.Attempt { return " +
				"result }\n }\n" +
				"	head, err = writer.Apply(ctx, j.start)\n",
		},
		"no reservation": {
			"session/reservation.go", "c.moveShares(reservation.Shares, decimal.Decimal.Add)", "nil",
		},
		"no guard on a counter": {
			"ledger/counters.go", "c.replace(store.Item{Key: key, Exp", "c.put(store.Item{Key: key, Exp",
		},
		"no hold on a strict budget": {
			"session/strict.go", "if err := worst.fit(hold, rooms);", "if err := worst.fit(hold, rooms[:0]);",
		},
		"no cancel of a child": {"turns/children.go", "deferred.Cancel = !isWanted", "deferred.Cancel = false"},
		"no usage de-duplication": {
			"session/usage.go", "reading.Tokens.Since(meter.Tokens)", "reading.Tokens.Since(usage.Tokens{})",
		},
	} {
		t.Run(name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", mutant.file))
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Contains(t, string(source), mutant.safeguard)
			mutated := filepath.Join(t.TempDir(), "mutant.go")
			overlay := filepath.Join(t.TempDir(), "overlay.json")
			replace, err := json.Marshal(object{"Replace": object{original: mutated}})
			require.NoError(t, err)
			require.NoError(
				t,
				os.WriteFile(mutated, []byte(strings.Replace(string(source), mutant.safeguard, mutant.without, 1)), 0o600),
			)
			require.NoError(t, os.WriteFile(overlay, replace, 0o600))

			output, _ := exec.CommandContext(
				t.Context(),
				"go",
				"test",
				"-overlay",
				overlay,
				"-failfast",
				"-run",
				"^TestSimulation$",
				"-args",
				"-seeds",
				"200",
			).CombinedOutput()
			require.Contains(t, string(output), "--- FAIL: TestSimulation/seed", "it survived")
			t.Logf("%.1500s", output)
		})
	}
}
