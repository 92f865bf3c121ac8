package config

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

var (
	toolName         = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	credentialHeader = regexp.MustCompile(`(?i)authorization|cookie|password|secret|token|api-?key`)
)

func (c *Config) readTool(name string, f field) {
	if !toolName.MatchString(name) {
		f.fail("models cannot call a tool of this name; use 1 to 64 letters, digits, _ or -")
	}
	tool := Tool{
		Offer:    Offer{Name: name, Parameters: json.RawMessage(`{"properties":{},"type":"object"}`)},
		Approval: session.Allow, Timeout: time.Minute,
	}
	f.object(keys{
		"description": func(f field) { tool.Description = f.text() },
		"parameters":  func(f field) { tool.Parameters = f.parameters() },
		"http":        func(f field) { tool.HTTP = c.readHTTPTarget(f) },
		"client":      func(f field) { tool.Client = f.boolean() },
		"approval": func(f field) {
			tool.Approval = session.Verdict(f.oneOf("approval", string(session.Allow), string(session.Ask), string(session.Deny)))
		},
		"timeout": func(f field) { tool.Timeout = f.duration(time.Millisecond, stackspec.MaxToolTimeout) },
	})
	if tool.Client == (tool.HTTP.Headers != nil) {
		f.fail("a tool needs one way to run; give it either http: {url: ...} or client: true")
	}
	c.Tools[name] = tool
}

func (f field) parameters() json.RawMessage {
	if f.node.Kind != yaml.MappingNode {
		f.fail("expected a JSON Schema, such as {type: object, properties: {id: {type: string}}}")
		return nil
	}
	var document map[string]any
	var encoded json.RawMessage
	keepDatesAsText(f.node)
	err := f.node.Decode(&document)
	if err == nil {
		encoded, err = plainjson.Marshal(document)
	}
	if err != nil {
		f.fail("this is not JSON-shaped (%s); quote keys that are not text, and set each once", strings.Join(strings.Fields(err.Error()), " "))
		return nil
	}
	if _, err := schema.Compile(encoded); err != nil {
		f.fail("this is not a valid JSON Schema; correct it: %s", err)
	} else if document["type"] != "object" {
		f.fail("a tool's arguments are an object; set type: object")
	}
	return encoded
}

// keepDatesAsText stops YAML from turning 2024-01-01 into a time, which JSON would spell differently.
func keepDatesAsText(node *yaml.Node) {
	if node.ShortTag() == "!!timestamp" {
		cmp.Or(node.Alias, node).Tag = "!!str"
	}
	for _, child := range node.Content {
		keepDatesAsText(child)
	}
}

func (c *Config) readHTTPTarget(f field) HTTPTarget {
	target := HTTPTarget{Headers: map[string]secret.Value{}}
	readHeader := func(name string, f field) {
		name = http.CanonicalHeaderKey(name)
		value := secret.Value(f.text())
		switch {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(string(value)):
			f.fail("this cannot be sent as a header; use letters, digits and - in the name, and one line as the value")
		case name == "Idempotency-Key" || strings.HasPrefix(name, "Turnbook-"):
			f.fail("Turnbook sets this header itself; remove it")
		case value.IsReference() || credentialHeader.MatchString(name):
			value = c.readSecret(f, true)
		}
		target.Headers[name] = value
	}
	f.object(keys{
		"url":     func(f field) { target.URL = f.url() },
		"headers": func(f field) { f.entries(readHeader) },
	}, "url")
	return target
}

func (c *Config) readMCPServer(name string, f field) {
	server := MCPServer{Name: name}
	if !toolName.MatchString(name) {
		f.fail("a provider cannot take a server of this name; use 1 to 64 letters, digits, _ or -")
	}
	f.object(keys{
		"url":   func(f field) { server.URL = f.url() },
		"allow": func(f field) { f.items(func(f field) { server.Allow = append(server.Allow, f.text()) }) },
	}, "url")
	c.MCPServers[name] = server
}
