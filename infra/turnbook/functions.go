package turnbook

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsecrassets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambdaeventsources"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssecretsmanager"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/internal/stackspec"
)

const (
	// notifyTimeout is more than one attempt at a delivery needs, since that has its own time limit.
	notifyTimeout = time.Minute
	// reconcileTimeout keeps one sweep from overlapping the next.
	reconcileTimeout = stackspec.ReconcileEvery
)

type functionSpec struct {
	name      string
	timeout   time.Duration
	memoryMB  float64
	consumes  queue
	batchSize float64
	// recursion lifts Lambda's limit of about 16 hops from queue to function. A turn's own limits bound the chain.
	recursion awslambda.RecursiveLoop
}

func (b *builder) addFunctions(operatorKey awssecretsmanager.ISecret) (intake, reconcile function) {
	q := b.queues
	needs := b.needs
	intake = b.addFunction(
		functionSpec{"Intake", stackspec.IntakeTimeout, 512, q.intake, 10, awslambda.RecursiveLoop_TERMINATE},
	)
	// Stream mostly waits on the network, so one invocation drives several sessions.
	stream := b.addFunction(
		functionSpec{"Stream", stackspec.WorkerTimeout, 1024, q.stream, 10, awslambda.RecursiveLoop_ALLOW},
	)
	// Tool takes one call at a time, so that a crash cannot make another call's outcome unknown.
	tool := b.addFunction(functionSpec{"Tool", stackspec.WorkerTimeout, 256, q.tool, 1, awslambda.RecursiveLoop_ALLOW})
	reconcile = b.addFunction(
		functionSpec{"Reconcile", reconcileTimeout, b.reconcileMemoryMB(), q.usage, 10, awslambda.RecursiveLoop_ALLOW},
	)

	notify := b.addFunction(functionSpec{"Notify", notifyTimeout, 256, q.notify, 10, awslambda.RecursiveLoop_ALLOW})

	send := []string{"sqs:SendMessage"}
	readSecret := []string{"secretsmanager:GetSecretValue"}
	endingTurns := []function{intake, stream, reconcile}
	if needs.Children {
		// A child holds its invocation for as long as it runs, so each gets one of its own.
		child := b.addFunction(
			functionSpec{"Child", stackspec.WorkerTimeout, 2048, q.child, 1, awslambda.RecursiveLoop_ALLOW},
		)
		child.allow(readSecret, b.secretArns(needs.ChildSecrets)...)
		child.allow([]string{"s3:DeleteObject"}, b.bucket.ArnForObjects(new("*/files*")))
		endingTurns = append(endingTurns, child)
	}
	for _, f := range append([]function{tool}, endingTurns...) {
		f.allow(send, slices.Concat(q.stream.lanes(), q.tool.lanes())...)
		if needs.Children {
			f.allow(send, q.child.lanes()...)
		}
	}
	// A tool worker never ends a turn, so it starts no background job and does not need this queue.
	for _, f := range endingTurns {
		f.allow(send, q.usage.QueueArn())
	}
	reconcile.allow([]string{"s3:ListBucket"}, b.bucket.BucketArn())
	reconcile.allow([]string{"s3:DeleteObject"}, b.bucket.ArnForObjects(new("*")))
	intake.allow([]string{"dynamodb:Query"}, new(*b.table.TableArn()+"/index/"+stackspec.ListIndex))
	reconcile.allow([]string{"dynamodb:Query"}, new(*b.table.TableArn()+"/index/"+stackspec.DueIndex))

	if needs.Expires {
		reconcile.allow([]string{"dynamodb:Query"}, new(*b.table.TableArn()+"/index/"+stackspec.ListIndex))
	}
	for _, each := range b.allQueues {
		intake.AddEnvironment(
			new(stackspec.QueueVariable(each.name+stackspec.DeadLettersSuffix)),
			each.deadLetters.QueueUrl(),
			nil,
		)
		intake.allow(
			[]string{"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"},
			each.deadLetters.QueueArn(),
		)
	}
	intake.allow(send, q.intake.deadLetters.QueueArn())
	intake.AddEnvironment(new(stackspec.EnvOperatorKeySecret), operatorKey.SecretArn(), nil)

	intake.allow(readSecret, operatorKey.SecretArn())
	stream.allow(readSecret, b.secretArns(needs.ProviderSecrets)...)
	reconcile.allow(readSecret, b.secretArns(needs.ProviderSecrets)...)
	tool.allow(readSecret, b.secretArns(needs.ToolSecrets)...)
	notify.allow(readSecret, b.secretArns(needs.NotifySecrets)...)

	tool.allow(
		[]string{"lambda:InvokeFunction"},
		b.arns("lambda", "function", awscdk.ArnFormat_COLON_RESOURCE_NAME, needs.Functions)...)
	notify.allow(
		[]string{"events:PutEvents"},
		b.arns("events", "event-bus", awscdk.ArnFormat_SLASH_RESOURCE_NAME, needs.Buses)...)
	notify.allow(send, b.queueArns(needs.Queues)...)
	b.grant(stream, needs.Models)
	return intake, reconcile
}

