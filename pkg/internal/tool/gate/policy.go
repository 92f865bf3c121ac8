package gate

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/schema"
)

// policy is a config.Policy with its rules compiled.
type policy struct {
	rules    []rule
	fallback ruling
}

type rule struct {
	when *schema.Schema
	then ruling
}

// ruling is a verdict, with the approvers that it needs if it asks.
type ruling struct {
	verdict   event.Verdict
	approvers int
}

func compile(written config.Policy, agentDefault event.Verdict) (policy, error) {
	compiled := policy{fallback: ruling{cmp.Or(written.Default, agentDefault, event.Allow), written.Approvers}}
	for _, r := range written.Rules {
		when, err := schema.CompileRule(r.When)
		if err != nil {
			return policy{}, err
		}
		compiled.rules = append(compiled.rules, rule{when, ruling{r.Then, cmp.Or(r.Approvers, written.Approvers)}})
	}
	return compiled, nil
}

func (p policy) rule(arguments json.RawMessage) ruling {
	for _, r := range p.rules {
		switch err := r.when.Check(arguments); {
		case err == nil:
			return r.then
		case errors.Is(err, schema.ErrUncheckable):
			return ruling{verdict: event.Deny}
		}
	}
	return p.fallback
}

func (p policy) verdict(arguments json.RawMessage) event.Verdict { return p.rule(arguments).verdict }

// approvers is 0 for a call that does not ask.
func (p policy) approvers(arguments json.RawMessage) int {
	if found := p.rule(arguments); found.verdict == event.Ask {
		return found.approvers
	}
	return 0
}
