package scenario

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/blob"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/tool"
)

const spacedCard = "4242 4242 4242 4242"

func redacting(content string, keys ...string) []string {
	keys = append(keys, "apply_to: ["+content+"]", `patterns: [{pattern: '\b(?:\d ?){12,18}\d\b', with: '[card]'}]`)
	return []string{"agents:", "redact: {" + strings.Join(keys, ", ") + "}\nagents:"}
}

type notedBlobs struct {
	blob.Store
	note func([]byte)
}

func (s notedBlobs) Put(ctx context.Context, key string, content []byte) error {
	s.note(content)
	return s.Store.Put(ctx, key, content)
}

// noteWrites returns a function that gives every item and blob which is written from the next deploy on.
func (w *world) noteWrites() func() string {
	var mu sync.Mutex
	var written strings.Builder
	note := func(data []byte) {
		mu.Lock()
		defer mu.Unlock()
		written.Write(data)
	}
	w.store.seeWrite.Store(&note)
	w.blobs = notedBlobs{w.blobs, note}
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return written.String()
	}
}

func TestACardThatAUserTypesIsNeitherStoredNorSent(t *testing.T) {
	run(t, slowIf("never"), agentsim.Quirks{}, func(w *world) {
		stored := w.noteWrites()
		hooks := w.notifying("[app]", redacting("input")...)
		opened := object{"id": sessionID, "agent": "support", "title": "About " + spacedCard, "instructions": spacedCard}
		for _, status := range []int{http.StatusCreated, http.StatusOK} {
			decode[api.Session](w, status, w.do("POST", "/v1/sessions", opened))
		}
		w.post("context", object{"messages": []object{{"role": "user", "content": "Earlier: " + spacedCard}}})
		turn := w.finish(w.send("My card is " + spacedCard + ". " + strings.Repeat("x", 70_000)))
		assert.Contains(w, *turn.Output, "My card is [card].")

		w.until("the target has heard", func() bool {
			hooks.mu.Lock()
			defer hooks.mu.Unlock()
			return len(hooks.heard["app"]) > 0
		})
		require.Contains(w, stored(), "Earlier: [card]")
		hooks.mu.Lock()
		defer hooks.mu.Unlock()
		assert.NotContains(w, stored()+fmt.Sprint(w.sim.Turns())+string(hooks.heard["app"][0].Data), "4242 4242")
	})
}

func TestEveryWayInIsRedacted(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		stored := w.noteWrites()
		w.notifying("[app]", redacting("input")...)
		document := base64.StdEncoding.EncodeToString([]byte("Card: " + spacedCard))
		turn := w.settle(w.send([]object{{"type": "document", "media_type": "text/plain", "data": document}}))
		assert.Equal(w, "Card: [card]", only(w, payloads[event.TurnAccepted](w)).Input[0].Decoded())
		w.answer(turn.Pending[0].CallID, object{"decision": "deny", "reason": "Not to " + spacedCard})
		w.finish(turn)

		messages := []object{
			{"id": "1", "role": "user", "content": spacedCard},
			{"id": "2", "role": "assistant", "content": spacedCard},
			{"id": "3", "role": "user", "content": spacedCard},
		}
		w.do("POST", "/v1/agents/support/ag-ui", object{"threadId": "front", "runId": "r", "messages": messages})
		assert.Nil(w, w.submit("m1", `{"session_id": "queued", "agent": "support", "input": "`+spacedCard+`"}`))
		assert.NotNil(w, w.submit("m2", `{"session_id": "queued", "if_busy": "never", "input": "`+spacedCard+`"}`))
		pass(time.Minute)
		require.Contains(w, stored(), "turn.rejected")
		assert.NotContains(w, stored(), "4242 4242")
	})
}

func TestARequestFromBeforeRedactionIsStillRecognised(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		open := func() response {
			return w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "title": spacedCard})
		}
		send := func() api.Turn {
			sent := w.do("POST", turnsPath+"?wait=60", object{"input": spacedCard}, "Idempotency-Key", "k")
			return decode[api.Turn](w, http.StatusOK, sent)
		}
		open()
		first := send()
		w.deploy(redacting("input")...)
		decode[api.Session](w, http.StatusOK, open())
		assert.Equal(w, first.ID, send().ID)
	})
}

func TestTheModelsMessagesAreRedactedBeforeAnyDelta(t *testing.T) {
	model := agentsim.Script(
		agentsim.Step{Reasoning: "It is " + spacedCard, Say: []string{"Your card " + spacedCard + " ends in 42"}},
	)
	run(t, model, agentsim.Quirks{DeltaPause: 300 * time.Millisecond}, func(w *world) {
		stored := w.noteWrites()
		w.deploy(redacting("output")...)
		streamed := w.stream("POST", turnsPath, object{"agent": "support", "input": "Which card?"})
		assert.Equal(w, []string{"Your card [card] ends in 42"}, w.texts())
		require.NotEmpty(w, streamed.text, "it is still streamed")
		assert.True(w, strings.HasPrefix(w.texts()[0], streamed.text), streamed.text)
		assert.NotContains(w, dataOf(w.ledgerOf(sessionID)), "4242 ")
		if !isChild(w.kind) {
			assert.NotContains(w, stored(), "4242 ", "only a child's own files have what it wrote")
		}
		w.finish(w.send("Thanks"))
	})
}

func TestTheHookSeesInputAndOutputAndCanBlockAnInput(t *testing.T) {
	runOn(t, "openai-chat", slowIf("never"), paced, func(w *world) {
		w.compiled = []tool.Extension{
			tool.Redactor(func(_ context.Context, call tool.Call, in tool.Result) (tool.Result, error) {
				switch {
				case in.Text == "jailbreak":
					return in, fmt.Errorf("%s: %w", in.Text, tool.ErrBlocked)
				case in.Text == "fail", call.Content == "output" && strings.Contains(in.Text, "later"):
					return in, errors.New(in.Text)
				}
				return tool.Result{Text: strings.ReplaceAll(in.Text, "said", call.Content) + " " + call.User}, nil
			}),
		}
		w.deploy(redacting("input, output", "hook: true")...)
		send := func(input string) response {
			return w.do("POST", turnsPath, object{"agent": "support", "user": "ann", "input": input})
		}
		assert.NotContains(
			w,
			w.refused(http.StatusUnprocessableEntity, "input_blocked", send("jailbreak")).Detail,
			"jailbreak",
		)
		assert.Equal(w, http.StatusInternalServerError/100, send("fail").StatusCode/100)
		assert.Equal(w, http.StatusNotFound, w.do("GET", sessionPath(sessionID), nil).StatusCode, "nothing was stored")

		streamed := w.stream("POST", turnsPath, object{"agent": "support", "user": "ann", "input": "I said hi"})
		assert.Equal(w, []string{"You output: I input hi ann ann"}, w.texts())
		assert.NotContains(w, streamed.text+dataOf(streamed.events), "said")
		assert.Contains(w, *w.finish(w.send("later")).Output, "withheld")
	})
}

func TestResultsAreNotRedactedUnlessTheyAreNamed(t *testing.T) {
	runOnOne(t, calling(trackCall), func(w *world) {
		w.deploy(redacting("input")...)
		w.shopAnswers(replying(http.StatusOK, spacedCard))
		assert.Equal(w, spacedCard, w.ending(w.send("go")).Output)
	})
}