type function struct {
	awslambda.Function
	name string
}

func (f function) allow(actions []string, resources ...*string) {
	if len(resources) > 0 {
		f.AddToRolePolicy(
			awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{Actions: jsii.Strings(actions...), Resources: &resources}),
		)
	}
}

// addFunction adds a function with a role of its own, and what every function may do.
func (b *builder) addFunction(spec functionSpec) function {
	logs := awslogs.NewLogGroup(
		b.scope,
		new(spec.name+"Logs"),
		&awslogs.LogGroupProps{Retention: awslogs.RetentionDays_THREE_MONTHS},
	)
	role := awsiam.NewRole(
		b.scope,
		new(spec.name+"Role"),
		&awsiam.RoleProps{AssumedBy: awsiam.NewServicePrincipal(new("lambda.amazonaws.com"), nil)},
	)
	logs.GrantWrite(role)
	asset := filepath.Join(b.staging, strings.ToLower(spec.name))
	props := &awslambda.FunctionProps{
		Code:          awslambda.Code_FromAsset(&asset, nil),
		Handler:       new("bootstrap"),
		Runtime:       awslambda.Runtime_PROVIDED_AL2023(),
		Architecture:  awslambda.Architecture_ARM_64(),
		Timeout:       duration(spec.timeout),
		MemorySize:    &spec.memoryMB,
		RecursiveLoop: spec.recursion,
		Role:          role,
		LogGroup:      logs,
		Environment: &map[string]*string{
			stackspec.EnvConfig:    new(configName),
			stackspec.EnvTable:     b.table.TableName(),
			stackspec.EnvBucket:    b.bucket.BucketName(),
			stackspec.EnvMetrics:   b.namespace(),
			stackspec.EnvToolBuild: &b.toolBuild,
		},
	}
	if spec.consumes == b.queues.child {
		props.EphemeralStorageSize = awscdk.Size_Gibibytes(new(2.0))
	}
	if _, err := os.Stat(filepath.Join(asset, "Dockerfile")); err == nil {
		props.Code = awslambda.Code_FromAssetImage(
			&asset,
			&awslambda.AssetImageCodeProps{Platform: awsecrassets.Platform_LINUX_ARM64()},
		)
		props.Handler = awslambda.Handler_FROM_IMAGE()
		props.Runtime = awslambda.Runtime_FROM_IMAGE()
	}
	f := function{awslambda.NewFunction(b.scope, new(spec.name+"Function"), props), spec.name}
	b.wireQueues(f, spec)
	f.allow([]string{"secretsmanager:GetSecretValue"}, b.secretArns(b.needs.TraceSecrets)...)
	if b.EncryptionKey != nil {
		f.allow([]string{"kms:Decrypt", "kms:GenerateDataKey"}, b.EncryptionKey.KeyArn())
	}
	f.allow([]string{"dynamodb:GetItem", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"}, b.table.TableArn())
	f.allow([]string{"s3:GetObject", "s3:PutObject"}, b.bucket.ArnForObjects(new("*")))
	f.allow([]string{"sqs:SendMessage"}, b.queues.notify.QueueArn())
	b.alarmOnErrors(spec.name, f.Function)
	b.functions = append(b.functions, f)
	return f
}

func (b *builder) wireQueues(f function, spec functionSpec) {
	for _, q := range b.allQueues {
		if q != b.queues.intake {
			f.AddEnvironment(new(stackspec.QueueVariable(q.name)), q.QueueUrl(), nil)
		}
		if q.batch != nil {
			f.AddEnvironment(new(stackspec.QueueVariable(q.name+stackspec.BatchSuffix)), q.batch.QueueUrl(), nil)
		}
	}
	f.AddEventSource(
		awslambdaeventsources.NewSqsEventSource(spec.consumes.Queue, &awslambdaeventsources.SqsEventSourceProps{
			BatchSize: &spec.batchSize, ReportBatchItemFailures: new(true),
		}),
	)
	if spec.consumes.batch == nil {
		return
	}
	// Lambda limits invocations and not messages, and its lowest limit is two. So batches shrink to fit.
	size := min(int(spec.batchSize), b.needs.BatchConcurrency/2)
	f.AddEventSource(
		awslambdaeventsources.NewSqsEventSource(spec.consumes.batch, &awslambdaeventsources.SqsEventSourceProps{
			BatchSize:               new(float64(size)),
			MaxConcurrency:          new(float64(b.needs.BatchConcurrency / size)),
			ReportBatchItemFailures: new(true),
		}),
	)
}
