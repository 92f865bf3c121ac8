package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/pkg/internal/session"
)

// The scopes.
const (
	scopeRead    = "read"
	scopeTurns   = "turns"
	scopeApprove = "approve"
	scopeResults = "results"
	scopeUsage   = "usage"
	scopeAdmin   = "admin"
)

var (
	tokenScopes = []string{scopeRead, scopeTurns, scopeApprove, scopeResults}
	allScopes   = slices.Concat(tokenScopes, []string{scopeUsage, scopeAdmin})
)

// The kinds of credential, as the OpenAPI document names them.
const (
	operatorKey   = "operator_key"
	tenantKey     = "tenant_key"
	sessionToken  = "session_token"
	callbackToken = "callback_token"
)

// access says who may use an operation, besides the operator.
type access struct {
	// scopes has those of which a key needs one.
	scopes []string
	// tokens admits a session token with such a scope, to its own session.
	tokens, callbacks, public bool
}

func keysWith(scopes ...string) access   { return access{scopes: scopes} }
func tokensWith(scopes ...string) access { return access{scopes: scopes, tokens: true} }

var operatorOnly = access{}

// accessTo has every operation. One that is left out cannot be registered.
var accessTo = map[string]access{
	"health": {public: true}, "openapi": {public: true},

	"get-session": tokensWith(scopeRead), "list-turns": tokensWith(scopeRead), "get-turn": tokensWith(scopeRead),
	"read-events": tokensWith(scopeRead), "list-messages": tokensWith(scopeRead), "get-session-agent": tokensWith(scopeRead),
	"run-ag-ui": tokensWith(scopeTurns), "send-turn": tokensWith(scopeTurns), "cancel-turn": tokensWith(scopeTurns), "answer-approval": tokensWith(scopeApprove),
	"post-result": {scopes: []string{scopeResults}, tokens: true, callbacks: true},

	"list-sessions": keysWith(scopeRead), "list-all-turns": keysWith(scopeRead), "export-session": keysWith(scopeRead),
	"list-approvals": keysWith(scopeRead, scopeApprove),
	"open-session":   keysWith(scopeTurns), "fork": keysWith(scopeTurns), "add-context": keysWith(scopeTurns), "clear": keysWith(scopeTurns),
	"compact": keysWith(scopeTurns), "configure-session-agent": keysWith(scopeTurns), "unload-session-agent": keysWith(scopeTurns),
	"create-token": keysWith(tokenScopes...), "get-caller": tokensWith(allScopes...),
	"report-usage": keysWith(scopeUsage), "list-usage-records": keysWith(scopeUsage),

	"list-agents": keysWith(scopeRead, scopeAdmin), "get-agent": keysWith(scopeRead, scopeAdmin), "export-agent": keysWith(scopeRead, scopeAdmin),
	"list-providers": keysWith(scopeRead, scopeAdmin), "list-undelivered": keysWith(scopeRead, scopeAdmin),
	"list-mcp-servers": keysWith(scopeRead, scopeAdmin), "get-mcp-server": keysWith(scopeRead, scopeAdmin),

	"create-agent": keysWith(scopeAdmin), "import-agent": keysWith(scopeAdmin), "update-agent": keysWith(scopeAdmin), "delete-agent": keysWith(scopeAdmin),
	"create-key": keysWith(scopeAdmin), "list-keys": keysWith(scopeAdmin), "get-key": keysWith(scopeAdmin), "revoke-key": keysWith(scopeAdmin),
	"delete-session": keysWith(scopeAdmin), "wake-turn": keysWith(scopeAdmin), "retry-undelivered": keysWith(scopeAdmin),
	"reconnect-mcp-server": keysWith(scopeAdmin),

	"list-tenants": operatorOnly, "list-dead-letters": operatorOnly, "redrive": operatorOnly,
}

// securityOf documents who may use an operation.
func securityOf(operationID string) []map[string][]string {
	rule, declared := accessTo[operationID]
	if !declared {
		panic(fmt.Sprintf("operation %s is not in accessTo", operationID))
	}
	if rule.public {
		return []map[string][]string{{}}
	}
	choices := []map[string][]string{{operatorKey: {}}}
	for _, scope := range rule.scopes {
		if choices = append(choices, map[string][]string{tenantKey: {scope}}); rule.tokens && slices.Contains(tokenScopes, scope) {
			choices = append(choices, map[string][]string{sessionToken: {scope}})
		}
	}
	if rule.callbacks {
		choices = append(choices, map[string][]string{callbackToken: {}})
	}
	return choices
}

// authorize comes before a request is parsed, so that a refused caller learns nothing from its answer.
func authorize(request huma.Context, next func(huma.Context)) {
	if err := accessTo[request.Operation().OperationID].admit(callerOf(request.Context()), request.Param("id")); err != nil {
		_, out := humago.Unwrap(request)
		writeProblem(out, problemFor(request.Context(), err))
		return
	}
	next(request)
}

func (a access) admit(who caller, sessionID string) error {
	switch {
	case a.public, who.kind == operatorKey, who.kind == callbackToken && a.callbacks:
		return nil
	case a.scopes == nil:
		return forbidden("only the operator key may do this")
	case who.kind == sessionToken && !a.tokens:
		return forbidden("a session token may not do this; do it from your server, with a key")
	case who.kind == sessionToken && sessionID != "" && sessionID != who.SessionID:
		return forbidden("this token is for the session %q alone; make another", who.SessionID)
	case !slices.ContainsFunc(a.scopes, who.has):
		return lacking(strings.Join(a.scopes, " or "), "this")
	}
	return nil
}

func forbidden(format string, args ...any) *session.Refusal {
	return session.Refuse(session.Forbidden, "forbidden", format, args...)
}

func lacking(scope, deed string) *session.Refusal {
	return forbidden("%s needs the scope %s; use a credential that has it", deed, scope)
}
