package turnbook

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsecrassets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambdaeventsources"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"

	"github.com/turnbook/turnbook/internal/stackspec"
)

const (
	// notifyTimeout is more than one attempt at a delivery needs, since that has its own time limit.
	notifyTimeout = time.Minute
	// reconcileTimeout keeps one sweep from overlapping the next.
	reconcileTimeout = stackspec.ReconcileEvery

	defaultMemoryMB = 256
	childMemoryMB   = 2048
)

type functionSpec struct {
	name string
	// program names the binary, if that is not the function's own name.
	program  string
	timeout  time.Duration
	memoryMB int
	// consumes is the queue that triggers the function, if one does.
	consumes  *queue
	batchSize int
	// interactive means that a person waits while a message is in that queue.
	interactive bool
	// isWorker means that the function calls providers, tools or targets, and that other functions wake it.
	isWorker       bool
	maxConcurrency int
}

// functions are the stack's own. child is nil unless a provider is a child process.
type functions struct{ intake, producers, stream, child, tool, notify, reconcile *function }

func (b *builder) addFunctions() (all functions) {
	q := &b.queues
	memory := b.MemoryMB
	all.intake = b.addFunction(functionSpec{
		name: "Intake", timeout: stackspec.IntakeTimeout, memoryMB: memory.Intake, maxConcurrency: b.IntakeConcurrency,
	})
	all.producers = b.addFunction(functionSpec{
		name: "Producers", program: "intake", timeout: stackspec.ProducersTimeout, memoryMB: memory.Producers,
		consumes: &q.intake, batchSize: 10,
	})
	// Stream mostly waits on the network, so one invocation drives several sessions.
	all.stream = b.addFunction(functionSpec{
		name: "Stream", timeout: stackspec.WorkerTimeout, memoryMB: memory.Stream,
		consumes: &q.stream, batchSize: 10, interactive: true, isWorker: true,
	})
	// Tool takes one call at a time, so that a crash cannot make another call's outcome unknown.
	all.tool = b.addFunction(functionSpec{
		name: "Tool", timeout: stackspec.WorkerTimeout, memoryMB: memory.Tool,
		consumes: &q.tool, batchSize: 1, interactive: true, isWorker: true,
	})
	all.reconcile = b.addFunction(functionSpec{
		name: "Reconcile", timeout: reconcileTimeout, memoryMB: cmp.Or(memory.Reconcile, b.reconcileMemoryMB()),
		consumes: &q.usage, batchSize: 10, isWorker: true,
	})
	all.notify = b.addFunction(functionSpec{
		name: "Notify", timeout: notifyTimeout, memoryMB: memory.Notify, consumes: &q.notify, batchSize: 10, isWorker: true,
	})
	if b.needs.Children {
		// A child holds its invocation for as long as it runs, so each gets one of its own.
		all.child = b.addFunction(functionSpec{
			name: "Child", timeout: stackspec.WorkerTimeout, memoryMB: cmp.Or(memory.Child, childMemoryMB),
			consumes: &q.child, batchSize: 1, interactive: true, isWorker: true,
		})
	}
	return all
}

type function struct {
	awslambda.Function
	name string
}

// addFunction adds a function with a role of its own, and what every function may do.
func (b *builder) addFunction(spec functionSpec) *function {
	logs := awslogs.NewLogGroup(
		b.scope,
		new(spec.name+"Logs"),
		&awslogs.LogGroupProps{Retention: awslogs.RetentionDays_THREE_MONTHS, RemovalPolicy: keepData},
	)
	role := awsiam.NewRole(
		b.scope,
		new(spec.name+"Role"),
		&awsiam.RoleProps{AssumedBy: awsiam.NewServicePrincipal(new("lambda.amazonaws.com"), nil)},
	)
	logs.GrantWrite(role)
	asset := filepath.Join(b.staging, cmp.Or(spec.program, strings.ToLower(spec.name)))
	props := &awslambda.FunctionProps{
		Code:          awslambda.Code_FromAsset(&asset, nil),
		Handler:       new("bootstrap"),
		Runtime:       awslambda.Runtime_PROVIDED_AL2023(),
		Architecture:  awslambda.Architecture_ARM_64(),
		Timeout:       duration(spec.timeout),
		MemorySize:    new(float64(cmp.Or(spec.memoryMB, defaultMemoryMB))),
		RecursiveLoop: awslambda.RecursiveLoop_TERMINATE,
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
	if spec.isWorker {
		// Lambda would stop a chain of about 16 hops from queue to function. A turn's own limits bound it instead.
		props.RecursiveLoop = awslambda.RecursiveLoop_ALLOW
	}
	if spec.isWorker && b.Network != nil {
		b.joinNetwork(props, role)
	}
	if spec.maxConcurrency > 0 {
		props.ReservedConcurrentExecutions = new(float64(spec.maxConcurrency))
	}
	if spec.consumes == &b.queues.child {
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
	f := &function{awslambda.NewFunction(b.scope, new(spec.name+"Function"), props), spec.name}
	b.nameQueues(f)
	if spec.consumes != nil {
		b.addEventSources(f, spec)
	}
	b.grantBasics(f)
	b.alarmOnFunction(f)
	b.functions = append(b.functions, f)
	return f
}

func (b *builder) nameQueues(f *function) {
	for _, q := range b.allQueues {
		if q != b.queues.intake {
			f.AddEnvironment(new(stackspec.QueueVariable(q.name)), q.QueueUrl(), nil)
		}
		if q.batch != nil {
			f.AddEnvironment(new(stackspec.QueueVariable(q.name+stackspec.BatchSuffix)), q.batch.QueueUrl(), nil)
		}
	}
}

func (f *function) nameDeadLetters(q queue) {
	f.AddEnvironment(new(stackspec.QueueVariable(q.name+stackspec.DeadLettersSuffix)), q.deadLetters.QueueUrl(), nil)
}

func (b *builder) addEventSources(f *function, spec functionSpec) {
	source := &awslambdaeventsources.SqsEventSourceProps{
		BatchSize: new(float64(spec.batchSize)), ReportBatchItemFailures: new(true),
	}
	if spec.interactive && b.ProvisionedPollers > 0 {
		source.ProvisionedPollerConfig = &awslambda.ProvisionedPollerConfig{
			MinimumPollers: new(float64(b.ProvisionedPollers)), MaximumPollers: new(float64(maxPollers)),
		}
	}
	f.AddEventSource(awslambdaeventsources.NewSqsEventSource(spec.consumes.Queue, source))
	if spec.consumes.batch == nil {
		return
	}
	// Lambda limits invocations and not messages, and its lowest limit is two. So batches shrink to fit.
	size := min(spec.batchSize, b.needs.BatchConcurrency/2)
	f.AddEventSource(
		awslambdaeventsources.NewSqsEventSource(spec.consumes.batch, &awslambdaeventsources.SqsEventSourceProps{
			BatchSize:               new(float64(size)),
			MaxConcurrency:          new(float64(b.needs.BatchConcurrency / size)),
			ReportBatchItemFailures: new(true),
		}),
	)
}
