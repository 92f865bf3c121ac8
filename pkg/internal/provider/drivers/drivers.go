// Package drivers links every driver. Only programs that talk to providers import it, since the vendors' SDKs are large.
package drivers

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaiagents"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Connector picks drivers by the provider's kind.
func Connector(secrets *secret.Resolver, transport http.RoundTripper) provider.Connect {
	return func(ctx context.Context, account config.Provider) (provider.Driver, error) {
		key, err := secrets.Resolve(ctx, account.APIKey)
		switch {
		case errors.Is(err, secret.ErrMissing):
			return nil, &provider.Error{Failure: session.Failure{Code: session.CodeAuth, Message: "the provider's api_key: " + err.Error()}}
		case err != nil:
			return nil, provider.Passing(fmt.Sprintf("the provider's api_key, %s, could not be read just now", account.APIKey))
		case account.Kind == config.OpenAIAgents:
			return openaiagents.New(account.BaseURL, key, transport), nil
		default:
			return nil, fmt.Errorf("this version has no driver for the provider kind %q", account.Kind)
		}
	}
}
