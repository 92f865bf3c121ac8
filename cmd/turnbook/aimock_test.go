//go:build peers

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/peers"
	"github.com/turnbook/turnbook/internal/testproc"
)

const fixtures = `{"fixtures": [
	{"match": {"userMessage": "Refund both", "hasToolResult": true},
	 "response": {"content": "Both orders are refunded.", "reasoning": "They worked.",
	              "usage": {"prompt_tokens": 30, "completion_tokens": 7, "input_tokens": 30, "output_tokens": 7}}},
	{"match": {"userMessage": "Refund both", "hasToolResult": false},
	 "response": {"toolCalls": [{"name": "refund", "arguments": "{\"order_id\":\"first order\"}"}, ` +
	`{"name": "refund", "arguments": "{\"order_id\":\"second order\"}"}],
	              "usage": {"prompt_tokens": 20, "completion_tokens": 5, "input_tokens": 20, "output_tokens": 5}}}
]}`

// aimock is someone else's reading of the model APIs, so it checks our parsers where our own simulator cannot.
func TestPeerAimocksStreamsAreParsed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "fixtures.json")
	require.NoError(t, os.WriteFile(file, []byte(fixtures), 0o600))
	addresses, err := testproc.FreeAddresses(t.Context(), 1)
	require.NoError(t, err)
	host, port, _ := net.SplitHostPort(addresses[0])
	aimock := exec.CommandContext(t.Context(), "llmock", "-p", port, "-h", host, "-f", file, "-c", "8", "--strict")
	aimock.Env = []string{"PATH=" + os.Getenv("PATH")}
	require.NoError(t, aimock.Start(), "run this suite with make test-peers")
	t.Cleanup(func() { _ = aimock.Wait() })
	require.NoError(t, testproc.AwaitListener(t.Context(), addresses[0]))

	direct := append(slices.Clone(kinds[2:]), "bedrock-converse")
	for i, kind := range slices.Concat(direct, kinds[2:]) {
		throughCopilot := i >= len(direct)
		t.Run(fmt.Sprintf("%s copilot=%t", kind, throughCopilot), func(t *testing.T) {
			s := newShell(t)
			refunds := s.useExample(kind, "http://"+addresses[0])
			s.editConfig("kind: bedrock-converse", "kind: bedrock-converse\n    aws: {region: us-east-1}")
			if throughCopilot {
				config, err := os.ReadFile(filepath.Join(s.dir, "turnbook.yaml"))
				require.NoError(t, err)
				s.write(
					"turnbook.yaml",
					strings.Replace(
						string(config),
						"kind: ",
						fmt.Sprintf("kind: copilot\n    command: [%q]\n    api: ", peers.Find(t, "copilot-runtime")),
						1,
					),
				)
			}
			encoded, progress := s.run(0, "run", "--local", "support", "Refund both", "--yes", "--json")
			var turn struct {
				Output string
				Usage  map[string]any
			}
			require.NoError(t, json.Unmarshal([]byte(encoded), &turn))
			assert.Equal(t, "Both orders are refunded.", turn.Output)
			assert.Equal(
				t,
				[]any{"final", 50.0, 12.0},
				[]any{turn.Usage["status"], turn.Usage["input_tokens"], turn.Usage["output_tokens"]},
			)
			assert.Regexp(t, `(?s)\{"order_id":"first order"\}.*\{"order_id":"second order"\}`, progress)
			assert.EqualValues(t, 2, refunds.Load())
		})
	}
}
