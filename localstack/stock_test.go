//go:build aws

package localstack

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/awstest"
	"github.com/turnbook/turnbook/internal/peers"
)

const stockConfig = `
providers: {main: {kind: openai-chat, base_url: "%s/v1", api_key: "secret:%s"}}
tools: {refund: {http: {url: %q}, approval: ask}}
agents: {support: {provider: main, model: test-model, tools: [refund]}}
`

func TestStockClientsConverseThroughTheCompiledFunctions(t *testing.T) {
	t.Cleanup(awstest.Start())
	var calls atomic.Int64
	model := peers.StockModel(62 * time.Second)
	sim := agentsim.New(providerKey, func(prompt agentsim.Prompt) agentsim.Step {
		calls.Add(1)
		return model(prompt)
	}, agentsim.Quirks{})
	provider := httptest.NewServer(sim)
	var mu sync.Mutex
	var refunded []string
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var arguments map[string]string
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&arguments))
		mu.Lock()
		defer mu.Unlock()
		refunded = append(refunded, arguments["order_id"])
		_, _ = io.WriteString(w, "refunded")
	}))
	t.Cleanup(func() {
		sim.Close()
		provider.Close()
		shop.Close()
	})
	secret := awstest.UniqueName()
	createSecret(t, secret, providerKey)
	config := fmt.Sprintf(stockConfig, provider.URL, secret, shop.URL)
	c := deploy(t, config, http.NotFoundHandler(), len(peers.StockClients))
	c.startMappings(t)

	var talking sync.WaitGroup
	defer talking.Wait()
	talking.Go(func() { peers.Converse(t, c.apiURL, c.operatorKey) })
	everyoneHasAsked := func() bool { return calls.Load() == int64(len(peers.StockClients)) }
	require.Eventually(t, everyoneHasAsked, patience, 50*time.Millisecond)
	for _, slot := range c.functions["intake"].slots {
		slot.kill()
	}
	talking.Wait()

	assert.ElementsMatch(t, peers.StockClients, refunded)
	var sessions struct{ Data []struct{} }
	c.call(t, "GET", "/v1/sessions", nil, &sessions)
	assert.Len(t, sessions.Data, len(peers.StockClients), "a retry has opened a session of its own")
}
