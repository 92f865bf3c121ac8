package scenario

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/responses"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

var scopes = []string{"read", "turns", "approve", "results", "usage", "admin", "delegate"}

// whoMay has each route with the scopes of which it needs one, and "token" if a session token may use it.
var whoMay = map[string]string{
	"GET /healthz":                                "anyone",
	"GET /openapi.json":                           "anyone",
	"GET /v1/caller":                              "read turns approve results usage admin delegate token",
	"POST /v1/checkup":                            "",
	"GET /v1/checkup/stream":                      "read turns approve results usage admin delegate token",
	"GET /v1/backup":                              "",
	"GET /metrics":                                "usage",
	"DELETE /v1/users/{id}":                       "admin",
	"PATCH /v1/sessions/{id}":                     "turns",
	"GET /v1/sessions/{id}/turns/{turn}/requests": "admin",
	"GET /v1/tenants":                             "",
	"GET /v1/dead-letters":                        "",
	"POST /v1/dead-letters/{queue}/redrive":       "",

	"POST /v1/sessions":                            "turns",
	"GET /v1/sessions":                             "read",
	"GET /v1/turns":                                "read",
	"GET /v1/approvals":                            "read approve",
	"GET /v1/sessions/{id}":                        "read token",
	"DELETE /v1/sessions/{id}":                     "admin",
	"POST /v1/sessions/{id}/tokens":                "read turns approve results",
	"GET /v1/sessions/{id}/events":                 "read token",
	"GET /v1/sessions/{id}/messages":               "read token",
	"GET /v1/sessions/{id}/export":                 "read",
	"POST /v1/sessions/{id}/turns":                 "turns token",
	"GET /v1/sessions/{id}/turns":                  "read token",
	"GET /v1/sessions/{id}/turns/{turn}":           "read token",
	"GET /v1/sessions/{id}/turns/{turn}/events":    "read token",
	"POST /v1/sessions/{id}/turns/{turn}/cancel":   "turns token",
	"POST /v1/sessions/{id}/turns/{turn}/wake":     "admin",
	"POST /v1/sessions/{id}/calls/{call}/approval": "approve token",
	"POST /v1/sessions/{id}/calls/{call}/result":   "results token",
	"POST /v1/sessions/{id}/fork":                  "turns",
	"POST /v1/sessions/{id}/clear":                 "turns",
	"POST /v1/sessions/{id}/context":               "turns",
	"POST /v1/sessions/{id}/compact":               "turns",
	"GET /v1/sessions/{id}/agent":                  "read token",
	"POST /v1/sessions/{id}/agent/config":          "turns",
	"POST /v1/sessions/{id}/agent/unload":          "turns",

	"POST /v1/batches":                "turns",
	"GET /v1/batches":                 "read",
	"GET /v1/batches/{batch}":         "read",
	"DELETE /v1/batches/{batch}":      "admin",
	"GET /v1/batches/{batch}/results": "read",
	"POST /v1/batches/{batch}/retry":  "turns",
	"POST /v1/batches/{batch}/cancel": "turns",
	"GET /v1/schedules":               "read",

	"POST /v1/responses":                       "turns token",
	"GET /v1/responses/{response}":             "read token",
	"DELETE /v1/responses/{response}":          "admin",
	"POST /v1/responses/{response}/cancel":     "turns token",
	"GET /v1/responses/{response}/input_items": "read token",
	"POST /v1/conversations":                   "turns",
	"GET /v1/models":                           "read admin",
	"GET /v1/models/{name}":                    "read admin",

	"POST /v1/agents/{name}/ai-sdk":                 "turns token",
	"GET /v1/agents/{name}/ai-sdk/{chat}/stream":    "read token",
	"GET /v1/agents/{name}/ai-sdk/{chat}/messages":  "read token",
	"POST /v1/agents/{name}/ag-ui":                  "turns token",
	"GET /v1/usage":                                 "usage",
	"GET /v1/usage/records":                         "usage",
	"GET /v1/limits":                                "read usage approve",
	"POST /v1/keys":                                 "admin",
	"GET /v1/keys":                                  "admin",
	"GET /v1/keys/{id}":                             "admin",
	"DELETE /v1/keys/{id}":                          "admin",
	"GET /v1/agents":                                "read admin",
	"GET /v1/agents/{name}":                         "read admin",
	"GET /v1/agents/{name}/export":                  "read admin",
	"POST /v1/agents":                               "admin",
	"POST /v1/agents/import":                        "admin",
	"PUT /v1/agents/{name}":                         "admin",
	"DELETE /v1/agents/{name}":                      "admin",
	"GET /v1/providers":                             "read admin",
	"GET /v1/mcp-servers":                           "read admin",
	"GET /v1/mcp-servers/{name}":                    "read admin",
	"POST /v1/mcp-servers/{name}/reconnect":         "admin",
	"GET /v1/notifications/undelivered":             "read admin",
	"POST /v1/notifications/undelivered/{id}/retry": "admin",
}

