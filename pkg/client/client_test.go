package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/client"
)

type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func TestLostRepliesStartOneTurnAndBrokenStreamsLoseNothing(t *testing.T) {
	turnbook := must(client.FromEnv())
	requests := 0
	turnbook.Transport = transport(func(request *http.Request) (*http.Response, error) {
		response, err := http.DefaultTransport.RoundTrip(request)
		requests++
		if err == nil && requests <= 2 {
			return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
		}
		if err == nil && request.Header.Get("Accept") == "text/event-stream" {
			response.Body = struct {
				io.Reader
				io.Closer
			}{io.LimitReader(response.Body, int64(150*requests)), response.Body}
		}
		return response, err
	})
	turn := must(
		turnbook.Send(t.Context(), "flaky", client.TurnRequest{Agent: "support", Input: client.Text("Hi"), Stream: true}),
	)
	text := ""
	seq := turn.FirstSeq
	for update, err := range turnbook.FollowTurn(t.Context(), turn) {
		text += must(update, err).Text
		if update.Seq > 0 {
			seq++
			require.Equal(t, seq, update.Seq)
		}
	}
	assert.Equal(t, "Hello, how can I help?", text)
	assert.Greater(t, requests, 4, "the stream never broke")
	assert.Equal(t, seq, must(turnbook.Session(t.Context(), "flaky")).LastSeq)
	assert.EqualValues(t, 2, turn.FirstSeq)
}

func TestAnOutputThatCannotBePostedEndsItsCall(t *testing.T) {
	turnbook := must(client.FromEnv())
	for id, output := range map[string]any{"huge": strings.Repeat("x", 5<<20), "nan": math.NaN()} {
		turn := must(turnbook.Send(t.Context(), id, client.TurnRequest{Agent: "support", Input: client.Text("Where is it?")}))
		turn = must(
			turnbook.ServeTools(
				t.Context(),
				turn,
				map[string]client.Tool{"locate": func(context.Context, client.Call) (any, error) { return output, nil }},
			),
		)
		assert.Contains(t, turn.Output, "could not be delivered")
	}
}

func TestAPostThroughDoIsNotRepeated(t *testing.T) {
	turnbook := must(client.FromEnv())
	requests := 0
	require.NoError(
		t,
		turnbook.Do(t.Context(), http.MethodPost, "/v1/sessions", map[string]string{"agent": "support", "id": "forked"}, nil),
	)
	turnbook.Transport = transport(func(*http.Request) (*http.Response, error) {
		requests++
		return nil, errors.New("the reply was lost")
	})
	assert.ErrorIs(
		t,
		turnbook.Do(t.Context(), http.MethodPost, "/v1/sessions/forked/fork", struct{}{}, nil),
		client.ErrUnreachable,
	)
	assert.Equal(t, 1, requests)
}

func TestARefusalHasItsCodeAndIsNotRetried(t *testing.T) {
	turnbook := must(client.FromEnv())
	requests := 0
	turnbook.Transport = transport(func(request *http.Request) (*http.Response, error) {
		requests++
		return http.DefaultTransport.RoundTrip(request)
	})
	for _, err := range turnbook.Follow(t.Context(), "absent", 0) {
		refused, answered := errors.AsType[*client.Error](err)
		require.True(t, answered)
		assert.Equal(t, []any{404, "session_not_found"}, []any{refused.Status, refused.Code})
	}
	assert.Equal(t, 1, requests)
}

func TestATokenIsForItsSessionAndScopes(t *testing.T) {
	operator := must(client.FromEnv())
	turn := must(operator.Run(t.Context(), "shown", client.TurnRequest{Agent: "support", Input: client.Text("Hi")}))
	browser := client.Client{
		URL: operator.URL,
		Key: must(operator.CreateToken(t.Context(), "shown", 5*time.Minute, "read")).Secret,
	}
	assert.Equal(t, turn.Output, must(browser.Turn(t.Context(), "shown", turn.ID)).Output)
	_, err := browser.Cancel(t.Context(), "shown", turn.ID)
	assert.ErrorContains(t, err, "scope")
}

func TestTheTypesHaveTheFieldsOfTheOpenAPIDocument(t *testing.T) {
	var document struct {
		Components struct {
			Schemas map[string]struct{ Properties map[string]json.RawMessage }
		}
	}
	require.NoError(t, must(client.FromEnv()).Do(t.Context(), "GET", "/openapi.json", nil, &document))
	for name, value := range map[string]any{
		"Turn":            client.Turn{},
		"TurnRequest":     client.TurnRequest{},
		"Session":         client.Session{},
		"SessionRequest":  client.SessionOptions{},
		"DeletedSession":  client.DeletedSession{},
		"Approval":        client.Approval{},
		"ApprovalRequest": client.Answer{},
		"ResultRequest":   client.Result{},
		"Key":             client.Key{},
		"KeyRequest":      client.KeyRequest{},
		"Token":           client.Token{},
		"UsageGroup":      client.UsageGroup{},
		"UsageRecord":     client.UsageRecord{},
		"BatchRequest":    client.BatchRequest{},
		"Batch":           client.Batch{},
		"BatchResult":     client.BatchResult{},
		"Schedule":        client.Schedule{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" && tag != "-" {
				fields = append(fields, tag)
			}
		}
		assert.ElementsMatch(t, slices.Collect(maps.Keys(document.Components.Schemas[name].Properties)), fields, name)
	}
}

func TestTheClientLinksNoVendorsSDK(t *testing.T) {
	packages := func(path string) string {
		return string(must(exec.CommandContext(t.Context(), "go", "list", "-deps", path).Output()))
	}
	assert.NotRegexp(t, "openai|anthropic|copilot|aws|huma|sqlite", packages("."))
	assert.NotRegexp(t, "openai|anthropic|copilot|huma|sqlite", packages("./producer"))
}
