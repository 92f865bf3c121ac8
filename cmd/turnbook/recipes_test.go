package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/client"
)

// serveRecipe has the tools of one block of the page. Its model makes the call in its input, and repeats the result.
func serveRecipe(t *testing.T, block int, tools string, edits ...string) *client.Client {
	s := newShell(t, "TURNBOOK_API_KEY=key")
	s.configure(func(prompt agentsim.Prompt) agentsim.Step {
		if prompt.Round > 0 {
			return agentsim.Step{Say: []string{"Got: " + prompt.Results[0].Text}}
		}
		name, arguments, _ := strings.Cut(prompt.Input, " ")
		return agentsim.Step{Calls: []agentsim.Call{{Name: name, Arguments: arguments}}}
	}, nil)
	recipe := codeBlocks(t, "docs/tool-recipes.md", "yaml")[block]
	s.editConfig(
		"openai-agents",
		"openai-chat",
		"lease: 3s",
		"lease: 30s",
		"[refund]",
		tools,
		"tools: {refund:",
		recipe+"#",
	)
	s.editConfig(edits...)
	s.serve()
	return &client.Client{URL: s.getenv("TURNBOOK_URL"), Key: "key"}
}

func TestTheRecipeForAQuestionWaitsForTheUser(t *testing.T) {
	app := serveRecipe(t, 0, "[ask_user]")
	const question = `{"question":"Which order?"}`
	turn, err := app.Run(
		t.Context(),
		"s1",
		client.TurnRequest{Agent: "support", Input: client.Text("ask_user " + question)},
	)
	require.NoError(t, err)
	require.Equal(t, client.Waiting, turn.Status)
	assert.JSONEq(t, question, string(turn.Pending[0].Arguments))

	answer := map[string]string{"output": "1042"}
	require.NoError(t, app.Do(t.Context(), "POST", "/v1/sessions/s1/calls/"+turn.Pending[0].ID+"/result", answer, nil))
	turn, err = app.Wait(t.Context(), turn)
	require.NoError(t, err)
	assert.Equal(t, "Got: 1042", turn.Output)
}

func TestTheRecipeForMemoryKeepsEachUsersNotesApart(t *testing.T) {
	var mu sync.Mutex
	notes := map[string][]json.RawMessage{}
	routes := http.NewServeMux()
	routes.HandleFunc("PUT /users/{user}/notes/{topic}", func(_ http.ResponseWriter, r *http.Request) {
		note, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		notes[r.PathValue("user")] = append(notes[r.PathValue("user")], note)
	})
	routes.HandleFunc("GET /users/{user}/notes", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(w).Encode(notes[r.PathValue("user")])
	})
	memory := httptest.NewServer(routes)
	t.Cleanup(memory.Close)
	app := serveRecipe(t, 1, "[remember, recall]", "https://memory.example.com", memory.URL)
	say := func(sessionID, user, input string) string {
		turn, err := app.Run(
			t.Context(),
			sessionID,
			client.TurnRequest{Agent: "support", User: user, Input: client.Text(input)},
		)
		require.NoError(t, err)
		require.Equal(t, client.Completed, turn.Status)
		return turn.Output
	}

	say("s1", "auth0|ann", `remember {"topic":"diet","note":"vegan"}`)
	assert.Contains(t, say("s2", "auth0|ann", "recall {}"), "vegan")
	assert.NotContains(t, say("s3", "bob", `recall {"user":"auth0|ann"}`), "vegan")
	assert.NotContains(t, say("s4", "", `recall {"user":"auth0|ann"}`), "vegan")
}
