package turnbook

import (
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/internal/stackspec"
)

// grant adds statements that the config asks for to a function's role.
func (b *builder) grant(f function, grants []stackspec.Grant) {
	stack := awscdk.Stack_Of(b.scope)
	own := strings.NewReplacer(stackspec.OwnPartition, *stack.Partition(), stackspec.OwnAccount, *stack.Account())
	for _, grant := range grants {
		var resources []*string
		for _, resource := range grant.Resources {
			resources = append(resources, new(own.Replace(resource)))
		}
		statement := &awsiam.PolicyStatementProps{Actions: jsii.Strings(grant.Actions...), Resources: &resources}
		if grant.ConditionKey != "" {
			statement.Conditions = &map[string]any{"StringEquals": map[string]any{grant.ConditionKey: grant.ConditionValues}}
		}
		f.AddToRolePolicy(awsiam.NewPolicyStatement(statement))
	}
}
