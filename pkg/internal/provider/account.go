package provider

import (
	"context"
	"net/url"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// ReadAccount resolves a provider's address, key and headers. The caller adds the vendor's name and the transport.
func ReadAccount(ctx context.Context, secrets *secret.Resolver, declared config.Provider) (a Account, err error) {
	a.Key, err = secrets.Resolve(ctx, declared.APIKey)
	if err != nil {
		return a, Unreadable("api_key", err)
	}
	a.Headers, a.Secrets, err = secrets.ResolveAll(ctx, declared.Headers)
	if err != nil {
		return a, Unreadable("headers", err)
	}
	written, err := secrets.Resolve(ctx, declared.BaseURL)
	if err != nil || written == "" {
		return a, Unreadable("base_url", err)
	}
	address, err := config.ParseAddress(written)
	if err != nil {
		return a, Misconfigured("the provider's base_url, %s: %s", declared.BaseURL, err)
	}
	a.Secrets = append(a.Secrets, secretsIn(address.Query())...)
	// The SDKs drop the query of a base URL, so HTTPClient adds it.
	a.Query = address.RawQuery
	address.RawQuery = ""
	address.ForceQuery = false
	address.Fragment = ""
	a.BaseURL = address.String()
	return a, nil
}

func secretsIn(query url.Values) (secrets []string) {
	for name, values := range query {
		if config.NamesACredential(name) || name == "key" || name == "sig" || name == "code" {
			secrets = append(secrets, values...)
		}
	}
	return secrets
}
