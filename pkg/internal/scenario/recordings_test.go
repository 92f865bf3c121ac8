package scenario

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

type recordedEvent struct {
	Type                string
	Session, Turn, Item json.RawMessage
	Text                string
	raw                 json.RawMessage
}

// replay serves a stream that was recorded from the live service. It stops at requires_action until it gets a result,
// and answers reads with the session, turn and items of the events played so far.
type replay struct {
	events   []recordedEvent
	answered chan struct{}

	mu     sync.Mutex
	played int
	sent   []string
}

func recorded(t *testing.T, name string) []byte {
	folder := os.Getenv("TURNBOOK_RECORDINGS")
	if folder == "" {
		t.Skip("set TURNBOOK_RECORDINGS to the folder of recorded traffic")
	}
	content, err := os.ReadFile(filepath.Join(folder, name))
	require.NoError(t, err)
	return content
}

func loadRecording(t *testing.T, name string) *replay {
	content := recorded(t, name)
	var raws []json.RawMessage
	require.NoError(t, json.Unmarshal(content, &raws))
	r := &replay{events: make([]recordedEvent, len(raws))}
	for i, raw := range raws {
		require.NoError(t, json.Unmarshal(raw, &r.events[i]))
		compact, err := json.Marshal(raw)
		require.NoError(t, err)
		r.events[i].raw = compact
	}
	return r
}

func (r *replay) serve(w *world) {
	r.answered = make(chan struct{})
	mux := http.NewServeMux()
	const sessions = "/v1/agents/sessions"
	mux.HandleFunc("POST "+sessions, func(out http.ResponseWriter, _ *http.Request) { r.play(out, nil) })
	mux.HandleFunc(
		"GET "+sessions+"/{id}/events",
		func(out http.ResponseWriter, _ *http.Request) { r.play(out, r.answered) },
	)
	mux.HandleFunc("POST "+sessions+"/{id}/events", func(out http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.sent = append(r.sent, string(body))
		close(r.answered)
		out.WriteHeader(http.StatusAccepted)
	})
	read := func(path string, view func(played []recordedEvent) any) {
		mux.HandleFunc("GET "+sessions+path, func(out http.ResponseWriter, _ *http.Request) {
			r.mu.Lock()
			body := view(r.events[:r.played])
			r.mu.Unlock()
			out.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(out).Encode(body)
		})
	}
	latest := func(field func(recordedEvent) json.RawMessage) func([]recordedEvent) any {
		return func(played []recordedEvent) any {
			played = slices.DeleteFunc(slices.Clone(played), func(e recordedEvent) bool { return field(e) == nil })
			return field(played[len(played)-1])
		}
	}
	read("/{id}", latest(func(e recordedEvent) json.RawMessage { return e.Session }))
	read("/{id}/turns/{turn}", latest(func(e recordedEvent) json.RawMessage { return e.Turn }))
	read("/{id}/turns/{turn}/items", func(played []recordedEvent) any {
		items := []json.RawMessage{}
		for _, event := range played {
			if strings.HasSuffix(event.Type, "item.done") {
				items = append(items, event.Item)
			}
		}
		return object{"object": "list", "data": items, "has_more": false}
	})
	w.Cleanup(w.network.Serve("recording.invalid", mux))
	w.deploy(
		"KIND_URL",
		"http://recording.invalid/v1",
		"  track: {",
		"  lookup_customer: {",
		"[refund, track, wipe]",
		"[lookup_customer]",
	)
}

func (r *replay) play(out http.ResponseWriter, after <-chan struct{}) {
	out.Header().Set("Content-Type", "text/event-stream")
	_ = http.NewResponseController(out).Flush()
	if after != nil {
		<-after
	}
	r.mu.Lock()
	rest := r.events[r.played:]
	if pause := slices.IndexFunc(
		rest,
		func(e recordedEvent) bool { return e.Type == "agent.session.requires_action" },
	); pause >= 0 {
		rest = rest[:pause+1]
	}
	r.played += len(rest)
	r.mu.Unlock()
	for _, event := range rest {
		_, _ = fmt.Fprintf(out, "event: %s\ndata: %s\n\n", event.Type, event.raw)
	}
}

func TestTheRecordedRoundTripCompletes(t *testing.T) {
	recording := loadRecording(t, "agents_api_live_round_trip.json")
	var said []string
	for _, ev := range recording.events {
		if strings.HasSuffix(ev.Type, "output_text.done") {
			said = append(said, ev.Text)
		}
	}
	require.Len(t, said, 2)
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		recording.serve(w)
		turn := w.finish(w.send("Look customer 123 up.", "stream", true))
		assert.Equal(w, said, w.texts())
		assert.Equal(w, said[1], *turn.Output)
		assert.Equal(w, "gpt-6-astra", *turn.Model)
		assert.Equal(w, usage.Usage{Status: usage.Pending}, turn.Usage)
		assert.Equal(
			w,
			`{"customer_id":"123"}`,
			only(w, w.shopEffects()).body,
			"the provider's own MCP calls are not ours to run",
		)
		assert.JSONEq(
			w,
			fmt.Sprintf(
				`{"events": [{"type": "agent.session.input.tool_result", "turn_id": %q, "call_id": %q, "success": true, `+
					`"output": "it worked"}]}`,
				turn.Trace.TurnID,
				only(w, payloads[event.ToolRequested](w)).ProviderCallID,
			),
			only(w, recording.sent),
		)

		streamed := ""
		w.listen("", "", func(frame frame) bool {
			if frame.Delta != nil {
				streamed += frame.Delta.Text
			}
			return frame.Event == nil || !frame.Event.EndsTurn()
		})
		assert.Equal(w, strings.Join(said, ""), streamed)
	})
}

func TestTheRecordedFailureIsAQuotaError(t *testing.T) {
	recording := loadRecording(t, "agents_api_live_failed_turn.json")
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		recording.serve(w)
		turn := w.send("Say hi in three words.")
		assert.Contains(w, w.fails(turn, "quota").Message, "usage_limit_exceeded")
		assert.Equal(w, usage.Usage{Status: usage.Pending}, w.read(turn).Usage)
	})
}