// validBodies get a request past its checks, to where it looks its subject up.
var validBodies = map[string]object{
	"turns": {
		"input": "hi",
	},
	"approval": {"decision": "allow"},
	"result":   {"output": "x"},
	"config":   {"revision": 0, "values": object{"a": true}},
	"ag-ui":    {"threadId": sessionID, "runId": "r", "messages": []object{}},
	"ai-sdk":   {"id": sessionID, "messages": []object{}},
	"context": {
		"messages": []object{{"role": "user", "content": "hi"}},
	},
	"{id}":   {"title": "Mine"},
	"{name}": {"revision": 1, "provider": "main", "model": "m"},
}

func bearer(secret string) []string { return []string{"Authorization", "Bearer " + secret} }

func (w *world) makeKey(request object, headers ...string) api.Key {
	w.Helper()
	return decode[api.Key](w, http.StatusCreated, w.do("POST", "/v1/keys", request, headers...))
}

func (w *world) keyWith(scopes ...string) []string {
	w.Helper()
	return bearer(w.makeKey(object{"scopes": scopes}).Key)
}

func (w *world) token(request any, headers ...string) []string {
	w.Helper()
	return bearer(
		decode[api.Token](w, http.StatusCreated, w.do("POST", "/v1/sessions/s1/tokens", request, headers...)).Token,
	)
}

