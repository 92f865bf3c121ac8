package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/turnbook/turnbook/pkg/internal/auth"
)

// access says who may use an operation, besides the operator.
type access struct {
	// A key needs at least one of these scopes.
	scopes []string
	// tokens also allows a session token with one of the scopes, for its own session only.
	tokens bool
	// callbacks also allows an async tool's callback token.
	callbacks bool
	// public needs no credential.
	public bool
}

func keysWith(scopes ...string) access   { return access{scopes: scopes} }
func tokensWith(scopes ...string) access { return access{scopes: scopes, tokens: true} }

var operatorOnly = access{}

// accessTo has the access rule of every operation. Registering an operation that is not listed panics.
var accessTo = map[string]access{
	"health":  {public: true},
	"openapi": {public: true},

	"get-session":       tokensWith(auth.ScopeRead),
	"list-turns":        tokensWith(auth.ScopeRead),
	"get-turn":          tokensWith(auth.ScopeRead),
	"read-events":       tokensWith(auth.ScopeRead),
	"follow-turn":       tokensWith(auth.ScopeRead),
	"list-messages":     tokensWith(auth.ScopeRead),
	"get-session-agent": tokensWith(auth.ScopeRead),
	"run-ag-ui":         tokensWith(auth.ScopeTurns),
	"send-chat":         tokensWith(auth.ScopeTurns),
	"resume-chat":       tokensWith(auth.ScopeRead),
	"read-chat":         tokensWith(auth.ScopeRead),
	"send-turn":         tokensWith(auth.ScopeTurns),
	"cancel-turn":       tokensWith(auth.ScopeTurns),
	"answer-approval":   tokensWith(auth.ScopeApprove),
	"post-result":       {scopes: []string{auth.ScopeResults}, tokens: true, callbacks: true},

	"list-sessions":           keysWith(auth.ScopeRead),
	"list-all-turns":          keysWith(auth.ScopeRead),
	"export-session":          keysWith(auth.ScopeRead),
	"list-approvals":          keysWith(auth.ScopeRead, auth.ScopeApprove),
	"open-session":            keysWith(auth.ScopeTurns),
	"update-session":          keysWith(auth.ScopeTurns),
	"fork":                    keysWith(auth.ScopeTurns),
	"add-context":             keysWith(auth.ScopeTurns),
	"clear":                   keysWith(auth.ScopeTurns),
	"compact":                 keysWith(auth.ScopeTurns),
	"configure-session-agent": keysWith(auth.ScopeTurns),
	"unload-session-agent":    keysWith(auth.ScopeTurns),
	"create-token":            keysWith(auth.TokenScopes...),
	"get-caller":              tokensWith(auth.AllScopes...),
	"check-streaming":         tokensWith(auth.AllScopes...),
	"report-usage":            keysWith(auth.ScopeUsage),
	"read-limits":             keysWith(auth.ScopeRead, auth.ScopeUsage, auth.ScopeApprove),
	"read-metrics":            keysWith(auth.ScopeUsage),
	"list-usage-records":      keysWith(auth.ScopeUsage),

	"create-response":     tokensWith(auth.ScopeTurns),
	"cancel-response":     tokensWith(auth.ScopeTurns),
	"get-response":        tokensWith(auth.ScopeRead),
	"list-input-items":    tokensWith(auth.ScopeRead),
	"delete-response":     keysWith(auth.ScopeAdmin),
	"create-conversation": keysWith(auth.ScopeTurns),
	"list-models":         keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"get-model":           keysWith(auth.ScopeRead, auth.ScopeAdmin),

	"list-batches":       keysWith(auth.ScopeRead),
	"get-batch":          keysWith(auth.ScopeRead),
	"read-batch-results": keysWith(auth.ScopeRead),
	"list-schedules":     keysWith(auth.ScopeRead),
	"add-to-batch":       keysWith(auth.ScopeTurns),
	"retry-batch":        keysWith(auth.ScopeTurns),
	"cancel-batch":       keysWith(auth.ScopeTurns),
	"delete-batch":       keysWith(auth.ScopeAdmin),

	"list-agents":      keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"get-agent":        keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"export-agent":     keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"list-providers":   keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"list-undelivered": keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"list-mcp-servers": keysWith(auth.ScopeRead, auth.ScopeAdmin),
	"get-mcp-server":   keysWith(auth.ScopeRead, auth.ScopeAdmin),

	"create-agent":         keysWith(auth.ScopeAdmin),
	"import-agent":         keysWith(auth.ScopeAdmin),
	"update-agent":         keysWith(auth.ScopeAdmin),
	"delete-agent":         keysWith(auth.ScopeAdmin),
	"create-key":           keysWith(auth.ScopeAdmin),
	"list-keys":            keysWith(auth.ScopeAdmin),
	"get-key":              keysWith(auth.ScopeAdmin),
	"revoke-key":           keysWith(auth.ScopeAdmin),
	"delete-session":       keysWith(auth.ScopeAdmin),
	"erase-user":           keysWith(auth.ScopeAdmin),
	"list-model-requests":  keysWith(auth.ScopeAdmin),
	"wake-turn":            keysWith(auth.ScopeAdmin),
	"retry-undelivered":    keysWith(auth.ScopeAdmin),
	"reconnect-mcp-server": keysWith(auth.ScopeAdmin),

	"list-tenants":      operatorOnly,
	"list-dead-letters": operatorOnly,
	"run-checkup":       operatorOnly,
	"back-up":           operatorOnly,
	"redrive":           operatorOnly,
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
	choices := []map[string][]string{{auth.OperatorKey: {}}}
	for _, scope := range rule.scopes {
		choices = append(choices, map[string][]string{auth.TenantKey: {scope}})
		if rule.tokens && slices.Contains(auth.TokenScopes, scope) {
			choices = append(choices, map[string][]string{auth.SessionToken: {scope}})
		}
	}
	if rule.callbacks {
		choices = append(choices, map[string][]string{auth.CallbackToken: {}})
	}
	return choices
}

// authorize checks the operation's access rule. It runs before the request is parsed, so that a refused caller learns
// nothing from validation errors.
func authorize(request huma.Context, next func(huma.Context)) {
	rule := accessTo[request.Operation().OperationID]
	if err := rule.admit(auth.CallerOf(request.Context()), request.Param("id")); err != nil {
		_, out := humago.Unwrap(request)
		writeProblem(out, problemFor(request.Context(), err))
		return
	}
	next(request)
}

func (a access) admit(who auth.Caller, sessionID string) error {
	switch {
	case a.public, who.Kind == auth.OperatorKey, who.Kind == auth.CallbackToken && a.callbacks:
		return nil
	case a.scopes == nil:
		return auth.Forbidden("only the operator key may do this")
	case who.Kind == auth.SessionToken && !a.tokens:
		return auth.Forbidden("a session token may not do this; do it from your server, with a key")
	case sessionID != "" && who.CheckSession(sessionID) != nil:
		return who.CheckSession(sessionID)
	case !slices.ContainsFunc(a.scopes, who.Has):
		return auth.LacksScope(strings.Join(a.scopes, " or "), "this")
	}
	return nil
}
