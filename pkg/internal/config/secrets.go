package config

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/net/http/httpguts"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Messages in this file never quote the value, which may be a secret typed in by mistake.

var secretReference = regexp.MustCompile(`^(env:[A-Za-z_][A-Za-z0-9_]*|secret:[A-Za-z0-9/_+=.@:!-]+)$`)

func (c *Config) readSecret(f field, reader Reader) secret.Value {
	if !secretReference.MatchString(f.node.Value) {
		f.fail("a secret is named here, never written; use env:VARIABLE or secret:NAME, with no space, for the whole value")
	}
	value := secret.Value(f.node.Value)
	c.Secrets = append(c.Secrets, SecretUse{Place: f.Place, Value: value, Reader: reader})
	return value
}

// readRetiredSecrets records secrets that only the pinned definitions of running turns still use, so that the stack
// keeps granting access to them.
func (c *Config) readRetiredSecrets(f field) {
	known := keys{}
	for _, reader := range []Reader{ForProvider, ForChild, ForTool} {
		known[string(reader)] = func(f field) { f.items(func(f field) { c.readSecret(f, reader) }) }
	}
	f.object(known)
}

var credentialName = regexp.MustCompile(`(?i)authorization|cookie|password|secret|token|(api|access|private)[-_]?key`)

// NamesACredential reports whether the name of a header, a variable or a parameter suggests that its value is secret.
func NamesACredential(name string) bool { return credentialName.MatchString(name) }

// readSetting reads the value of a header or a variable, which must be a secret if its name suggests one.
func (c *Config) readSetting(name string, f field, reader Reader) secret.Value {
	if value := secret.Value(f.text()); !value.IsReference() && !NamesACredential(name) {
		return value
	}
	return c.readSecret(f, reader)
}

func (c *Config) readHeaders(f field, reader Reader) map[string]secret.Value {
	headers := map[string]secret.Value{}
	f.entries(func(name string, f field) {
		name = http.CanonicalHeaderKey(name)
		switch {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(f.node.Value):
			f.fail("this cannot be sent as a header; use letters, digits and - in the name, and one line as the value")
		case name == "Idempotency-Key" || strings.HasPrefix(name, "Turnbook-"):
			f.fail("Turnbook sets this header itself; remove it")
		default:
			headers[name] = c.readSetting(name, f, reader)
		}
	})
	return headers
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (c *Config) readEnv(f field, reader Reader) map[string]secret.Value {
	env := map[string]secret.Value{}
	f.entries(func(name string, f field) {
		if !variableName.MatchString(name) {
			f.fail("this is not a variable's name; use letters, digits and _")
		}
		env[name] = c.readSetting(name, f, reader)
	})
	return env
}

// readAddress reads a URL, or a reference to one.
func (c *Config) readAddress(f field, reader Reader) secret.Value {
	if secret.Value(f.node.Value).IsReference() {
		address := c.readSecret(f, reader)
		c.Secrets[len(c.Secrets)-1].IsAddress = true
		return address
	}
	return secret.Value(f.url())
}

func (f field) url() string {
	if _, err := ParseAddress(f.node.Value); err != nil {
		f.fail("%s", err)
	}
	return f.node.Value
}

// ParseAddress reads the URL of a service. Its error does not quote the text.
func ParseAddress(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Hostname() == "" || address.Scheme != "http" && address.Scheme != "https":
		return nil, errors.New("this is not a URL; write it in full, such as https://example.com/path")
	case address.User != nil:
		return nil, errors.New("a URL must not hold a password; send it in a header, as env:VARIABLE or secret:NAME")
	}
	return address, nil
}

// BadWebhookSecret says what is wrong with a secret that Standard Webhooks cannot sign with.
const BadWebhookSecret = "the webhook's secret is not base64; make one with: echo whsec_$(openssl rand -base64 32)"

// CheckEnv reports the env: references that cannot be used.
func (c *Config) CheckEnv(ctx context.Context, secrets *secret.Resolver) error {
	var problems Problems
	for _, use := range c.Secrets {
		if name, inEnv := use.Value.EnvName(); inEnv {
			if text, err := secrets.Resolve(ctx, use.Value); err != nil {
				problems = append(problems, use.Problem("the variable %s is not set; export it before starting Turnbook", name))
			} else if _, err := standardwebhooks.NewWebhook(text); err != nil && use.Signs {
				problems = append(problems, use.Problem("%s", BadWebhookSecret))
			} else if _, err := ParseAddress(text); err != nil && use.IsAddress {
				problems = append(problems, use.Problem("the variable %s: %s", name, err))
			}
		}
	}
	return problems.OrNil()
}
