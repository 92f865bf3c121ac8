package config

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// HTTPTarget is where an HTTP tool's requests go, and how they are made.
type HTTPTarget struct {
	URL     string                  `json:"url"`
	Headers map[string]secret.Value `json:"headers,omitempty"`
	// Method is empty for POST.
	Method string `json:"method,omitzero"`
	// InURL names the arguments that the URL has placeholders for. Any other braces in it are only text.
	InURL []string `json:"in_url,omitempty"`
	// Body, if set, is the argument whose value is the whole body.
	Body string `json:"body,omitzero"`
	// Form means that the body is URL-encoded, and not JSON.
	Form bool `json:"form,omitzero"`
	// Secrets each sign the request.
	Secrets []secret.Value `json:"secrets,omitempty"`
}

// Placeholder matches {name} in a URL.
var Placeholder = regexp.MustCompile(`\{([^{}/?&="]+)\}`)

var (
	// HTTPMethods are those that a tool may have.
	HTTPMethods       = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	placeholderInHost = regexp.MustCompile(`^[^/?#]*(//[^/?#]*)?\{`)
	placeholderInKey  = regexp.MustCompile(`\?(.*&)?[^=&]*\{`)
)

// HasBody reports whether requests have a body.
func (t HTTPTarget) HasBody() bool {
	return t.Body != "" || t.Method != http.MethodGet && t.Method != http.MethodDelete
}

func (c *Config) targetKeys(target *HTTPTarget) keys {
	return keys{
		"url": func(f field) {
			target.URL = f.node.Value
			if placeholderInHost.MatchString(target.URL) {
				f.fail("an argument cannot choose the host; put {name} only in the path or the query")
			} else {
				f.url()
			}
		},
		"headers": func(f field) { target.Headers = c.readHeaders(f, ForTool) },
		"secret":  func(f field) { target.Secrets = c.readSigningSecrets(f, ForTool) },
	}
}

func (c *Config) readHTTPTarget(f field) (target HTTPTarget) {
	known := c.targetKeys(&target)
	known["method"] = func(f field) {
		target.Method = strings.ToUpper(f.text())
		if !slices.Contains(HTTPMethods, target.Method) {
			f.oneOf("method", HTTPMethods...)
		}
	}
	known["body"] = func(f field) { target.Body = f.text() }
	known["form"] = func(f field) { target.Form = f.boolean() }
	f.object(known, "url")
	switch {
	case target.Method == http.MethodGet && target.Body != "":
		f.fail("a GET has no body; remove body, or use another method")
	case target.Form && !target.HasBody():
		f.fail("these requests have no body; remove form")
	}
	return target
}

// readSigningSecrets reads one secret, or the two that are both in use during a rotation.
func (c *Config) readSigningSecrets(f field, reader Reader) (secrets []secret.Value) {
	read := func(f field) {
		secrets = append(secrets, c.readSecret(f, reader))
		c.Secrets[len(c.Secrets)-1].Signs = true
	}
	if f.node.Kind != yaml.SequenceNode {
		read(f)
		return secrets
	}
	f.items(read)
	if len(secrets) == 0 || len(secrets) > 2 {
		f.fail("give one secret, or two during a rotation")
	}
	return secrets
}

// completeHTTP finds the placeholders in a tool's URL, and gives its check what that inherits.
func (c *Config) completeHTTP(tool *Tool, f field) {
	target := &tool.HTTP
	address, _, _ := strings.Cut(target.URL, "#")
	for _, match := range Placeholder.FindAllStringSubmatch(address, -1) {
		name := match[1]
		notDeclared := fmt.Sprintf("the URL has {%s}, which is not among the tool's parameters", name)
		switch {
		case slices.Contains(target.InURL, name):
		case tool.Declares(name):
			target.InURL = append(target.InURL, name)
		// Before there were placeholders, a URL could hold braces as text.
		case target.Method == "":
			c.Warnings = append(c.Warnings, f.Problem("%s, so it is sent as it is; add it there if it is one", notDeclared))
		default:
			f.fail("%s; add it there, or write the braces as %%7B and %%7D", notDeclared)
		}
	}
	if target.InURL != nil && placeholderInKey.MatchString(address) {
		f.fail("an argument can only be a value in the query; write it as name={name}")
	}
	if target.Body != "" && !tool.Declares(target.Body) {
		f.fail("http.body names %q, which is not among the tool's parameters; correct one of the two", target.Body)
	}
	check := &tool.Check
	if check.URL == "" {
		return
	}
	if check.Secrets == nil {
		check.Secrets = target.Secrets
	}
	if check.Headers == nil && originOf(check.URL) == originOf(target.URL) {
		check.Headers = target.Headers
	}
	if check.Secrets == nil {
		c.Warnings = append(c.Warnings, f.Problem("the check's requests are not signed; add a secret to http or to check"))
	}
}

func originOf(address string) string {
	parsed, _ := url.Parse(address)
	parsed = cmp.Or(parsed, &url.URL{})
	return parsed.Scheme + "://" + parsed.Host
}
