package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/period"
)

const (
	// maxLimits bounds the writes of the commit that starts a call.
	maxLimits        = 5
	defaultDedupeFor = 90 * day
)

// Whom a limit or a dedupe key is for.
const (
	PerSession = "session"
	PerUser    = "user"
	PerTenant  = "tenant"
)

// What an argument can be bound to, besides a key of the session's metadata.
const (
	BindUser    = "user"
	BindTenant  = "tenant"
	BindSession = "session_id"
)

// Guard is the keys that hold a tool to more than one session's rules. They are read from the present config, so a
// change also applies to the turns that have started.
type Guard struct {
	// Bind says where the value of each bound argument comes from.
	Bind   map[string]Source `json:"bind,omitempty"`
	Limits []Limit           `json:"limits,omitempty"`
	// DedupeScope is empty for a session.
	DedupeScope string        `json:"dedupe_scope,omitzero"`
	DedupeFor   time.Duration `json:"dedupe_for,omitzero"`
}

// Source is BindUser, BindTenant, BindSession or metadata.KEY.
type Source string

// MetadataKey is the key, if the source is in the session's metadata.
func (s Source) MetadataKey() (string, bool) { return strings.CutPrefix(string(s), "metadata.") }

// Limit caps a tool's calls, or the sum of one of their arguments.
type Limit struct {
	// Sum is empty if calls are counted.
	Sum string          `json:"sum,omitzero"`
	Max decimal.Decimal `json:"max"`
	// Per is PerSession, PerUser, PerTenant or arguments.NAME.
	Per    string        `json:"per"`
	Period period.Period `json:"period,omitzero"`
	Then   event.Verdict `json:"then"`
}

// PerArgument is the argument for each of whose values the limit counts, if there is one.
func (l Limit) PerArgument() (string, bool) { return strings.CutPrefix(l.Per, "arguments.") }

func (l Limit) String() string {
	text := l.Max.String() + " calls"
	if l.Sum != "" {
		text = l.Max.String() + " of " + l.Sum
	}
	text += " per " + strings.TrimPrefix(l.Per, "arguments.")
	if l.Period != "" {
		text += " per " + string(l.Period)
	}
	return text
}

// Bound names the bound arguments, in order.
func (g Guard) Bound() []string { return names(g.Bind) }

// NeedsMetadata reports whether any argument is bound to the session's metadata.
func (g Guard) NeedsMetadata() bool {
	for _, source := range g.Bind {
		if _, inMetadata := source.MetadataKey(); inMetadata {
			return true
		}
	}
	return false
}

func (g *Guard) keys() keys {
	return keys{
		"bind": func(f field) {
			g.Bind = map[string]Source{}
			f.entries(func(name string, f field) { g.Bind[name] = f.source() })
		},
		"limits": func(f field) {
			f.items(func(f field) { g.Limits = append(g.Limits, f.limit()) })
			if len(g.Limits) > maxLimits {
				f.fail("a tool has at most %d limits; remove some", maxLimits)
			}
		},
		"dedupe_scope": func(f field) {
			if scope := f.oneOf("dedupe_scope", PerSession, PerUser, PerTenant); scope != PerSession {
				g.DedupeScope = scope
			}
		},
		"dedupe_for": func(f field) { g.DedupeFor = f.duration(time.Second, 3650*day) },
	}
}

// HoldsKeysFor is how long a dedupe key that is wider than a session is held.
func (g Guard) HoldsKeysFor() time.Duration { return cmp.Or(g.DedupeFor, defaultDedupeFor) }

func (f field) source() Source {
	source := Source(f.text())
	key, inMetadata := source.MetadataKey()
	if key == "" || !inMetadata && !slices.Contains([]Source{BindUser, BindTenant, BindSession}, source) {
		f.fail("an argument cannot be bound to %q; use user, tenant, session_id or metadata.KEY", source)
	}
	return source
}

func (f field) limit() Limit {
	limit := Limit{Then: event.Deny}
	f.object(keys{
		"sum": func(f field) {
			limit.Sum = f.text()
			if limit.Sum == "" {
				f.fail("this is empty; name an argument, or remove the key to count calls")
			}
		},
		"max": func(f field) { limit.Max = f.decimal("an amount; write it") },
		"per": func(f field) {
			limit.Per = f.text()
			name, isArgument := limit.PerArgument()
			if name == "" || !isArgument && !slices.Contains([]string{PerSession, PerUser, PerTenant}, name) {
				f.fail("a limit cannot be per %q; use session, user, tenant or arguments.NAME", limit.Per)
			}
		},
		"period": func(f field) {
			limit.Period = period.Period(f.oneOf("period", string(period.Hour), string(period.Day), string(period.Month)))
		},
		"then": func(f field) { limit.Then = event.Verdict(f.oneOf("verdict", string(event.Deny), string(event.Ask))) },
	}, "max", "per")
	if limit.Period == "" && limit.Per != PerSession && limit.Per != "" {
		f.fail("period is missing; add hour, day or month. Only a limit per session can do without")
	}
	if limit.Sum == "" && !limit.Max.IsInteger() {
		f.fail("without sum this counts calls; add sum, or make max a whole number")
	}
	return limit
}

