//go:build !aws

package scenario

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file replays real traffic of the model APIs through the drivers, and reads the result from the ledger.

func recordedLines[T any](t *testing.T, name string) (all []T) {
	for line := range bytes.Lines(recorded(t, "model-streams/"+name)) {
		var value T
		require.NoError(t, json.Unmarshal(line, &value))
		all = append(all, value)
	}
	require.NotEmpty(t, all)
	return all
}

type recordedCall struct {
	Name      string
	Arguments any
}

// recordedStreamErrors has what each recorded stream that fails must lead to.
var recordedStreamErrors = map[string]struct{ code, message string }{
	"groq-tool-use-failed-error-streaming-with-text.sse": {"provider", "model did not call a tool"},
	"groq-tool-use-failed-error-streaming.sse":           {"provider", "missing properties: 'name'"},
	"openai-openai-error-1.sse":                          {"quota", "You exceeded your current quota"},
	"openrouter-openrouter-stream-error.sse":             {"provider", "Token limit reached"},
}

func TestEveryRecordedStreamGivesItsTextCallsAndTokens(t *testing.T) {
	for _, want := range recordedLines[struct {
		File, API, Text string
		Calls           []recordedCall
		TotalTokens     int64 `json:"total_tokens"`
		Error           bool
	}](t, "index.jsonl") {
		answer := replying(200, string(recorded(t, "model-streams/"+want.File)), "Content-Type", "text/event-stream")
		t.Run(want.File, func(t *testing.T) {
			runOn(t, want.API, chat, agentsim.Quirks{}, func(w *world) {
				if want.Error {
					w.answerFirst(answer, answer, answer, answer)
					failure, isListed := recordedStreamErrors[want.File]
					require.True(w, isListed)
					assert.Contains(w, w.fails(w.send("hi"), failure.code).Message, failure.message)
					assert.Empty(w, w.texts())
					return
				}
				// A recording is of one step, so a second one is turned away.
				w.answerFirst(answer, replying(401, ""))
				turn := w.settle(w.send("hi"))
				assert.Equal(w, want.Text, strings.Join(w.texts(), ""))
				calls := []recordedCall{}
				for _, requested := range payloads[event.ToolRequested](w) {
					call := recordedCall{Name: requested.Name}
					require.NoError(w, json.Unmarshal(requested.Arguments, &call.Arguments))
					calls = append(calls, call)
				}
				assert.Equal(w, want.Calls, calls)
				assert.Equal(w, len(calls) == 0, turn.Status == session.Completed, "error: %v", turn.Error)
				assert.Equal(w, usage.Final, turn.Usage.Status)
				assert.Equal(w, want.TotalTokens, turn.Usage.AllInput()+usage.OrZero(turn.Usage.Output))
			})
		})
	}
}

func TestEveryRecordedRefusalGetsItsCodeAndKeepsItsMessage(t *testing.T) {
	for n, refusal := range recordedLines[struct {
		Host, API, Body string
		Status          int
	}](t, "errors.jsonl") {
		t.Run(fmt.Sprint(n+1, " ", refusal.Host), func(t *testing.T) {
			var body struct {
				Error struct {
					Message  string
					Code     any
					Metadata struct{ Raw string }
				}
				RequestID string `json:"request_id"`
			}
			require.NoError(t, json.Unmarshal([]byte(refusal.Body), &body))
			runOn(t, refusal.API, chat, agentsim.Quirks{}, func(w *world) {
				w.answerFirst(slices.Repeat([]http.HandlerFunc{replying(refusal.Status, refusal.Body)}, 4)...)
				turn := w.send("hi")
				var failure event.Failure
				switch {
				case refusal.Status == http.StatusTooManyRequests:
					pass(500 * time.Millisecond)
					failure = *w.read(turn).LastError
					assert.Equal(w, event.CodeRateLimit, failure.Code)
					w.finish(turn)
				case refusal.Status == http.StatusNotFound || body.Error.Code == "model_not_found":
					failure = w.fails(turn, event.CodeModelUnavailable)
				default:
					failure = w.fails(turn, event.CodeProvider)
				}
				for _, part := range []string{body.Error.Message, body.Error.Metadata.Raw, body.RequestID} {
					assert.Contains(w, failure.Message, part)
				}
			})
		})
	}
}
