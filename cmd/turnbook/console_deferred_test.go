//go:build peers

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

func TestPeerBrowserShowsChildrenScheduledTurnsAndBatches(t *testing.T) {
	s, app := serveTeam(t)
	d := deskAt(s)
	parent := d.ask("lead", "s1", "delegate")
	d.open("key", "#/sessions/s1")
	d.sees("Asked by another agent")
	d.look("child-asks")
	d.press("Allow")
	d.sees("paid back")
	var ended client.Turn
	d.call("GET", parent.turn+"?wait=60", "", &ended)
	d.goTo("#/sessions/" + ended.Children[0].SessionID)
	d.sees("Open its parent")
	d.press("Open its parent")
	d.sees("delegate")

	later := client.TurnRequest{Input: client.Text("for later"), RunAt: time.Now().Add(time.Hour)}
	_, err := app.Send(t.Context(), "s1", later)
	require.NoError(t, err)
	d.refresh()
	d.sees("for later", "scheduled")
	d.goTo("#/scheduled")
	d.sees("digest", "Europe/Paris", "s1")
	d.look("scheduled")
	d.press("Cancel")
	d.sees("No turn waits for its time")

	_, err = app.SendBatch(t.Context(), client.BatchRequest{ID: "nightly", Agent: "support", Items: []client.BatchItem{
		{Key: "a", Input: client.Text("hi")}, {Key: "b", Input: client.Text("refund")},
	}})
	require.NoError(t, err)
	d.goTo("#/batches")
	d.sees("nightly", "1 of 2", "1 waiting")
	d.look("batches")
	d.press("Cancel")
	d.sees("2 of 2", "1 cancelled")
}
