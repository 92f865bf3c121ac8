//go:build peers

package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/turnbook/turnbook/internal/agentsim"
)

// serveInTrouble serves an agent whose own model is missing, whose MCP server is too, and whose provider has a filter.
// Its session "s" already holds an input that the filter refuses.
func serveInTrouble(t *testing.T) *shell {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	model := func(prompt agentsim.Prompt) agentsim.Step {
		if strings.HasPrefix(prompt.Input, "Your answer") {
			return agentsim.Step{Say: []string{"{}"}}
		}
		return agentsim.Step{Say: []string{"Done."}}
	}
	sim := s.configure(model, func(http.ResponseWriter, *http.Request) {})
	sim.Adjust(func(q *agentsim.Quirks) { q.Filter = "<b>rude" })
	s.editConfig("openai-agents", "openai-chat", "model: m,", "model: "+agentsim.MissingModel+",",
		"tools: [refund]}", "tools: [files], fallback: [{provider: main, model: spare}]}",
		"providers:", "mcp_servers: {files: {command: [/bin/false]}}\nproviders:")
	s.serve()
	s.call("POST", "/v1/sessions/s/turns?wait=60", `{"agent": "support", "input": "<b>rude"}`, new(any))
	return s
}

func TestPeerBrowserShowsWhatATurnWentThrough(t *testing.T) {
	s := serveInTrouble(t)
	s.call("POST", "/v1/sessions/s/turns?wait=60", `{"input": "Hi", "output_schema": {"type": "object"}}`, new(any))
	d := desk{s.browse()}
	d.open("key", "#/sessions/s")
	d.sees("Running without the tools of files")
	d.sees("Fell back from " + agentsim.MissingModel + " to spare")
	d.sees("Left out of what the model is sent: content")
	d.sees("Sent back to the model: Your answer is not JSON")
}

func TestPeerShellShowsWhatATurnWentThrough(t *testing.T) {
	_, progress := serveInTrouble(t).run(0, "run", "support", "Hi", "--session", "s")
	assert.Regexp(t, `no tools +files: `, progress)
	assert.Regexp(t, `fallback +to spare, after: .*404`, progress)
	assert.Regexp(t, `left out +content of event \d+, after: .*content_filter`, progress)
}
