//go:build peers

package main

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// No request can give the server an address, so it calls only the simulator and the tool that are set up here.
func TestSchemathesisFindsNoFault(t *testing.T) {
	program := os.Getenv("SCHEMATHESIS")
	require.NotEmpty(t, program, "run this suite with make test-openapi")
	settings, err := filepath.Abs("testdata/schemathesis.toml")
	require.NoError(t, err)

	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Input == refundInput {
			return refundThenReport(prompt)
		}
		return agentsim.Step{Say: []string{"Hello."}}
	}, func(http.ResponseWriter, *http.Request) {})
	s.editConfig("tools: [refund]", "tools: [refund], approval: ask")
	s.serve()
	s.call("POST", "/v1/agents", `{"name": "stored", "provider": "main", "model": "m"}`, new(any))
	done := s.sendAndWait("default", "done", "Hello")
	s.sendAndWait("default", "spare", "Hello")
	waiting := s.sendAndWait("default", "waiting", refundInput)
	atDesk := s.sendAndWait("desk", "waiting", refundInput)
	require.Len(t, atDesk.Pending, 1)
	s.env = append(s.env, "DONE_TURN="+done.ID, "WAITING_TURN="+waiting.ID, "DESK_CALL="+atDesk.Pending[0].ID)

	s.program = program
	address := s.getenv("TURNBOOK_URL")
	report, _ := s.run(0, "--no-color", "--config-file", settings, "run", address+"/openapi.json", "--url", address)
	t.Log(report)
	assert.NotContains(t, s.read("server.log"), "panic")
}

const refundInput = "Refund it"

// sendAndWait returns a turn once it has ended, or waits for a person.
func (s *shell) sendAndWait(tenant, session, input string) (turn client.Turn) {
	s.Helper()
	body := `{"agent": "support", "input": "` + input + `"}`
	s.call("POST", "/v1/sessions/"+session+"/turns?wait=60", body, &turn, "Turnbook-Tenant", tenant)
	return turn
}
