// Package awsaccount gives tools, targets and Bedrock their AWS config. It is apart from outbound so that the gate
// and the other drivers do not link the AWS SDK.
package awsaccount

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
)

// Account returns the AWS config. The embedded server loads it only if something needs it.
type Account func() (aws.Config, error)

var queueHost = regexp.MustCompile(`(?:^|\.)sqs(?:-fips)?\.([a-z0-9-]+)\.|^([a-z0-9-]+)\.queue\.`)

// Region returns the region that an ARN or a queue's URL names, or else nothing.
func Region(resource string) string {
	if parsed, err := arn.Parse(resource); err == nil {
		return parsed.Region
	}
	if address, err := url.Parse(resource); err == nil && strings.Contains(address.Host, ".amazonaws.com") {
		if match := queueHost.FindStringSubmatch(address.Host); match != nil {
			return match[1] + match[2]
		}
	}
	return ""
}

// For returns the config for a resource's own region. It never retries, since its callers count their own attempts.
func (load Account) For(resource string) (aws.Config, error) {
	account, err := load()
	account.Region = cmp.Or(Region(resource), account.Region)
	if err == nil && account.Region == "" {
		err = errors.New("no AWS region is known; set AWS_REGION")
	}
	account.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	account.RetryMaxAttempts = 0
	return account, err
}
