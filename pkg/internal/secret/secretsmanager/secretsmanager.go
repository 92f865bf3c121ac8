// Package secretsmanager reads secret: references from AWS Secrets Manager.
package secretsmanager

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/smithy-go"

	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Fetcher returns a secret.Resolver's Fetch.
func Fetcher(config aws.Config) func(context.Context, string) (string, error) {
	client := secretsmanager.NewFromConfig(config)
	return func(ctx context.Context, name string) (string, error) {
		out, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &name})
		if refusal, ok := errors.AsType[smithy.APIError](err); ok {
			switch code := refusal.ErrorCode(); code {
			case "ResourceNotFoundException", "AccessDeniedException", "InvalidRequestException", "DecryptionFailure":
				return "", fmt.Errorf("%w: Secrets Manager answered %s", secret.ErrMissing, code)
			}
		}
		if err != nil {
			return "", err
		}
		return aws.ToString(out.SecretString), nil
	}
}
