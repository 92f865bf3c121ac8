package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
	"github.com/turnbook/turnbook/pkg/internal/config"
)

// On this clock nothing takes any time but the model and the store, so the time to the first text counts the store
// calls that are made in a row.
func TestTheFirstTextComesAfterFewStoreCallsInARow(t *testing.T) {
	const thinking, perWord, latency = 500 * time.Millisecond, 200 * time.Millisecond, time.Millisecond
	model := agentsim.Script(agentsim.Step{Think: thinking, Say: []string{"A long answer in many small pieces."}})
	runOn(t, config.OpenAIChat, model, agentsim.Quirks{DeltaPause: perWord}, func(w *world) {
		w.functionHistoryBytes = 32 << 20
		w.deploy()
		w.finish(w.send("An earlier turn"))
		app := w.client()
		key, err := app.CreateKey(w.ctx, client.KeyRequest{Name: "app", Scopes: []string{"read", "turns"}})
		require.NoError(w, err)
		app.Key = key.Secret
		w.tune(func(k *knobs) { k.isCold = true })
		w.store.latency.Store(int64(latency))

		began := time.Now()
		var waited time.Duration
		for update, err := range app.Stream(w.ctx, sessionID, client.TurnRequest{Input: client.Text("hi")}) {
			require.NoError(w, err)
			if update.Text != "" && waited == 0 {
				waited = time.Since(began) - thinking - perWord
			}
		}
		w.Logf("%d store calls in a row", waited/latency)
		assert.Equal(w, 8*latency, waited)
	})
}
