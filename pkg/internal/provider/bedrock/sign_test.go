package bedrock

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// The expected signatures are botocore's for the same requests, at the time when synctest's clock starts.
func TestSignaturesAgreeWithBotocore(t *testing.T) {
	for service, test := range map[string]struct{ address, signature string }{
		"bedrock": {
			"https://bedrock-runtime.eu-west-1.amazonaws.com/model/" +
				"arn%3Aaws%3Abedrock%3Aeu-west-1%3A111111111111%3Aapplication-inference-profile%2Fabc/converse-stream",
			"e67fa4ca75be66fb42b32c9cec72a74cd78b92b1984a15b57c0dbe14215817df",
		},
		"bedrock-mantle": {
			"https://bedrock-mantle.eu-west-1.api.aws/v1/responses",
			"5b529b73db1693acdcb284fdf5713a7d58ad460d02ce5fd014acc97605e053af",
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent http.Header
			role := aws.Credentials{AccessKeyID: "AKIDCANARY", SecretAccessKey: "canary-secret", SessionToken: "canary-token"}
			account := provider.Account{Query: "b=2&a=x+y", Headers: map[string]string{"X-Team": "north"}}
			account.Transport = signer{role, "eu-west-1", transportFunc(func(r *http.Request) (*http.Response, error) {
				sent = r.Header
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			})}
			request, err := http.NewRequestWithContext(t.Context(), "POST", test.address, strings.NewReader(`{"a":1}`))
			require.NoError(t, err)
			request.Header.Set("Authorization", "Bearer the SDK's own")
			_, err = account.HTTPClient().Do(request)
			require.NoError(t, err)
			assert.Equal(t, []string{
				"AWS4-HMAC-SHA256 Credential=AKIDCANARY/20000101/eu-west-1/" + service + "/aws4_request, " +
					"SignedHeaders=content-length;host;x-amz-date;x-amz-security-token;x-team, Signature=" + test.signature,
			}, sent.Values("Authorization"))
		})
	}
}

func TestTheAddressFollowsThePartition(t *testing.T) {
	for region, want := range map[string]string{
		"us-gov-west-1":  "https://bedrock-runtime.us-gov-west-1.amazonaws.com/anthropic",
		"cn-north-1":     "https://bedrock-runtime.cn-north-1.amazonaws.com.cn/anthropic",
		"eusc-de-east-1": "https://bedrock-runtime.eusc-de-east-1.amazonaws.eu/anthropic",
	} {
		model := Model{Provider: config.Provider{Kind: config.AnthropicMessages, AWS: config.AWS{Region: region}}}
		account, err := model.addressed(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, account.BaseURL)
	}
}

// failingMetadata stands in for EC2's metadata service.
type failingMetadata struct{ err error }

func (f failingMetadata) GetMetadata(
	context.Context,
	*imds.GetMetadataInput,
	...func(*imds.Options),
) (*imds.GetMetadataOutput, error) {
	return nil, f.err
}

func TestOnlyAPassingFailureToFetchCredentialsIsRetried(t *testing.T) {
	failing := func(err error) aws.CredentialsProvider {
		return aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, err })
	}
	onEC2 := func(err error) aws.CredentialsProvider {
		return aws.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = failingMetadata{err} }))
	}
	unreachable := &net.OpError{Op: "dial", Err: errors.New("canary")}
	unavailable := &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: 503}},
		Err:      errors.New("canary"),
	}
	for name, test := range map[string]struct {
		source aws.CredentialsProvider
		passes bool
	}{
		"none":                 {nil, false},
		"not on EC2":           {onEC2(unreachable), false},
		"a process's output":   {failing(errors.New("cannot parse: canary")), false},
		"a role is denied":     {failing(&smithy.GenericAPIError{Code: "AccessDenied"}), false},
		"EC2 is busy":          {onEC2(unavailable), true},
		"STS is out of reach":  {failing(unreachable), true},
		"STS throttles a role": {failing(&smithy.GenericAPIError{Code: "Throttling"}), true},
	} {
		_, err := retrieve(t.Context(), func() (aws.Config, error) { return aws.Config{Credentials: test.source}, nil })
		failed := provider.Details(err)
		assert.Equal(t, test.passes, failed.Retryable, name)
		assert.Equal(t, !test.passes, failed.Code == event.CodeAuth, name)
		assert.True(t, failed.NotSent, name)
		assert.NotContains(t, failed.Message, "canary", name)
	}
}
