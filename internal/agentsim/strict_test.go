package agentsim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const validCreate = `{"environment": {"type": "none"}, "agent": {"model": "m"}, "input": "hi"}`

func ask(t *testing.T, s *Server, method, path, body string, headers ...string) (int, object) {
	r := httptest.NewRequestWithContext(t.Context(), method, "/v1/agents/sessions"+path, strings.NewReader(body))
	r.Header = http.Header{"Authorization": {"Bearer key"}, "Openai-Beta": {"agents=v1"}}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r)
	synctest.Wait()
	var answer object
	_ = json.Unmarshal(recorder.Body.Bytes(), &answer)
	return recorder.Code, answer
}

func TestItRefusesWhatTheServiceRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New("key", Script(Step{Calls: []Call{{Name: "f", Arguments: "{}"}}}, Step{}), Quirks{TurnDelay: time.Second})
		defer s.Close()
		expect := func(status int, method, path, body string, headers ...string) object {
			t.Helper()
			got, answer := ask(t, s, method, path, body, headers...)
			require.Equal(t, status, got, "%v", answer)
			return answer
		}
		expect(401, "POST", "", validCreate, "Authorization", "Bearer other")
		expect(400, "POST", "", validCreate, "OpenAI-Beta", "")
		for old, bad := range map[string]string{
			`"environment": {"type": "none"}, `: "", `, "input": "hi"`: "", `"model"`: `"modle"`,
			`"hi"`: `[{"role": "assistant", "content": [{"type": "input_text", "text": "hi"}]}]`,
			`"m"`:  `"m", "tools": [{"type": "function", "name": "f"}]`,
		} {
			expect(400, "POST", "", strings.Replace(validCreate, old, bad, 1))
		}
		expect(400, "GET", "?limit=101", "")
		expect(404, "GET", "/sess_unknown", "")

		session := "/" + expect(201, "POST", "", validCreate, "Idempotency-Key", "k")["id"].(string)
		expect(201, "POST", "", validCreate, "Idempotency-Key", "k")
		assert.Len(t, s.Sessions(), 2, "a create is not idempotent")

		send := func(status int, event string, headers ...string) {
			t.Helper()
			expect(status, "POST", session+"/events", `{"events": [{"type": "agent.session.input.`+event+`}]}`, headers...)
		}
		const message = `message", "input": [{"role": "user", "content": [{"type": "input_text", "text": "more"}]}]`
		send(409, message)
		time.Sleep(2 * time.Second)
		expect(409, "DELETE", session, "")
		send(400, message+`, "id": "mine"`)

		result := func(action object, output string) string {
			return fmt.Sprintf(
				`tool_result", "turn_id": %q, "call_id": %q, "success": true, "output": %q`,
				action["turn_id"],
				action["call_id"],
				output,
			)
		}
		required := func() object { return expect(200, "GET", session, "")["required_actions"].([]any)[0].(object) }
		action := required()
		send(400, result(object{"turn_id": action["turn_id"], "call_id": "unknown"}, "a"))
		send(202, result(action, "a"))
		send(202, result(action, "a"))
		send(409, result(action, "b"))

		for range 2 {
			send(202, message, "Idempotency-Key", "second")
			time.Sleep(2 * time.Second)
		}
		action = required()
		send(202, `cancel"`)
		send(409, result(action, "a"))
		assert.Len(t, s.Sessions()[0].Turns, 2)

		expect(200, "DELETE", session, "")
		expect(200, "DELETE", session, "")
		expect(404, "GET", session, "")
	})
}