func TestEveryRouteAdmitsOnlyWhomItShould(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		w.deploy(
			"agents:",
			"mcp_servers: {private: {url: \"http://shop.invalid/mcp\", disabled: true, tenants: [default]}}\nagents:",
			"prices:", "schedules: {private: {cron: \"@yearly\", agent: support, input: private}}\nprices:",
		)
		batch := batchOf("private")
		batch.ID = "private"
		w.sendBatch(batch)
		turn := w.await(w.send("private", "user", "private"), session.Waiting)
		decode[api.Agent](
			w,
			http.StatusCreated,
			w.do("POST", "/v1/agents", object{"name": "private", "provider": "main", "model": "m"}),
		)
		decode[api.Session](w, http.StatusCreated, w.do("POST", "/v1/sessions", object{"id": "s2", "agent": "support"}))
		key := w.makeKey(object{"name": "private", "scopes": scopes})
		stranger := bearer(w.makeKey(object{"tenant": "other", "scopes": scopes}).Key)
		keys := map[string][]string{}
		tokens := map[string][]string{}
		for i, scope := range scopes {
			keys[scope] = w.keyWith(scope)
			if i < 4 {
				tokens[scope] = w.token(object{"scopes": []string{scope}})
			}
		}
		before := w.ledgerOf(sessionID)

		d, err := openAPI()
		require.NoError(w, err)
		walked := 0
		for pattern, operations := range d.Paths {
			for method := range operations {
				method = strings.ToUpper(method)
				route := method + " " + pattern
				rule, listed := whoMay[route]
				require.True(w, listed, "say in whoMay who may %s", route)
				walked++
				path := strings.NewReplacer(
					"keys/{id}",
					"keys/"+key.ID,
					"{id}",
					sessionID,
					"{turn}",
					turn.ID,
					"{call}",
					turn.Pending[0].CallID,
					"{name}",
					"private",
					"{batch}",
					"private",
					"{chat}",
					"s3",
					"{response}",
					responses.ID{SessionID: sessionID, TurnID: turn.ID}.String(),
					"{queue}",
					"tool",
				).Replace(
					pattern,
				)
				var body any
				if valid, has := validBodies[pattern[strings.LastIndex(pattern, "/")+1:]]; has && method != "GET" &&
					method != "DELETE" {
					body = valid
				}
				if rule == "anyone" {
					assert.Equal(w, http.StatusOK, w.do(method, path, nil, "Authorization", "").StatusCode)
					continue
				}
				for _, wrong := range []string{
					"", "Bearer ", "Bearer wrong", "Bearer tbk_wrong", "Bearer " + key.ID, "Basic " + operatorKey, operatorKey,
				} {
					w.refused(http.StatusUnauthorized, "unauthorized", w.do(method, path, body, "Authorization", wrong))
				}
				// An unknown parameter stops a request that is admitted, so that the walk changes nothing.
				admitted := func(path string, credential []string) bool {
					answer := w.do(method, path+"?harmless=1", body, credential...)
					require.Contains(w, []int{403, 422, 400}, answer.StatusCode, route)
					return answer.StatusCode != http.StatusForbidden
				}
				may := strings.Fields(rule)
				for scope, credential := range keys {
					assert.Equal(w, slices.Contains(may, scope), admitted(path, credential), "%s with a key for %s", route, scope)
				}
				for scope, credential := range tokens {
					assert.Equal(
						w,
						slices.Contains(may, scope) && slices.Contains(may, "token"),
						admitted(path, credential),
						"%s with a token for %s",
						route,
						scope,
					)
					if other := strings.Replace(path, "/s1", "/s2", 1); other != path {
						assert.False(w, admitted(other, credential), "%s with another session's token", route)
					}
				}
				assert.False(w, admitted(path, slices.Concat(stranger, []string{"Turnbook-Tenant", "default"})), route)

				switch answer := w.do(method, path, body, stranger...); {
				case rule == "":
					w.refused(http.StatusForbidden, "forbidden", answer)
				// A user is not looked up, and the stranger's user of that id is another.
				case path != pattern && pattern != "/v1/users/{id}":
					assert.Equal(w, http.StatusNotFound, answer.StatusCode, "%s: %s", route, answer.body)
				default:
					assert.NotRegexp(w, `private|\bs1\b|"turns":1`, string(answer.body), route)
				}
			}
		}
		assert.Len(w, whoMay, walked)
		assert.Equal(w, before, w.ledgerOf(sessionID))
	})
}

