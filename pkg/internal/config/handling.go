package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Handling is how a tool's calls are gated, and how their side effects are looked after.
type Handling struct {
	Approval     Policy        `json:"approval,omitzero"`
	Timeout      time.Duration `json:"timeout"`
	Idempotent   bool          `json:"idempotent,omitzero"`
	DedupeBy     []string      `json:"dedupe_by,omitempty"`
	AskIfUnknown bool          `json:"ask_if_unknown,omitzero"`
}

var defaultHandling = Handling{Timeout: time.Minute}

// Policy is the first rule that matches, or else Default, or else the agent's own.
type Policy struct {
	Default session.Verdict `json:"default,omitzero"`
	Rules   []Rule          `json:"rules,omitempty"`
}

// Rule gives its verdict on the arguments that match a JSON Schema.
type Rule struct {
	When json.RawMessage `json:"when"`
	Then session.Verdict `json:"then"`
}

func (h *Handling) keys() keys {
	return keys{
		"approval":   func(f field) { h.Approval = f.policy() },
		"timeout":    func(f field) { h.Timeout = f.duration(time.Millisecond, stackspec.MaxToolTimeout) },
		"idempotent": func(f field) { h.Idempotent = f.boolean() },
		"dedupe_by":  func(f field) { h.DedupeBy = f.texts() },
		"on_unknown": func(f field) { h.AskIfUnknown = f.oneOf("on_unknown", "continue", "ask") == "ask" },
	}
}

// checkAgainst refuses the name of an argument that a tool lacks: under dedupe_by it would make every call a repeat of
// the first, and in a rule it would match every call or none.
func (h Handling) checkAgainst(parameters json.RawMessage, withRules bool) error {
	declared, named := propertyNames(parameters), slices.Clone(h.DedupeBy)
	for _, rule := range h.Approval.Rules {
		if withRules {
			named = append(named, propertyNames(rule.When)...)
		}
	}
	for _, name := range named {
		if !slices.Contains(declared, name) {
			return fmt.Errorf("dedupe_by or a rule names the argument %q, which is not among the tool's parameters (%s); correct one of the two",
				name, cmp.Or(strings.Join(declared, ", "), "it has none"))
		}
	}
	return nil
}

func (f field) verdict() session.Verdict {
	return session.Verdict(f.oneOf("approval", string(session.Allow), string(session.Ask), string(session.Deny)))
}

func (f field) policy() (policy Policy) {
	if f.node.Kind == yaml.ScalarNode {
		return Policy{Default: f.verdict()}
	}
	f.object(keys{
		"default": func(f field) { policy.Default = f.verdict() },
		"rules":   func(f field) { f.items(func(f field) { policy.Rules = append(policy.Rules, f.rule()) }) },
	})
	return policy
}

func (f field) rule() (rule Rule) {
	var when map[string]any
	f.object(keys{
		"then": func(f field) { rule.Then = f.verdict() },
		"when": func(f field) {
			rule.When, when = f.schema("{properties: {amount: {minimum: 100}}}")
			if stray := strayKeyword(when); stray != "" {
				f.fail("%q is not a JSON Schema keyword that a rule can use; write a rule as in {properties: {amount: {minimum: 100}}}", stray)
			}
		},
	}, "when", "then")
	// In JSON Schema a property that is absent passes every test. Leaving an argument out must not earn an allow.
	if named := propertyNames(rule.When); rule.Then == session.Allow && len(named) > 0 {
		required, _ := when["required"].([]any)
		for _, name := range named {
			if !slices.Contains(required, any(name)) {
				required = append(required, name)
			}
		}
		when["required"] = required
		rule.When, _ = plainjson.Marshal(when)
	}
	return rule
}
