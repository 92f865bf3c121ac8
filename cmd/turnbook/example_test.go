package main

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/internal/testproc"
)

func TestTheSupportExampleRunsWithItsOwnGoTools(t *testing.T) {
	s := newShell(t, "OPENAI_API_KEY=sk-test")
	refund := agentsim.Step{Calls: []agentsim.Call{{Name: "refund_order", Arguments: `{"order_id":"1042","cents":5990}`}}}
	sim := agentsim.New("sk-test", agentsim.Script(
		agentsim.Step{
			Calls: []agentsim.Call{{Name: "find_order", Arguments: `{"order_id":"1042"}`}},
		},
		refund,
		refund,
		agentsim.Step{Say: []string{"Done."}},
	), agentsim.Quirks{})
	provider := httptest.NewServer(sim)
	t.Cleanup(provider.Close)
	t.Cleanup(sim.Close)
	example, err := os.ReadFile(filepath.Join(testproc.Root(), "examples", "support", "turnbook.yaml"))
	require.NoError(t, err)
	s.write(
		"turnbook.yaml",
		strings.Replace(string(example), "    api_key:", "    base_url: "+provider.URL+"/v1\n    api_key:", 1),
	)

	_, complaint := s.run(1, "run", "--local", "support", "Refund order 1042")
	assert.Contains(t, complaint, `tools.find_order: no Go tool "find_order" is compiled in; pass it to cli.Main`)

	s.program = filepath.Join(filepath.Dir(binary), "support")
	answer, progress := s.run(0, "run", "--local", "support", "Refund order 1042", "--yes")
	assert.Equal(t, "Done.\n", answer)
	assert.Equal(t, 1, strings.Count(progress, "needed for"))
	results := sim.Turns()[0].Prompt.Results
	assert.Contains(t, results[0].Text, `"card":"[card]"`)
	assert.Contains(t, results[1].Text, "Refunded 5990 cents")
	assert.Regexp(t, "^This call did not run.*\n"+regexp.QuoteMeta(results[1].Text)+"$", results[2].Text)
}
