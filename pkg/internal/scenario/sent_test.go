package scenario

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// sentBy follows every page of a turn's requests.
func (w *world) sentBy(turn api.Turn) (all api.ModelRequests) {
	w.Helper()
	for cursor := new("0"); cursor != nil; {
		page := get[api.ModelRequests](w, turnPath(turn)+"/requests?limit=1&cursor="+*cursor)
		all.Agent = page.Agent
		all.Data = append(all.Data, page.Data...)
		cursor = page.NextCursor
	}
	return all
}

// resend gives a request, as the API shows it, to the real driver.
func (w *world) resend(shown api.ModelStep) {
	_, deployed := w.tuned()
	agent := deployed.runtime.Config.Agents["support"]
	agent.Model = shown.Model
	agent.ModelSettings = shown.ModelSettings
	agent.Instructions = shown.Instructions
	request := loop.Request{
		Agent: &agent, ToolChoice: shown.ToolChoice, OutputSchema: shown.OutputSchema, CacheKey: cacheKey,
		Delta: func(int, string) {}, Reasoned: func() {}, Whole: func() {}, CallID: func(id string) string { return id },
		Admit: func(*provider.AnswerSize) error { return nil },
	}
	for _, tool := range shown.Tools {
		request.Tools = append(request.Tools, config.ToolSpec(tool))
	}
	for _, message := range shown.Messages {
		sent := loop.Message{Role: message.Role, Content: message.Content, Raw: message.Raw, Stale: message.Stale}
		for _, call := range message.Calls {
			sent.Calls = append(sent.Calls, loop.Call{
				ID: call.ID, Name: call.Name, Arguments: string(call.Arguments), Output: call.Output,
				Attachments: call.Attachments, Failed: call.Failed,
			})
		}
		request.Messages = append(request.Messages, sent)
	}
	runtime := deployed.runtime
	driver, err := drivers.Connector(runtime.Secrets, w.http, runtime.Network.Account)(w.ctx, agent.Provider)
	require.NoError(w, err)
	_, err = driver.(*loop.Driver).Model.Call(w.ctx, request)
	require.NoError(w, err)
}

var cacheKey = ids.Digest(ids.DefaultTenant, sessionID)

func TestTheRebuiltRequestsAreThoseThatTheProviderReceived(t *testing.T) {
	var mu sync.Mutex
	var received []string
	model := func(prompt agentsim.Prompt) agentsim.Step {
		mu.Lock()
		defer mu.Unlock()
		received = append(received, prompt.Request)
		if prompt.Round < 2 && len(prompt.Tools) > 0 {
			return agentsim.Step{Reasoning: "Hm.", Say: []string{"Let me see."}, Calls: []agentsim.Call{trackCall, refundCall}}
		}
		return agentsim.Step{Say: []string{`{"done":true}`}}
	}
	runOnEach(t, loopKinds, model, agentsim.Quirks{}, func(w *world) {
		received = nil
		w.deploy("max_steps: 200", "tool_choice: required\n    max_output_tokens: 900")
		w.do("POST", "/v1/sessions", object{"id": sessionID, "agent": "support", "instructions": "This is Ann."})
		turns := []api.Turn{w.finish(w.send("One", "context", "It is Monday."))}
		w.deploy("You help with orders.", "You sell teapots.")
		turns = append(turns, w.finish(w.send("Two", "output_schema", object{"type": "object"})))
		asked := received
		compaction := w.finish(decode[api.Turn](w, http.StatusOK, w.do("POST", "/v1/sessions/s1/compact?wait=60", nil)))
		assert.Empty(w, w.sentBy(compaction).Data)
		received = nil
		turns = append(turns, w.finish(w.send("Three")))
		asked = append(asked, received...)
		require.Len(w, asked, 9)

		received = nil
		for _, turn := range turns {
			for _, request := range w.sentBy(turn).Data {
				w.resend(request)
			}
		}
		require.Len(w, received, len(asked))
		for i := range asked {
			assert.JSONEq(w, asked[i], received[i], "request %d", i)
		}

		first := w.sentBy(turns[0])
		assert.Equal(w, "You help with orders.", first.Agent.Instructions)
		assert.Equal(w, event.Ask, first.Agent.Tools[0].Approval)
		assert.Equal(w, "You help with orders.\n\nThis is Ann.", first.Data[0].Instructions)
		second := only(w, get[api.ModelRequests](w, fmt.Sprint(turnPath(turns[0]), "/requests?seq=", first.Data[1].Seq)).Data)
		assert.Equal(w, first.Data[1], second)
		shown, err := json.Marshal(first)
		require.NoError(w, err)
		assert.NotRegexp(w, `\.invalid|PROVIDER_KEY|SHOP_AUTH|north`, string(shown))
	})
}

func TestARequestThatGotNoAnswerIsShownToo(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.withFallback(replying(http.StatusUnauthorized, ""))
		sent := w.sentBy(w.finish(w.send("Hello")))
		require.Len(w, sent.Data, 2)
		assert.Equal(w, []any{"test-model", false}, []any{sent.Data[0].Model, sent.Data[0].Answered})
		assert.Equal(w, []any{"spare-model", true}, []any{sent.Data[1].Model, sent.Data[1].Answered})

		w.deploy()
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Times: -1, Status: http.StatusUnauthorized})
		failed := only(w, w.sentBy(w.await(w.send("Again"), session.Failed)).Data)
		assert.False(w, failed.Answered)
		assert.Len(w, failed.Messages, 3)
	})
}

func TestEveryKindOfProviderShowsItsInstructionsToolsAndInput(t *testing.T) {
	run(t, calling(trackCall), agentsim.Quirks{}, func(w *world) {
		sent := w.sentBy(w.finish(w.send("Where is it?"))).Data[0]
		prompt := w.sim.Turns()[0].Prompt
		assert.Contains(w, prompt.Instructions+strings.Join(prompt.Earlier, "")+prompt.Input, sent.Instructions)
		assert.Equal(w, "Where is it?", event.TextOf(only(w, sent.Messages).Content))
		assert.Len(w, sent.Tools, 3)
	})
}
