package config

import (
	"maps"
	"regexp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

var (
	// wholeRoute matches an address that has the part of the path which a driver adds.
	wholeRoute = regexp.MustCompile(`/(chat/completions|responses|messages)/*(\?|$)`)
	endsInV1   = regexp.MustCompile(`/v1/*(\?|$)`)
	// innerReference matches what looks like a secret's name inside a longer value.
	innerReference = regexp.MustCompile(`[ =](env|secret):\w|\$\{\w+\}`)
)

// warnOfUnusedApprovers notes a tool that looks guarded by several people, and asks nobody.
func (c *Config) warnOfUnusedApprovers(policy ToolPolicy, f field) {
	limitAsks := slices.ContainsFunc(policy.Limits, func(limit Limit) bool { return limit.Then == event.Ask })
	asks := policy.Approval.Default == event.Ask || policy.Approval.ruleAsks() || limitAsks
	if policy.Approval.Approvers > 1 && !asks {
		c.Warnings = append(c.Warnings, f.Problem(
			"approvers has no effect, since no call asks; set ask as the default, or on a rule or a limit",
		))
	}
}

// warnAbout notes what is valid in a provider, and yet is most likely a slip. No warning quotes a value.
func (c *Config) warnAbout(provider Provider) {
	warn := func(format string, args ...any) { c.Warnings = append(c.Warnings, provider.Problem(format, args...)) }
	address := string(provider.BaseURL)
	isAnthropic := provider.Kind == AnthropicMessages || provider.Kind == AnthropicSessions
	if wholeRoute.MatchString(address) || isAnthropic && endsInV1.MatchString(address) {
		warn("base_url ends with a part of the path that Turnbook adds by itself; remove that part")
	}
	values := map[string]secret.Value{"base_url": provider.BaseURL}
	maps.Copy(values, provider.Headers)
	for _, name := range names(values) {
		if innerReference.MatchString(string(values[name])) {
			warn("%s is sent as it is written; for a secret, write env:VARIABLE or secret:NAME as the whole value", name)
		}
	}
}
