package config

import (
	"context"
	"net/url"
	"regexp"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Messages in this file never quote the value, which may be a secret typed in by mistake.

var secretReference = regexp.MustCompile(`^(env:[A-Za-z_][A-Za-z0-9_]*|secret:[A-Za-z0-9/_+=.@:!-]+)$`)

func (c *Config) readSecret(f field, forTool bool) secret.Value {
	if !secretReference.MatchString(f.node.Value) {
		f.fail("a secret is named here, never written; use env:VARIABLE or secret:NAME, with no space, for the whole value")
	}
	value := secret.Value(f.node.Value)
	c.Secrets = append(c.Secrets, SecretUse{Place: f.Place, Value: value, ForTool: forTool})
	return value
}

// readRetiredSecrets notes secrets that only pinned definitions still name, so that the stack goes on granting them.
func (c *Config) readRetiredSecrets(f field) {
	f.object(keys{
		"providers": func(f field) { f.items(func(f field) { c.readSecret(f, false) }) },
		"tools":     func(f field) { f.items(func(f field) { c.readSecret(f, true) }) },
	})
}

func (f field) url() string {
	address, err := url.Parse(f.node.Value)
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		f.fail("this is not a URL; write it in full, such as https://example.com/path")
	case address.User != nil:
		f.fail("a URL must not hold a password; send it in a header, as env:VARIABLE or secret:NAME")
	}
	return f.node.Value
}

// CheckEnv reports the env: references that cannot be resolved.
func (c *Config) CheckEnv(ctx context.Context, secrets *secret.Resolver) error {
	var problems Problems
	for _, use := range c.Secrets {
		if name, inEnv := use.Value.EnvName(); inEnv {
			if _, err := secrets.Resolve(ctx, use.Value); err != nil {
				problems = append(problems, use.Problem("the variable %s is not set; export it before starting Turnbook", name))
			}
		}
	}
	return problems.OrNil()
}
