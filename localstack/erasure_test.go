//go:build aws

package localstack

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

// startErasure returns the end of its test. An erasure waits minutes for other functions, so other tests come between.
func (s *suite) startErasure(t *testing.T) (finish func(*testing.T)) {
	const user = "auth0|ann/1@example.com"
	app := s.app()
	app.Tenant = "forgetful"
	request := client.TurnRequest{Agent: "plain", User: user, Input: client.Text("Say hello")}
	turn, err := app.Run(t.Context(), "erased", request)
	require.NoError(t, err)
	_, err = app.UpdateSession(t.Context(), "erased", client.SessionPatch{Metadata: map[string]any{"order": "A&1"}})
	require.NoError(t, err)
	filter := client.SessionFilter{Metadata: map[string]string{"order": "A&1"}}
	found := func(t *testing.T) (ids []string) {
		for session, err := range app.FindSessions(t.Context(), filter) {
			require.NoError(t, err)
			ids = append(ids, session.ID)
		}
		return ids
	}
	assert.Equal(t, []string{"erased"}, found(t))
	var inputs []string
	for sent, err := range app.ModelRequests(t.Context(), "erased", turn.ID) {
		require.NoError(t, err)
		inputs = append(inputs, sent.Messages[0].Content[0].Text)
	}
	assert.Equal(t, []string{"Say hello"}, inputs)
	before, err := app.Usage(
		t.Context(),
		client.UsageQuery{From: turn.CreatedAt.Add(-time.Hour), GroupBy: []string{"user"}},
	)
	require.NoError(t, err)
	require.Equal(t, user, before.Groups[0].User)
	_, err = app.EraseUser(t.Context(), user)
	require.NoError(t, err)

	return func(t *testing.T) {
		require.Eventually(t, func() bool {
			isPurged, err := app.EraseUser(t.Context(), user)
			return err == nil && isPurged
		}, 15*time.Minute, time.Second)
		assert.Empty(t, found(t))
		after, err := app.Usage(t.Context(), client.UsageQuery{From: before.From, GroupBy: []string{"user"}})
		require.NoError(t, err)
		assert.Equal(t, before.Total, after.Total)
		assert.Empty(t, after.Groups[0].User)
	}
}
