package bedrock

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

const (
	retrieveTimeout = 30 * time.Second
	missingRemedy   = "set AWS_PROFILE and sign in, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
		"or give the provider a Bedrock API key, as in api_key: env:AWS_BEARER_TOKEN_BEDROCK"
)

// retrieve returns the credentials to sign with. Its errors leave out the SDK's words, which may quote the output of a
// credential_process.
func retrieve(ctx context.Context, load awsaccount.Account) (aws.Credentials, error) {
	account, err := load()
	if err != nil {
		return aws.Credentials{}, missing("the AWS config or its profile cannot be read")
	}
	if account.Credentials == nil {
		return aws.Credentials{}, missing("there are no AWS credentials")
	}
	ctx, cancel := context.WithTimeout(ctx, retrieveTimeout)
	defer cancel()
	credentials, err := account.Credentials.Retrieve(ctx)
	switch {
	case err == nil && credentials.HasKeys():
		return credentials, nil
	case err != nil && (ctx.Err() != nil || mayPass(err, account.Credentials)):
		return aws.Credentials{}, notSent(provider.Retryable("the AWS credentials could not be fetched just now"))
	default:
		return aws.Credentials{}, missing("there are no AWS credentials, or they have expired")
	}
}

type statusError interface {
	error
	HTTPStatusCode() int
}

func mayPass(err error, source aws.CredentialsProvider) bool {
	if answer, ok := errors.AsType[statusError](err); ok {
		if status := answer.HTTPStatusCode(); status >= http.StatusInternalServerError ||
			status == http.StatusTooManyRequests {
			return true
		}
	}
	// The SDK turns to EC2's metadata service when it has found nothing else. Silence there means that this is not EC2.
	if aws.IsCredentialsProvider(source, (*ec2rolecreds.Provider)(nil)) {
		return false
	}
	return retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err).Bool()
}

func missing(cause string) error {
	message := "the request to Bedrock cannot be signed: " + cause + "; " + missingRemedy
	return notSent(&provider.Error{Failure: event.Failure{Code: event.CodeAuth, Message: message}})
}

func secretsOf(credentials aws.Credentials) []string {
	all := []string{credentials.AccessKeyID, credentials.SecretAccessKey, credentials.SessionToken}
	return slices.DeleteFunc(all, func(secret string) bool { return secret == "" })
}
