package turnbook

import (
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// arns turns names into ARNs in the stack's own account and region. A name that is already an ARN is kept.
func (b *builder) arns(service, resource string, format awscdk.ArnFormat, names []string) (arns []*string) {
	for _, name := range names {
		arn := &name
		if !strings.HasPrefix(name, "arn:") {
			parts := &awscdk.ArnComponents{Service: &service, Resource: &resource, ResourceName: &name, ArnFormat: format}
			arn = awscdk.Stack_Of(b.scope).FormatArn(parts)
		}
		arns = append(arns, arn)
	}
	return arns
}

// secretArns returns IAM patterns for secrets. A secret's full ARN ends in six random characters, which a name or a
// partial ARN lacks, so the patterns end in wildcards.
func (b *builder) secretArns(names []string) []*string {
	var patterns []string
	for _, name := range names {
		patterns = append(patterns, name+"-??????")
		if strings.HasPrefix(name, "arn:") {
			patterns = append(patterns, name)
		}
	}
	return b.arns("secretsmanager", "secret", awscdk.ArnFormat_COLON_RESOURCE_NAME, patterns)
}

func (b *builder) queueArns(queues []stackspec.Queue) (arns []*string) {
	for _, q := range queues {
		parts := &awscdk.ArnComponents{Service: new("sqs"), Account: &q.Account, Resource: &q.Name}
		if q.Region != "" {
			parts.Region = &q.Region
		}
		arns = append(arns, awscdk.Stack_Of(b.scope).FormatArn(parts))
	}
	return arns
}
