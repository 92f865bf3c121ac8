// Package drivers links the driver of every service. Only programs that talk to providers import it, since the
// vendors' SDKs are large.
package drivers

import (
	"context"
	"fmt"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicsessions"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaiagents"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaimodels"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Connector picks drivers by the provider's kind.
func Connector(secrets *secret.Resolver, transport http.RoundTripper) provider.Connect {
	provisions := &anthropicsessions.Provisions{}
	dialects := openaimodels.NewDialects()
	return func(ctx context.Context, declared config.Provider) (provider.Driver, error) {
		resolved, err := provider.ReadAccount(ctx, secrets, declared)
		if err != nil {
			return nil, err
		}
		resolved.Transport = transport
		account := func(vendor string) provider.Account {
			resolved.Vendor = vendor
			return resolved
		}
		switch declared.Kind {
		case config.OpenAIAgents:
			return openaiagents.New(account("OpenAI")), nil
		case config.AnthropicSessions:
			return anthropicsessions.New(account("Anthropic"), provisions), nil
		case config.OpenAIResponses:
			return &loop.Driver{Model: &openaimodels.Responses{Account: account("OpenAI")}}, nil
		case config.OpenAIChat:
			return &loop.Driver{Model: &openaimodels.Chat{Account: account("the model server"), Dialects: dialects}}, nil
		case config.AnthropicMessages:
			return &loop.Driver{Model: &anthropicmessages.Model{Account: account("Anthropic")}}, nil
		case config.Copilot, config.ACP:
			return nil, provider.Misconfigured(
				"the turn began on a provider of kind %s, which the config no longer has",
				declared.Kind,
			)
		default:
			return nil, fmt.Errorf("this version has no driver for the provider kind %q", declared.Kind)
		}
	}
}
