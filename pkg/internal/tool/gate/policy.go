package gate

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// policy is a config.Policy with its rules compiled.
type policy struct {
	rules    []rule
	fallback session.Verdict
}

type rule struct {
	when *schema.Schema
	then session.Verdict
}

func compile(written config.Policy, agentDefault session.Verdict) (policy, error) {
	compiled := policy{fallback: cmp.Or(written.Default, agentDefault, session.Allow)}
	for _, r := range written.Rules {
		when, err := schema.Compile(r.When)
		if err != nil {
			return policy{}, err
		}
		compiled.rules = append(compiled.rules, rule{when, r.Then})
	}
	return compiled, nil
}

func (p policy) verdict(arguments json.RawMessage) session.Verdict {
	for _, r := range p.rules {
		switch err := r.when.Check(arguments); {
		case err == nil:
			return r.then
		case errors.Is(err, schema.ErrUncheckable):
			return session.Deny
		}
	}
	return p.fallback
}
