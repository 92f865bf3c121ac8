package main

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMetricsCountWhateverTheLogLevelAndAKeySeesOnlyItsTenant(t *testing.T) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(refundThenReport, refunding)
	s.editConfig("openai-agents", "openai-chat")
	s.serve("--log-level", "error")
	s.run(0, "run", "support", "Refund it")
	s.run(0, "run", "support", "Refund it", "--tenant", "acme")
	scrape := func(key string) string {
		exposed, err := io.ReadAll(s.get("/metrics", key).Body)
		require.NoError(t, err)
		problems, err := promlint.New(bytes.NewReader(exposed)).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)
		return string(exposed)
	}
	// A turn is counted just after its caller can see its end.
	require.Eventually(t, func() bool {
		exposed := scrape("key")
		return strings.Contains(exposed, `turnbook_output_tokens_total{tenant="acme"} 100`) &&
			strings.Contains(exposed, `turnbook_turn_duration_seconds_count{tenant="acme"} 1`)
	}, time.Minute, 10*time.Millisecond)
	all := scrape("key")
	for _, series := range []string{
		`turnbook_turns_completed_total{tenant="default"} 1`, `turnbook_tool_calls_total{tenant="acme"} 1`,
		`turnbook_unknown_outcomes_total{tenant="acme"} 0`,
		"turnbook_build_info{version=", "go_goroutines ",
	} {
		assert.Contains(t, all, series)
	}
	assert.Empty(t, s.read("server.log"))

	acme, _ := s.run(0, "keys", "create", "--scopes", "usage", "--tenant", "acme")
	own := scrape(strings.TrimSpace(acme))
	assert.Contains(t, own, `turnbook_turns_completed_total{tenant="acme"} 1`)
	assert.NotRegexp(t, "default|go_goroutines", own)
	assert.Equal(t, http.StatusUnauthorized, s.get("/metrics", "wrong").StatusCode)
}
