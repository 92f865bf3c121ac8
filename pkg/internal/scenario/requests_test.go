package scenario

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/internal/agentsim"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// badTurns are bodies that HTTP and the producers' queue must refuse alike.
var badTurns = []struct{ fields, code, names string }{
	{``, "invalid_request", "input"},
	{`"input": null`, "invalid_request", "input"},
	{`"input": " "`, "invalid_request", "input"},
	{`"input": 7`, "invalid_request", "input"},
	{`"input": []`, "invalid_request", "input"},
	{`"input": ["hi"]`, "invalid_request", "input[0]"},
	{`"input": [{"type": "text", "txt": "hi"}]`, "invalid_request", "txt"},
	{`"input": [{"type": "text", "text": "hi"}, {"type": "video"}]`, "invalid_request", "input[1].type"},
	{`"input": [{"type": "image", "media_type": "image/bmp", "data": "aGk="}]`, "invalid_request", "input[0].media_type"},
	{
		`"input": [{"type": "image", "media_type": "image/png", "data": "data:image/png;base64,aGk="}]`,
		"invalid_request",
		"input[0].data",
	},
	{`"input": "hi", "if_busy": "later"`, "invalid_request", "if_busy"},
	{`"input": "hi", "stream": "yes"`, "invalid_request", "stream"},
	{`"input": "hi", "Stream": true`, "invalid_request", "Stream"},
	{`"input": "hi", "output_schema": {"type": "thing"}`, "invalid_request", "output_schema"},
	{
		`"input": [{"type": "document", "media_type": "text/plain", "data": "aGk="}]`,
		"invalid_request",
		"takes no documents",
	},
	{`"input": "hi", "straem": true`, "invalid_request", "straem"},
	{`"input": "hi", "user": "a b\r\nX-Evil: 1"`, "invalid_request", "user"},
	{`"input": "hi", "metadata": [1]`, "invalid_request", "metadata"},
	{`"input": "hi", "metadata": {"a": "` + strings.Repeat("x", 17<<10) + `"}`, "invalid_request", "16 KiB"},
	{`"input": "hi", "metadata": {"a": ` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}`, "too_deep", "100"},
	{`"input": "caf` + "\xe9" + `"`, "invalid_json", "UTF-8"},
	{`"input": "hi",`, "invalid_json", "not JSON"},
}

func TestABadTurnIsRefusedByNameAndStoresNothing(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		for _, bad := range badTurns {
			body := strings.TrimSuffix(`"agent": "support", `+bad.fields, ", ") + "}"
			answer := w.do("POST", turnsPath, "{"+body)
			require.Equal(w, 4, answer.StatusCode/100, bad.fields)
			problem := w.refused(answer.StatusCode, bad.code, answer)
			assert.Contains(w, problem.Detail, bad.names)
			assert.Equal(w, &problem, w.submit("message-1", `{"session_id": "s1", `+body))
		}
		assert.Zero(w, w.store.commits.Load())
	})
}

func TestOtherBadRequestsAreRefusedByNameAndStoreNothing(t *testing.T) {
	good := object{"agent": "support", "input": "hi"}
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		for _, test := range []struct {
			answer      response
			status      int
			code, names string
		}{
			{w.do("POST", turnsPath, nil), 400, "invalid_request", "body"},
			{w.do("POST", turnsPath, object{"input": "hi"}), 404, "session_not_found", "agent"},
			{w.do("POST", turnsPath, object{"input": "hi", "agent": "suport"}), 422, "unknown_agent", "use one of: support"},
			{w.do("POST", turnsPath, object{"input": strings.Repeat("x", 4<<20)}), 413, "body_too_large", "4 MiB"},
			{w.do("POST", turnsPath+"?wait=61", good), 422, "invalid_request", "wait"},
			{w.do("POST", turnsPath+"?wiat=5", good), 422, "invalid_request", "wiat"},
			{
				w.do("POST", turnsPath, good, "Idempotency-Key", strings.Repeat("k", 257)),
				422, "invalid_request", "Idempotency-Key",
			},
			{w.do("POST", turnsPath, good, "Turnbook-Tenant", "a#b"), 422, "invalid_request", "Turnbook-Tenant"},
			{w.do("POST", "/v1/sessions/a%2Fb/turns", good), 422, "invalid_request", "id"},
			{w.do("POST", "/v1/sessions/"+strings.Repeat("s", 129)+"/turns", good), 422, "invalid_request", "128"},
			{w.do("POST", "/v1/sessions", object{"id": "..", "agent": "support"}), 422, "invalid_request", "id"},
			{w.do("POST", "/v1/sessions", object{"id": "", "agent": "support"}), 422, "invalid_request", "id"},
			{w.do("POST", "/v1/sessions", object{"id": "s"}), 422, "invalid_request", "agent"},
			{w.answer("call_1_x", object{"decision": "ask"}), 422, "invalid_request", "decision"},
			{w.answer("call_1_x", object{"decision": "deny", "Decision": "allow"}), 422, "invalid_request", "Decision"},
			{
				w.do("POST", "/v1/agents", `{"name": "a", "provider": "main", "model": "m", "max_output_tokens": 5.0}`),
				422, "invalid_request", "max_output_tokens: write a whole number",
			},
			{w.do("GET", eventsPath+"?limit=1001", nil), 422, "invalid_request", "limit"},
			{w.do("GET", eventsPath+"?after=-1", nil), 422, "invalid_request", "after"},
			{w.do("GET", "/v1/sessions?cursor=!", nil), 422, "invalid_request", "cursor"},
			{w.do("GET", "/v1/sessions/nobody", nil), 404, "session_not_found", "nobody"},
			{w.do("GET", "/v1/nothing", nil), 404, "route_not_found", "/openapi.json"},
			{w.do("PUT", "/v1/sessions", nil), 405, "method_not_allowed", "GET or POST"},
		} {
			assert.Contains(w, w.refused(test.status, test.code, test.answer).Detail, test.names)
		}
		assert.Zero(w, w.store.commits.Load())
	})
}

func TestARequestAsPeopleSendItIsTheSameRequest(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		for _, body := range []string{
			`{"agent":"support","input":"hi"}`,
			"\uFEFF{\r\n\t\"input\": \"hi\",\r\n\t\"agent\": \"support\"\r\n}\r\n",
			`{"agent":"support","input":"hi","user":null,"stream":null,"if_busy":null,"metadata":null}`,
		} {
			decode[api.Turn](w, http.StatusOK, w.do(
				"POST",
				turnsPath+"?wait=9",
				body,
				"Idempotency-Key",
				"k",
				"Content-Type",
				"application/x-www-form-urlencoded",
				"Authorization",
				"bearer  "+operatorKey,
			))
		}
		assert.Len(w, w.sim.Turns(), 1)
	})
}

func TestOpeningASessionAgainNeedsTheSameOptions(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		w.deploy("agents:", "agents:\n  sales: {provider: main, model: m}")
		options := object{
			"id":       sessionID,
			"agent":    "support",
			"user":     "u@example.com",
			"title":    "Order A1",
			"metadata": object{"n": 1},
		}
		opened := decode[api.Session](w, http.StatusCreated, w.do("POST", "/v1/sessions", options))
		assert.Equal(w, session.Idle, opened.Status)
		assert.Equal(w, opened, decode[api.Session](w, http.StatusOK, w.do("POST", "/v1/sessions", options)))
		assert.Equal(w, opened, get[api.Session](w, "/v1/sessions/s1"))
		for field, other := range map[string]any{"agent": "sales", "user": "v", "title": "Other", "metadata": object{}} {
			changed := maps.Clone(options)
			changed[field] = other
			w.refused(http.StatusConflict, "session_conflict", w.do("POST", "/v1/sessions", changed))
		}
		w.refused(http.StatusConflict, "session_conflict", w.do("POST", turnsPath, object{"input": "hi", "user": "v"}))
		decode[api.Turn](w, http.StatusOK, w.do("POST", turnsPath+"?wait=9", object{"input": "hi"}))
		assert.NotEmpty(
			w,
			decode[api.Session](w, http.StatusCreated, w.do("POST", "/v1/sessions", object{"agent": "sales"})).ID,
		)
	})
}

func TestAWaitThatRunsOutAnswers202(t *testing.T) {
	runOn(t, config.OpenAIAgents, slowIf("slow"), agentsim.Quirks{}, func(w *world) {
		start := time.Now()
		turn := decode[api.Turn](
			w,
			http.StatusAccepted,
			w.do("POST", turnsPath+"?wait=7", object{"agent": "support", "input": "slow"}),
		)
		assert.Equal(w, 7*time.Second, time.Since(start).Round(time.Second))
		assert.Equal(w, session.Running, turn.Status)
		assert.Equal(w, session.Running, get[api.Session](w, "/v1/sessions/s1").Status)
	})
}

func TestAWaitThatRunsOutShowsTheTurnAsItIsThen(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.sim.Inject(agentsim.Fault{Op: agentsim.CallModel, Status: http.StatusServiceUnavailable, Times: -1})
		w.delayWakeUps(time.Millisecond)

		answer := w.do("POST", turnsPath+"?wait=3", object{"agent": "support", "input": "hi"})

		turn := decode[api.Turn](w, http.StatusAccepted, answer)
		assert.Equal(w, session.Running, turn.Status)
		require.NotNil(w, turn.LastError)
		assert.Contains(w, turn.LastError.Message, "503")
	})
}

func TestASchemaWithANumberThatIsTooCostlyToCompareIsRefused(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		for _, schema := range []string{`{"multipleOf": 1e-9999999}`, `{"allOf": [{"minimum": 1e-999999}]}`} {
			answer := w.do("POST", turnsPath, `{"agent": "support", "input": "hi", "output_schema": `+schema+`}`)
			problem := w.refused(http.StatusUnprocessableEntity, "invalid_request", answer)
			assert.Contains(w, problem.Detail, "1,000 digits")
		}
	})
}

func TestListsArePagedInOrder(t *testing.T) {
	runOn(t, config.OpenAIAgents, slowIf(""), agentsim.Quirks{}, func(w *world) {
		for i := range 5 {
			w.finish(w.sendTo(fmt.Sprint("u", i), "hi", "user", fmt.Sprint("user", i%2)))
			pass(time.Second)
			w.finish(w.send(fmt.Sprint(i)))
			pass(time.Second)
		}
		walk := func(path, field string) (values []any) {
			for cursor := new(""); cursor != nil; {
				page := get[api.List[object]](w, path+"limit=2&cursor="+*cursor)
				for _, entry := range page.Data {
					values = append(values, entry[field])
				}
				cursor = page.NextCursor
			}
			return values
		}
		assert.Equal(w, []any{"u4", "u3", "u2", "u1", "s1", "u0"}, walk("/v1/sessions?", "id"))
		assert.Equal(w, []any{"u4", "u2", "u0"}, walk("/v1/sessions?user=user0&", "id"))
		assert.Equal(
			w,
			[]any{"You said: 0", "You said: 1", "You said: 2", "You said: 3", "You said: 4"},
			walk(turnsPath+"?", "output"),
		)
	})
}

func TestTenantsSeeNothingOfEachOther(t *testing.T) {
	held(t, func(w *world, turn api.Turn, callID string) {
		acme := []string{"Turnbook-Tenant", "acme"}
		for _, answer := range []response{
			w.do("GET", "/v1/sessions/s1", nil, acme...), w.do("GET", eventsPath, nil, acme...),
			w.do("GET", turnsPath, nil, acme...), w.do("GET", turnPath(turn), nil, acme...),
			w.do("POST", turnPath(turn)+"/cancel", nil, acme...), w.do("POST",
				"/v1/sessions/s1/calls/"+callID+"/approval", allowIt, acme...),
		} {
			w.refused(http.StatusNotFound, "session_not_found", answer)
		}
		assert.Empty(w, get[api.List[api.Session]](w, "/v1/sessions", acme...).Data)
		assert.Empty(w, get[api.List[api.Approval]](w, "/v1/approvals", acme...).Data)

		theirs := decode[api.Turn](
			w,
			http.StatusOK,
			w.do("POST", turnsPath+"?wait=9", object{"agent": "support", "input": "ours"}, acme...),
		)
		assert.NotEqual(w, callID, theirs.Pending[0].CallID)
		w.refused(http.StatusNotFound, "turn_not_found", w.do("GET", turnPath(turn), nil, acme...))
	})
}

func TestAProducersMessageIsATurnKeyedByItsMessageID(t *testing.T) {
	runOn(t, config.OpenAIAgents, chat, agentsim.Quirks{}, func(w *world) {
		submit := func(messageID, extra string) *api.Problem {
			return w.submit(messageID, `{"agent": "support", "input": "hi"`+extra+`}`)
		}
		for _, messageID := range []string{"m1", "m1", "m2"} {
			require.Nil(w, submit(messageID, `, "session_id": "s1"`))
			require.Nil(w, submit(messageID, `, "session_id": "s1", "tenant": "acme", "idempotency_key": "k"`))
		}
		assert.Len(w, get[api.List[api.Turn]](w, turnsPath).Data, 2)
		assert.Len(w, get[api.List[api.Turn]](w, turnsPath, "Turnbook-Tenant", "acme").Data, 1)
		assert.Contains(w, submit("m3", "").Detail, "session_id")
		assert.Contains(w, submit("m3", `, "session_id": "s1", "tenant": "a b"`).Detail, "tenant")
	})
}