func TestAKeyGrantsNoMoreThanItHas(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		expiry := time.Now().Add(time.Hour).UTC()
		admin := bearer(
			w.makeKey(object{"tenant": "acme", "scopes": []string{"admin", "read", "turns"}, "expires_at": expiry}).Key,
		)
		for _, more := range []object{
			{"scopes": []string{"read", "approve"}}, {"scopes": []string{"read"}, "tenant": "other"},
			{"scopes": []string{"read"}, "expires_at": expiry.Add(time.Second)},
		} {
			w.refused(http.StatusForbidden, "forbidden", w.do("POST", "/v1/keys", more, admin...))
		}
		w.refused(
			http.StatusUnprocessableEntity,
			"invalid_request",
			w.do("POST", "/v1/keys", object{"scopes": []string{"root"}}),
		)
		made := w.makeKey(object{"scopes": []string{"read"}}, admin...)
		assert.Equal(w, []any{"acme", &expiry}, []any{made.Tenant, made.ExpiresAt})

		unattended := object{"id": sessionID, "agent": "support", "permission_policy": "allow_all"}
		w.refused(http.StatusForbidden, "forbidden", w.do("POST", "/v1/sessions", unattended, admin...))
		decode[api.Session](w, http.StatusCreated, w.do("POST", "/v1/sessions", unattended, "Turnbook-Tenant", "acme"))
		w.refused(http.StatusForbidden, "forbidden", w.do("POST", "/v1/sessions/s1/fork", nil, admin...))

		w.refused(http.StatusForbidden, "forbidden", w.do("POST", "/v1/sessions/s1/tokens", nil, admin...))
		token := decode[api.Token](
			w,
			http.StatusCreated,
			w.do("POST", "/v1/sessions/s1/tokens", object{"scopes": []string{"read"}, "ttl": "3h"}, admin...),
		)
		assert.Equal(w, expiry, token.ExpiresAt)

		pass(time.Hour)
		assert.Contains(
			w,
			w.refused(http.StatusUnauthorized, "unauthorized", w.do("GET", "/v1/caller", nil, bearer(made.Key)...)).Detail,
			"expired",
		)
	})
}

func TestOnlyAKeysHashIsKeptAndRevokingItEndsItsTokens(t *testing.T) {
	runOnOne(t, calling(refundCall), func(w *world) {
		key := w.makeKey(object{"scopes": scopes})
		turn := w.await(w.send("hi"), session.Waiting)
		token := w.token(nil, bearer(key.Key)...)
		answer := w.do("POST", "/v1/sessions/s1/calls/"+turn.Pending[0].CallID+"/approval", allow, bearer(key.Key)...)
		assert.Equal(w, key.ID, decode[event.ApprovalResolved](w, http.StatusOK, answer).KeyID)

		_, deployed := w.tuned()
		stored, err := auth.Get(w.ctx, deployed.runtime.DB, key.ID)
		require.NoError(w, err)
		record, _ := json.Marshal(stored)
		assert.NotContains(w, string(record)+string(w.do("GET", "/v1/keys", nil).body), key.Key[4:])

		get[api.Session](w, "/v1/sessions/s1", token...)
		for range 2 {
			assert.Equal(w, "revoked", decode[api.Key](w, http.StatusOK, w.do("DELETE", "/v1/keys/"+key.ID, nil)).Status)
		}
		for _, credential := range [][]string{bearer(key.Key), token} {
			assert.Contains(
				w,
				w.refused(http.StatusUnauthorized, "unauthorized", w.do("GET", "/v1/sessions/s1", nil, credential...)).Detail,
				"revoked",
			)
		}
		assert.Equal(w, "revoked", only(w, get[api.List[api.Key]](w, "/v1/keys").Data).Status)
	})
}

func TestATokenAnswersClientToolsAndNothingElseUnlessItMayApprove(t *testing.T) {
	runOnOne(t, inRounds(trackCall, refundCall), func(w *world) {
		w.deploy(
			`http: {url: "http://shop.invalid/track"}`,
			"client: true",
			"approval: ask",
			"approval: ask\n    on_unknown: ask",
		)
		w.shopAnswers(hangingUp)
		turn := w.await(w.send("hi"), session.Waiting)
		token, approver := w.token(object{"ttl": 600}), w.token(object{"scopes": []string{"approve", "results"}})
		result := object{"output": "done"}
		decode[turns.PostedResult](w, http.StatusOK, w.postResult(turn.Pending[0].CallID, result, token...))

		call := w.await(turn, session.Waiting).Pending[0].CallID
		w.refused(http.StatusForbidden, "forbidden", w.postResult(call, result, token...))
		w.refused(http.StatusForbidden, "forbidden", w.do("POST", "/v1/sessions/s1/calls/"+call+"/approval", allow, token...))
		decode[event.ApprovalResolved](
			w,
			http.StatusOK,
			w.do("POST", "/v1/sessions/s1/calls/"+call+"/approval", allow, approver...),
		)
		assert.Equal(w, "resolution", w.await(turn, session.Waiting).Pending[0].Kind)
		w.refused(http.StatusForbidden, "forbidden", w.postResult(call, result, token...))
		for range 2 {
			decode[turns.PostedResult](w, http.StatusOK, w.postResult(call, result, approver...))
		}
		w.finish(turn)

		pass(10 * time.Minute)
		w.refused(http.StatusUnauthorized, "unauthorized", w.do("GET", "/v1/caller", nil, token...))
		w.do("DELETE", "/v1/sessions/s1", nil)
		pass(time.Minute)
		w.send("a new session of the same id")
		w.refused(http.StatusUnauthorized, "unauthorized", w.do("GET", "/v1/caller", nil, approver...))
		w.locked(func() { w.effects = nil })
	})
}