// checkKeysAgree refuses the keys of a policy that do not go together.
func (p ToolPolicy) checkKeysAgree() error {
	switch {
	case len(p.DedupeBy) == 0 && (p.DedupeScope != "" || p.DedupeFor != 0):
		return errors.New("dedupe_scope and dedupe_for need dedupe_by; add it, or remove them")
	case p.DedupeFor != 0 && p.DedupeScope == "":
		return errors.New("a session holds its values for as long as it exists; set dedupe_scope, or remove dedupe_for")
	}
	for _, name := range p.Approval.Editable {
		if _, isBound := p.Bind[name]; isBound {
			return fmt.Errorf("the argument %q is bound, so it cannot be edited; remove it from approval.editable", name)
		}
	}
	return nil
}

// namedArgument is an argument that a key of the config depends on, with the type that it must be able to have.
type namedArgument struct{ key, name, kind string }

func (p ToolPolicy) namedArguments() (named []namedArgument) {
	for _, name := range p.DedupeBy {
		named = append(named, namedArgument{"dedupe_by", name, ""})
	}
	for _, name := range p.Approval.Editable {
		named = append(named, namedArgument{"approval.editable", name, ""})
	}
	for _, name := range p.Bound() {
		kind := "string"
		if _, inMetadata := p.Bind[name].MetadataKey(); inMetadata {
			kind = ""
		}
		named = append(named, namedArgument{"bind", name, kind})
	}
	for _, limit := range p.Limits {
		if limit.Sum != "" {
			named = append(named, namedArgument{"limits", limit.Sum, "number"})
		}
		if name, isArgument := limit.PerArgument(); isArgument {
			named = append(named, namedArgument{"limits", name, ""})
		}
	}
	return named
}

func (a namedArgument) checkAgainst(parameters object) error {
	described, err := property(parameters, "", a.name)
	if err == nil && !mayBe(described, a.kind) {
		err = fmt.Errorf("the argument %q must be a %s, and is of type %v; correct it", a.name, a.kind, described["type"])
	}
	if err != nil {
		return fmt.Errorf("in %s, %w", a.key, err)
	}
	return nil
}

// HasTerms reports whether the policy has any key that is read from the present config.
func (p ToolPolicy) HasTerms() bool {
	return len(p.Bind)+len(p.Limits)+len(p.Approval.Editable) > 0 || p.DedupeScope != "" || p.Approval.needsSeveral()
}

// GuardedArguments names the arguments that the policy's terms depend on.
func (p ToolPolicy) GuardedArguments() (all []string) {
	for _, named := range p.namedArguments() {
		all = append(all, named.name)
	}
	return all
}

// Declares reports whether a tool's parameters have an argument.
func (t ToolSpec) Declares(name string) bool {
	var described struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(t.Parameters, &described)
	return described.Properties[name] != nil
}

// PresentPolicy returns the policy that this config gives a tool. It is zero if the config does not declare the tool.
func (c *Config) PresentPolicy(tool event.ToolName) ToolPolicy {
	if tool.Server == "" {
		return c.Tools[tool.Name].ToolPolicy
	}
	server := c.MCPServers[tool.Server]
	if own, isNamed := server.Tools[tool.Tool]; isNamed {
		return own
	}
	return server.ToolPolicy
}

// LimitedTool is a tool that has limits, under the name that a model uses.
type LimitedTool struct {
	Name   string
	Limits []Limit
}

// LimitedTools lists the tools that have limits, by name.
func (c *Config) LimitedTools() (all []LimitedTool) {
	for name, tool := range c.Tools {
		all = append(all, LimitedTool{name, tool.Limits})
	}
	for _, server := range c.MCPServers {
		for remote, policy := range server.Tools {
			all = append(all, LimitedTool{server.offeredName(remote), policy.Limits})
		}
	}
	slices.SortFunc(all, func(a, b LimitedTool) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(all, func(tool LimitedTool) bool { return tool.Limits == nil })
}
