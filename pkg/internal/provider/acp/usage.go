package acp

import (
	"cmp"
	"encoding/json"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// This file turns the figures in a prompt's reply into the turn's usage.

// recordUsage stages what this prompt used.
func (r *run) recordUsage(reported json.RawMessage) {
	model, _ := r.models()
	served, _ := model.CurrentValue.(string)
	r.host.SetOrigin(session.Origin{Model: cmp.Or(served, r.turn.Agent.Model)})
	tokens, total := parseUsage(reported)
	if tokens.Input == nil && tokens.Output == nil {
		r.host.AddUsage(usage.Reading{})
		return
	}
	// Agents differ on whether input includes the cache figures, and the total tells which.
	includesCached := total < tokens.AllInput()+usage.OrZero(tokens.Output)
	reading := usage.Reading{Tokens: &tokens}.Checked()
	if r.countsCumulatively() {
		reading.Tokens = new(r.sinceLastPrompt(*reading.Tokens))
	}
	if includesCached {
		reading.Tokens = new(reading.Tokens.WithoutCached())
	}
	r.host.AddUsage(reading)
}

// parseUsage leaves a count unknown if it is missing or is not a whole number. The SDK's type would read it as 0.
func parseUsage(reported json.RawMessage) (_ usage.Tokens, total int64) {
	var counts map[string]json.RawMessage
	_ = json.Unmarshal(reported, &counts)
	read := func(name string) (count *int64) {
		if json.Unmarshal(counts[name], &count) != nil {
			return nil
		}
		return count
	}
	return usage.Tokens{
		Input:      read("inputTokens"),
		Output:     read("outputTokens"),
		CacheRead:  read("cachedReadTokens"),
		CacheWrite: read("cachedWriteTokens"),
		Reasoning:  read("thoughtTokens"),
	}, usage.OrZero(read("totalTokens"))
}

// countsCumulatively reports whether the agent's figures are its process's totals. The figures alone cannot tell, since
// each turn's own figures usually grow too.
func (p *process) countsCumulatively() bool {
	if p.Child.Usage != "" {
		return p.Child.Usage == config.UsageCumulative
	}
	return p.name == copilot
}

// sinceLastPrompt takes the agent's new totals, and returns what they have grown by. If they went down, the agent has
// begun to count again.
func (a *agent) sinceLastPrompt(totals usage.Tokens) usage.Tokens {
	growth, _ := totals.Since(a.totals)
	if usage.OrZero(growth.Input) < 0 || usage.OrZero(growth.Output) < 0 {
		a.totals = usage.Tokens{}
		growth = totals
	}
	// A count that is missing this time keeps its last total, so that it is not billed again when it returns.
	a.totals = a.totals.Plus(growth)
	return growth
}
