package config

import (
	"encoding/json"
	"fmt"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// ToolPolicy says which of a tool's calls need approval, and how timeouts, repeats and unknown outcomes are handled.
type ToolPolicy struct {
	Approval     Policy        `json:"approval,omitzero"`
	Timeout      time.Duration `json:"timeout"`
	Idempotent   bool          `json:"idempotent,omitzero"`
	DedupeBy     []string      `json:"dedupe_by,omitempty"`
	AskIfUnknown bool          `json:"ask_if_unknown,omitzero"`
}

var defaultToolPolicy = ToolPolicy{Timeout: time.Minute}

// Policy decides a call's verdict: the first rule that matches, or else Default, or else the agent's default.
type Policy struct {
	Default event.Verdict `json:"default,omitzero"`
	Rules   []Rule        `json:"rules,omitempty"`
}

// Rule gives its verdict on the arguments that match a JSON Schema.
type Rule struct {
	When json.RawMessage `json:"when"`
	Then event.Verdict   `json:"then"`
}

func (p *ToolPolicy) keys() keys {
	return keys{
		"approval":   func(f field) { p.Approval = f.policy() },
		"timeout":    func(f field) { p.Timeout = f.duration(time.Millisecond, stackspec.MaxToolTimeout) },
		"idempotent": func(f field) { p.Idempotent = f.boolean() },
		"dedupe_by":  func(f field) { p.DedupeBy = f.texts() },
		"on_unknown": func(f field) { p.AskIfUnknown = f.oneOf("on_unknown", "continue", "ask") == "ask" },
	}
}

// checkAgainst refuses a policy that does not fit the tool's parameters. If dedupe_by named an argument that the tool
// lacks, every call would look like a repeat of the first.
func (p ToolPolicy) checkAgainst(parameters json.RawMessage, withRules bool) error {
	if len(p.DedupeBy)+len(p.Approval.Rules) == 0 {
		return nil
	}
	described := decodeSchema(parameters)
	for _, name := range p.DedupeBy {
		if _, err := property(described, "", name); err != nil {
			return fmt.Errorf("in dedupe_by, %w", err)
		}
	}
	for i, rule := range p.Approval.Rules {
		if when := decodeSchema(rule.When); withRules && when != nil {
			if err := checkRule(when, described, ""); err != nil {
				return fmt.Errorf("in approval.rules[%d], %w", i, err)
			}
		}
	}
	return nil
}

func (f field) verdict() event.Verdict {
	return event.Verdict(f.oneOf("approval", string(event.Allow), string(event.Ask), string(event.Deny)))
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
			if when == nil {
				return
			}
			if err := checkRule(when, nil, ""); err != nil {
				rule.When = nil
				when = nil
				f.fail("%s", err)
			}
		},
	}, "when", "then")
	if rule.Then == event.Allow && when != nil {
		makeStrict(when)
		rule.When, _ = plainjson.Marshal(when)
	}
	return rule
}
