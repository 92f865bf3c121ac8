// Package bedrock sends the calls of any model API to Amazon Bedrock: it finds the address, signs each request, and
// reads AWS's exceptions.
package bedrock

import (
	"context"
	"net/http"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/loop"
)

const (
	keyRemedy  = "check the provider's api_key: it must be a Bedrock API key that may invoke the model in this region"
	roleRemedy = "check that the function's role, or the local AWS credentials, are valid and may invoke the model " +
		"in this region; the stack grants only the models that the config names, so add any other to the provider's " +
		"aws.models and deploy"
)

// routes are where bedrock-runtime serves each API. Converse is at its root.
var routes = map[string]string{
	config.OpenAIChat:        "/openai/v1",
	config.OpenAIResponses:   "/openai/v1",
	config.AnthropicMessages: "/anthropic",
}

// Model is a model API on Bedrock.
type Model struct {
	Provider config.Provider
	Account  provider.Account
	AWS      awsaccount.Account
	// API returns the model API for an account. It is asked at each call, because credentials expire.
	API func(provider.Account) loop.Model
}

// Call makes one model call.
func (m *Model) Call(ctx context.Context, request loop.Request) (*loop.Reply, error) {
	account, err := m.addressed(ctx)
	if err != nil {
		return &loop.Reply{}, err
	}
	if !m.Provider.SignsForBedrock() {
		return m.call(ctx, m.withKey(account), request)
	}
	credentials, err := retrieve(ctx, m.AWS)
	if err != nil {
		return &loop.Reply{}, err
	}
	account.AuthRemedy = roleRemedy
	account.Transport = signer{credentials, m.Provider.AWS.Region, account.Transport}
	account.Secrets = slices.Concat(account.Secrets, secretsOf(credentials))
	reply, err := m.call(ctx, account, request)
	if failed := provider.Details(err); failed.Code == event.CodeAuth && credentials.Expired() {
		return reply, notSent(provider.Retryable("the AWS credentials expired on their way to Bedrock"))
	}
	return reply, err
}

// addressed returns the account with the region's own address, unless it has another.
func (m *Model) addressed(ctx context.Context) (provider.Account, error) {
	account := m.Account
	account.Vendor = "Bedrock"
	if account.BaseURL != "" {
		return account, nil
	}
	where := bedrockruntime.EndpointParameters{Region: &m.Provider.AWS.Region}
	endpoint, err := bedrockruntime.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, where)
	if err != nil {
		return account, notSent(provider.Final("Bedrock has no address in the provider's aws.region: " + err.Error()))
	}
	account.BaseURL = endpoint.URI.String() + routes[m.Provider.Kind]
	return account, nil
}

// withKey returns the account with its API key where the route wants it. All but Messages take a bearer token.
func (m *Model) withKey(account provider.Account) provider.Account {
	account.AuthRemedy = keyRemedy
	if m.Provider.Kind == config.AnthropicMessages {
		headers := map[string]string{"X-Api-Key": account.Key}
		for name, value := range account.Headers {
			headers[http.CanonicalHeaderKey(name)] = value
		}
		account.Headers = headers
		account.Secrets = slices.Concat(account.Secrets, []string{account.Key})
		account.Key = ""
	}
	return account
}

func (m *Model) call(ctx context.Context, account provider.Account, request loop.Request) (*loop.Reply, error) {
	last := &lastException{next: account.Transport}
	account.Transport = last
	reply, err := m.API(account).Call(ctx, request)
	if failed := provider.Details(err); failed.Status != 0 {
		return reply, refine(&failed, last.name)
	}
	return reply, err
}

// lastException is a transport that notes the exception which the latest answer named.
type lastException struct {
	next http.RoundTripper
	name string
}

func (l *lastException) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := l.next.RoundTrip(request)
	if err == nil {
		l.name = response.Header.Get("X-Amzn-Errortype")
	}
	return response, err
}

func notSent(failed *provider.Error) error {
	failed.NotSent = true
	return failed
}
