package turnbook

import (
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssecretsmanager"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/internal/stackspec"
)

var (
	send       = []string{"sqs:SendMessage"}
	query      = []string{"dynamodb:Query"}
	readSecret = []string{"secretsmanager:GetSecretValue"}
)

// grantBasics allows what every function does.
func (b *builder) grantBasics(f *function) {
	f.allow(readSecret, b.secretArns(b.needs.TraceSecrets)...)
	if b.EncryptionKey != nil {
		f.allow([]string{"kms:Decrypt", "kms:GenerateDataKey"}, b.EncryptionKey.KeyArn())
	}
	f.allow([]string{"dynamodb:GetItem", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"}, b.table.TableArn())
	f.allow([]string{"s3:GetObject", "s3:PutObject"}, b.bucket.ArnForObjects(new("*")))
	f.allow(send, b.queues.notify.QueueArn())
}

// grantWakeUps lets each function wake the workers that can come after it.
func (b *builder) grantWakeUps(all functions) {
	q := b.queues
	for _, f := range b.functions {
		if f == all.notify {
			continue
		}
		f.allow(send, slices.Concat(q.stream.lanes(), q.tool.lanes())...)
		if all.child != nil {
			f.allow(send, q.child.lanes()...)
		}
		f.allow(send, q.usage.QueueArn())
	}
}

func (b *builder) grantIntake(all functions, operatorKey awssecretsmanager.ISecret) {
	intake := all.intake
	intake.AddEnvironment(new(stackspec.EnvOperatorKeySecret), operatorKey.SecretArn(), nil)
	intake.allow(readSecret, operatorKey.SecretArn())
	intake.allow(query, b.indexArn(stackspec.ListIndex))
	for _, q := range b.allQueues {
		intake.nameDeadLetters(q)
		intake.allow(
			[]string{"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"},
			q.deadLetters.QueueArn(),
		)
	}
	// A message that is refused goes straight to the dead letters, also when it is redriven.
	all.producers.nameDeadLetters(b.queues.intake)
	for _, f := range []*function{intake, all.producers} {
		f.allow(send, b.queues.intake.deadLetters.QueueArn())
	}
}

func (b *builder) grantWorkers(all functions) {
	needs := b.needs
	deleteObject := []string{"s3:DeleteObject"}
	all.stream.allow(readSecret, b.secretArns(needs.ProviderSecrets)...)
	b.grant(all.stream, needs.Models)
	if all.child != nil {
		all.child.allow(readSecret, b.secretArns(needs.ChildSecrets)...)
		all.child.allow(deleteObject, b.bucket.ArnForObjects(new("*/files*")))
	}

	all.tool.allow(readSecret, b.secretArns(needs.ToolSecrets)...)
	lambdaTools := b.arns("lambda", "function", awscdk.ArnFormat_COLON_RESOURCE_NAME, needs.Functions)
	all.tool.allow([]string{"lambda:InvokeFunction"}, lambdaTools...)

	all.notify.allow(readSecret, b.secretArns(needs.NotifySecrets)...)
	buses := b.arns("events", "event-bus", awscdk.ArnFormat_SLASH_RESOURCE_NAME, needs.Buses)
	all.notify.allow([]string{"events:PutEvents", "events:DescribeEventBus"}, buses...)
	all.notify.allow(send, b.queueArns(needs.Queues)...)

	all.reconcile.allow(readSecret, b.secretArns(needs.ProviderSecrets)...)
	all.reconcile.allow([]string{"s3:ListBucket"}, b.bucket.BucketArn())
	all.reconcile.allow(deleteObject, b.bucket.ArnForObjects(new("*")))
	all.reconcile.allow(query, b.indexArn(stackspec.DueIndex), b.indexArn(stackspec.ListIndex))
}

func (b *builder) indexArn(name string) *string { return new(*b.table.TableArn() + "/index/" + name) }

func (f *function) allow(actions []string, resources ...*string) {
	if len(resources) > 0 {
		f.AddToRolePolicy(
			awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{Actions: jsii.Strings(actions...), Resources: &resources}),
		)
	}
}

// grant adds statements that the config asks for to a function's role.
func (b *builder) grant(f *function, grants []stackspec.Grant) {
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
