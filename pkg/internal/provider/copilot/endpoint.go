package copilot

import (
	"context"
	"net/url"
	"strings"

	sdk "github.com/github/copilot-sdk/go"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// This file tells the runtime about an endpoint of the operator's own.

// modelAPI is what the runtime calls a kind of API, and the path that it adds to the address.
type modelAPI struct {
	vendor, wire, path string
	// lostEffort is a reasoning effort that the runtime takes, and then silently drops or replaces.
	lostEffort string
}

var modelAPIs = map[string]modelAPI{
	config.OpenAIChat:        {"openai", "completions", "/chat/completions", "none"},
	config.OpenAIResponses:   {"openai", "responses", "/responses", ""},
	config.AnthropicMessages: {"anthropic", "", "/v1/messages", "minimal"},
}

// readEndpoint reads the endpoint's key, headers and address, and adds what is secret in them to the secrets.
func (d *Driver) readEndpoint(ctx context.Context, secrets *secret.Resolver) (err error) {
	d.key, err = secrets.Resolve(ctx, d.APIKey)
	if err != nil {
		return provider.Unreadable("api_key", err)
	}
	headers, hidden, err := secrets.ResolveAll(ctx, d.Headers)
	if err != nil {
		return provider.Unreadable("headers", err)
	}
	d.headers = headers
	d.Secrets = append(d.Secrets, d.key)
	d.Secrets = append(d.Secrets, hidden...)

	d.address, err = secrets.Resolve(ctx, d.BaseURL)
	if err != nil {
		return provider.Unreadable("base_url", err)
	}
	parsed, err := url.Parse(d.address)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return provider.Misconfigured(
			"the provider's base_url, %s, is not a URL; write it in full, such as https://example.com/v1",
			d.BaseURL,
		)
	}
	if d.BaseURL.IsReference() {
		d.Secrets = append(d.Secrets, secretsOf(d.address, parsed.Query())...)
	}
	if parsed.RawQuery != "" {
		d.address = keepingQuery(d.address, parsed.RawQuery, modelAPIs[d.Child.API].path)
	}
	return nil
}

// secretsOf lists the parts of a secret address that a message may repeat.
func secretsOf(address string, query url.Values) []string {
	// A shorter value, such as an API's version, is no key and may be part of an answer.
	const minKeyLength = 16
	base, _, _ := strings.Cut(address, "?")
	parts := []string{strings.TrimRight(base, "/")}
	for _, values := range query {
		for _, value := range values {
			if len(value) >= minKeyLength {
				parts = append(parts, value)
			}
		}
	}
	return parts
}

// keepingQuery returns an address whose query survives the runtime, which adds its path to the end of the text. So the
// path is put in its place here, and the runtime's own lands in a fragment, which is never sent.
func keepingQuery(address, query, path string) string {
	base, _, _ := strings.Cut(address, "?")
	return strings.TrimRight(base, "/") + path + "?" + query + "#"
}

func (d Driver) checkEffort(effort string) error {
	if effort == "" || effort != modelAPIs[d.Child.API].lostEffort {
		return nil
	}
	return provider.Misconfigured(
		"Copilot's runtime does not pass reasoning_effort %q on to an API of kind %s; use another, such as low",
		effort,
		d.Child.API,
	)
}

// endpoint is nil for GitHub's own models.
func (d Driver) endpoint(agent config.Agent) *sdk.ProviderConfig {
	if d.token != "" {
		return nil
	}
	api := modelAPIs[d.Child.API]
	return &sdk.ProviderConfig{
		Type: api.vendor, WireAPI: api.wire, BaseURL: d.address, APIKey: d.key, Headers: d.headers,
		MaxPromptTokens: d.Child.MaxPromptTokens, MaxOutputTokens: agent.MaxOutputTokens,
	}
}
