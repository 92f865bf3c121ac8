//go:build aws

package localstack

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/awstest"
)

// caller does what an app and a producer do.
type caller struct {
	// queues maps a short name to a URL.
	queues              map[string]string
	sqs                 *sqs.Client
	apiURL, operatorKey string
}

func newCaller(t testing.TB, operatorKeyArn string) *caller {
	secret, err := secretsmanager.NewFromConfig(awstest.Config()).GetSecretValue(t.Context(),
		&secretsmanager.GetSecretValueInput{SecretId: &operatorKeyArn})
	require.NoError(t, err)
	return &caller{
		queues:      map[string]string{},
		sqs:         sqs.NewFromConfig(awstest.Config()),
		operatorKey: *secret.SecretString,
	}
}

func createSecret(t testing.TB, name, value string) {
	_, err := secretsmanager.NewFromConfig(awstest.Config()).CreateSecret(t.Context(),
		&secretsmanager.CreateSecretInput{Name: &name, SecretString: &value})
	require.NoError(t, err)
}

type turn struct {
	ID, Status, Output string
	Usage, Error       object
	Recoveries         int
	Pending            []struct {
		CallID string `json:"call_id"`
	}
}

type event struct {
	Seq  int
	Type string
	Data object
}

func (c *caller) request(method, path string, body any, headers ...string) (int, []byte, error) {
	text := ""
	if body != nil {
		text = jsonText(body)
	}
	request, err := http.NewRequestWithContext(context.Background(), method, c.apiURL+path, strings.NewReader(text))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.operatorKey)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, content, err
}

func (c *caller) call(t require.TestingT, method, path string, body, into any, headers ...string) {
	status, content, err := c.request(method, path, body, headers...)
	require.NoError(t, err)
	require.Equal(t, 2, status/100, "%s", content)
	require.NoError(t, json.Unmarshal(content, into))
}

func sessionPath(id string) string { return "/v1/sessions/" + url.QueryEscape(id) }

func (c *caller) post(t testing.TB, sessionID string, request object) (accepted turn) {
	c.call(t, "POST", sessionPath(sessionID)+"/turns", request, &accepted, "Idempotency-Key", "the key")
	return accepted
}

func (c *caller) enqueue(t testing.TB, sessionID string, request object) {
	message := maps.Clone(request)
	message["session_id"] = sessionID
	_, err := c.sqs.SendMessage(t.Context(), &sqs.SendMessageInput{
		QueueUrl: new(
			c.queues["intake"],
		),
		MessageBody:            new(jsonText(message)),
		MessageGroupId:         &sessionID,
		MessageDeduplicationId: new(rand.Text()),
	})
	require.NoError(t, err)
}

func (c *caller) turns(t require.TestingT, sessionID string) []turn {
	var list struct{ Data []turn }
	c.call(t, "GET", sessionPath(sessionID)+"/turns", nil, &list)
	require.NotEmpty(t, list.Data)
	return list.Data
}

func (c *caller) awaitTurn(t testing.TB, sessionID, status string) (first turn) {
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		c.call(try, "GET", sessionPath(sessionID)+"/turns/"+c.turns(try, sessionID)[0].ID+"?wait=5", nil, &first)
		assert.Contains(try, []string{status, "failed"}, first.Status)
	}, patience, 100*time.Millisecond)
	require.Equal(t, status, first.Status, first.Error)
	return first
}

func (c *caller) awaitUsage(t testing.TB, sessionID string) {
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		assert.Equal(try, "final", c.turns(try, sessionID)[0].Usage["status"])
	}, patience, 250*time.Millisecond)
}

// eventsOf returns a session's events of one type, or all of them.
func (c *caller) eventsOf(t testing.TB, sessionID, eventType string) (all []event) {
	for cursor := new("0"); cursor != nil; {
		var page struct {
			Data       []event
			NextCursor *string `json:"next_cursor"`
		}
		c.call(t, "GET", sessionPath(sessionID)+"/events?after="+*cursor, nil, &page)
		all = append(all, page.Data...)
		cursor = page.NextCursor
	}
	return slices.DeleteFunc(all, func(e event) bool { return eventType != "" && e.Type != eventType })
}

// awaitPurge deletes a session, which is how to ask whether it is purged.
func (c *caller) awaitPurge(t testing.TB, sessionID string) {
	require.EventuallyWithT(t, func(try *assert.CollectT) {
		var deleted struct{ Purged bool }
		c.call(try, "DELETE", sessionPath(sessionID), nil, &deleted)
		assert.True(try, deleted.Purged)
	}, patience, 200*time.Millisecond)
}

func (c *caller) approve(t testing.TB, sessionID string) {
	waiting := c.awaitTurn(t, sessionID, "waiting")
	c.call(
		t,
		"POST",
		"/v1/sessions/"+sessionID+"/calls/"+waiting.Pending[0].CallID+"/approval",
		object{"decision": "allow"},
		&object{},
	)
}