func TestWhatIsRestrictedToATenantDoesNotExistForOthers(t *testing.T) {
	for name, edits := range map[string][]string{
		"provider": {`"env:PROVIDER_KEY"}`, `"env:PROVIDER_KEY", tenants: [default]}`}, "tool": {"approval: ask",
			"approval: ask\n    tenants: [default]"},
	} {
		t.Run(name, func(t *testing.T) {
			runOnOne(t, calling(refundCall), func(w *world) {
				acme := []string{"Turnbook-Tenant", "acme"}
				own := object{"name": "own", "provider": "main", "model": "m", "tools": []string{"refund"}}
				decode[api.Agent](w, http.StatusCreated, w.do("POST", "/v1/agents", own, acme...))
				early := decode[api.Turn](
					w,
					http.StatusOK,
					w.do("POST", "/v1/sessions/early/turns?wait=60", object{"agent": "own", "input": "hi"}, acme...),
				)

				w.deploy(edits...)
				for _, agent := range []string{"support", "own"} {
					w.refused(
						http.StatusUnprocessableEntity,
						"unknown_agent",
						w.do("POST", "/v1/sessions/s1/turns", object{"agent": agent, "input": "hi"}, acme...),
					)
				}
				assert.Equal(
					w,
					"unknown_agent",
					w.submit("m1", `{"tenant": "acme", "session_id": "s1", "agent": "support", "input": "hi"}`).Code,
				)
				own["name"] = "another"
				w.refused(http.StatusUnprocessableEntity, "invalid_request", w.do("POST", "/v1/agents", own, acme...))
				assert.Equal(w, "own", only(w, get[api.List[api.Agent]](w, "/v1/agents", acme...).Data).Name)

				w.do("POST", "/v1/sessions/early/calls/"+early.Pending[0].CallID+"/approval", allow, acme...)
				pass(time.Second)
				assert.Empty(w, w.shopEffects(), "a call that was waiting ran all the same")
				early = get[api.Turn](w, turnPath(early), acme...)
				assert.Equal(w, name == "provider", early.Status == session.Failed, "%+v", early.Error)
				w.finish(w.send("hi"))
				assert.Len(w, w.shopEffects(), 1)
			})
		})
	}
}

func TestBrowsersAreAnsweredOnlyFromTheListedOrigins(t *testing.T) {
	runOnOne(t, chat, func(w *world) {
		w.deploy("prices:", "cors: {origins: [\"https://App.example.com:443/\"]}\nprices:")
		for origin, want := range map[string]string{
			"https://app.example.com": "https://app.example.com", "https://evil.example.com": "",
		} {
			preflight := w.open("OPTIONS", "/v1/sessions/s1/turns", nil, "Authorization", "", "Origin", origin,
				"Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,idempotency-key")
			require.NoError(w, preflight.Body.Close())
			assert.Equal(w, want, preflight.Header.Get("Access-Control-Allow-Origin"))
			assert.Equal(
				w,
				want,
				w.do("GET", "/v1/sessions", nil, "Authorization", "", "Origin", origin).Header.Get("Access-Control-Allow-Origin"),
			)
		}
	})
}
