package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// serveTeam has the agent "lead", which passes the input "delegate" on to "support", which asks for a refund.
func serveTeam(t *testing.T) (*shell, *client.Client) {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		switch {
		case prompt.Input == "delegate" && prompt.Round == 0:
			return agentsim.Step{Calls: []agentsim.Call{{Name: "helper", Arguments: `{"input":"refund"}`}}}
		case prompt.Input == "delegate" || prompt.Input == "refund":
			return refundThenReport(prompt)
		default:
			return echoing(prompt)
		}
	}, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("paid back")) })
	s.editConfig("openai-agents", "openai-chat", "lease: 3s", "lease: 30s",
		"{refund: {", "{helper: {agent: support}, refund: {approval: ask, ",
		"tools: [refund]}}", "tools: [refund]}, lead: {provider: main, model: m, tools: [helper]}}\n"+
			`schedules: {digest: {cron: "0 9 29 2 *", timezone: Europe/Paris, agent: support, input: Sum up}}`)
	s.serve()
	return s, &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: "key"}
}

func TestTheCommandsShowChildrenScheduledTurnsAndSchedules(t *testing.T) {
	s, app := serveTeam(t)
	parent, err := app.Run(t.Context(), "s1", client.TurnRequest{Agent: "lead", Input: client.Text("delegate")})
	require.NoError(t, err)
	require.Len(t, parent.Children, 1)
	children, _ := s.run(0, "sessions", "children", "s1")
	assert.Regexp(t, parent.Children[0].SessionID+`.* support +waiting`, children)
	s.run(0, "approvals", "allow", "s1", parent.Pending[0].ID)
	parent, err = app.Wait(t.Context(), parent)
	require.NoError(t, err)
	assert.Equal(t, "paid back", parent.Output)

	later, err := app.Send(
		t.Context(),
		"s1",
		client.TurnRequest{Input: client.Text("hi"), RunAt: time.Now().Add(time.Hour)},
	)
	require.NoError(t, err)
	listed, _ := s.run(0, "turns", "--status", "scheduled")
	assert.Contains(t, listed, later.ID)
	s.run(0, "turns", "cancel", "s1", later.ID)
	listed, _ = s.run(0, "turns", "--status", "scheduled")
	assert.NotContains(t, listed, later.ID)

	schedules, _ := s.run(0, "schedules")
	assert.Regexp(t, `digest +0 9 29 2 \* +Europe/Paris +support +\d{4}-02-29`, schedules)
}

func TestChatAsksForAChildsApproval(t *testing.T) {
	s, _ := serveTeam(t)
	shown := s.atTerminal(s.command("chat", "lead"), "> ", "delegate", "Allow refund", "y", "> ", "/exit")
	assert.Contains(t, shown, "paid back")
}
