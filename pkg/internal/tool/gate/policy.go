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
	fallback event.Verdict
}

type rule struct {
	when *schema.Schema
	then event.Verdict
}

func compile(written config.Policy, agentDefault event.Verdict) (policy, error) {
	compiled := policy{fallback: cmp.Or(written.Default, agentDefault, event.Allow)}
	for _, r := range written.Rules {
		when, err := schema.CompileRule(r.When)
		if err != nil {
			return policy{}, err
		}
		compiled.rules = append(compiled.rules, rule{when, r.Then})
	}
	return compiled, nil
}

func (p policy) verdict(arguments json.RawMessage) event.Verdict {
	for _, r := range p.rules {
		switch err := r.when.Check(arguments); {
		case err == nil:
			return r.then
		case errors.Is(err, schema.ErrUncheckable):
			return event.Deny
		}
	}
	return p.fallback
}
