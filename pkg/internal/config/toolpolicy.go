package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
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
	Guard
}

var defaultToolPolicy = ToolPolicy{Timeout: time.Minute}

// Policy decides a call's verdict: the first rule that matches, or else Default, or else the agent's default.
type Policy struct {
	Default event.Verdict `json:"default,omitzero"`
	Rules   []Rule        `json:"rules,omitempty"`
	// Approvers is how many must allow a call that asks. 0 is one.
	Approvers int      `json:"approvers,omitzero"`
	Editable  []string `json:"editable,omitempty"`
}

const maxApprovers = 10

func (p Policy) ruleAsks() bool {
	return slices.ContainsFunc(p.Rules, func(rule Rule) bool { return rule.Then == event.Ask })
}

func (p Policy) needsSeveral() bool {
	return p.Approvers > 1 || slices.ContainsFunc(p.Rules, func(rule Rule) bool { return rule.Approvers > 1 })
}

// Rule gives its verdict on the arguments that match a JSON Schema.
type Rule struct {
	When json.RawMessage `json:"when"`
	Then event.Verdict   `json:"then"`
	// Approvers is 0 for the policy's.
	Approvers int `json:"approvers,omitzero"`
}

// keys are those of one tool.
func (p *ToolPolicy) keys() keys {
	known := p.sharedKeys()
	known["dedupe_by"] = func(f field) { p.DedupeBy = f.texts() }
	maps.Copy(known, p.Guard.keys())
	return known
}

// sharedKeys are those that an MCP server can also set for all of its tools.
func (p *ToolPolicy) sharedKeys() keys {
	return keys{
		"approval":   func(f field) { p.Approval = f.policy() },
		"timeout":    func(f field) { p.Timeout = f.duration(time.Millisecond, stackspec.MaxToolTimeout) },
		"idempotent": func(f field) { p.Idempotent = f.boolean() },
		"on_unknown": func(f field) { p.AskIfUnknown = f.oneOf("on_unknown", "continue", "ask") == "ask" },
	}
}

// checkAgainst refuses a policy that does not fit the tool's parameters. If dedupe_by named an argument that the tool
// lacks, every call would look like a repeat of the first.
func (p ToolPolicy) checkAgainst(parameters json.RawMessage, withRules bool) error {
	named := p.namedArguments()
	if len(named)+len(p.Approval.Rules) == 0 {
		return nil
	}
	described := decodeSchema(parameters)
	for _, argument := range named {
		if err := argument.checkAgainst(described); err != nil {
			return err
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
		"default":   func(f field) { policy.Default = f.verdict() },
		"rules":     func(f field) { f.items(func(f field) { policy.Rules = append(policy.Rules, f.rule()) }) },
		"approvers": func(f field) { policy.Approvers = f.count(1, maxApprovers) },
		"editable":  func(f field) { policy.Editable = f.texts() },
	})
	// Nobody who writes approvers: 2 means that no call ever asks.
	if !policy.ruleAsks() && policy.Approvers+len(policy.Editable) > 0 {
		policy.Default = cmp.Or(policy.Default, event.Ask)
	}
	return policy
}

func (f field) rule() (rule Rule) {
	var when map[string]any
	f.object(keys{
		"then":      func(f field) { rule.Then = f.verdict() },
		"approvers": func(f field) { rule.Approvers = f.count(1, maxApprovers) },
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
	if rule.Approvers > 0 && rule.Then != event.Ask {
		f.fail("only a rule that asks has approvers; set then: ask, or remove approvers")
	}
	if rule.Then == event.Allow && when != nil {
		makeStrict(when)
		rule.When, _ = plainjson.Marshal(when)
	}
	return rule
}
