// Package drivers links the driver of every service. Only programs that talk to providers import it, since the
// vendors' SDKs are large.
package drivers

import (
	"context"
	"fmt"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicsessions"
	"github.com/turnbook/turnbook/pkg/internal/provider/bedrock"
	"github.com/turnbook/turnbook/pkg/internal/provider/converse"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaiagents"
	"github.com/turnbook/turnbook/pkg/internal/provider/openaimodels"
	"github.com/turnbook/turnbook/pkg/internal/provider/script"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// vendors name each kind's service in messages.
var vendors = map[string]string{
	config.OpenAIAgents:      "OpenAI",
	config.OpenAIResponses:   "OpenAI",
	config.OpenAIChat:        "the model server",
	config.AnthropicSessions: "Anthropic",
	config.AnthropicMessages: "Anthropic",
}

// Connector picks drivers by the provider's kind. aws is asked only for a provider that signs its requests to Bedrock.
func Connector(secrets *secret.Resolver, transport http.RoundTripper, aws awsaccount.Account) provider.Connect {
	provisions := &anthropicsessions.Provisions{}
	dialects := openaimodels.NewDialects()
	modelAPIs := map[string]func(provider.Account) loop.Model{
		config.OpenAIResponses:   func(a provider.Account) loop.Model { return &openaimodels.Responses{Account: a} },
		config.AnthropicMessages: func(a provider.Account) loop.Model { return &anthropicmessages.Model{Account: a} },
		config.BedrockConverse:   func(a provider.Account) loop.Model { return &converse.Model{Account: a} },
		config.OpenAIChat: func(a provider.Account) loop.Model {
			return &openaimodels.Chat{Account: a, Dialects: dialects}
		},
	}
	return func(ctx context.Context, declared config.Provider) (provider.Driver, error) {
		account, err := provider.ReadAccount(ctx, secrets, declared)
		if err != nil {
			return nil, err
		}
		account.Vendor = vendors[declared.Kind]
		account.Transport = transport
		switch modelAPI := modelAPIs[declared.Kind]; {
		case modelAPI != nil && declared.OnBedrock():
			return &loop.Driver{Model: &bedrock.Model{Provider: declared, Account: account, AWS: aws, API: modelAPI}}, nil
		case modelAPI != nil:
			return &loop.Driver{Model: modelAPI(account)}, nil
		case declared.Kind == config.Script:
			return script.Driver{}, nil
		case declared.Kind == config.OpenAIAgents:
			return openaiagents.New(account), nil
		case declared.Kind == config.AnthropicSessions:
			return anthropicsessions.New(account, provisions), nil
		case declared.Capabilities().Child:
			return nil, provider.Misconfigured(
				"the turn began on a provider of kind %s, which the config no longer has",
				declared.Kind,
			)
		default:
			return nil, fmt.Errorf("this version has no driver for the provider kind %q", declared.Kind)
		}
	}
}
