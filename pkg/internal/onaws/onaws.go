// Package onaws wires a function to the stack's table, bucket, queues and secrets.
package onaws

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/events"
	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/blob/s3blob"
	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/db"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/queue"
	"github.com/turnbook/turnbook/pkg/internal/queue/sqsqueue"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/internal/secret/secretsmanager"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/store/dynamo"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/telemetry/otlp"
	"github.com/turnbook/turnbook/pkg/internal/tool/gotool"
	"github.com/turnbook/turnbook/pkg/internal/worker"
	"github.com/turnbook/turnbook/pkg/tool"
)

// callTimeout turns an AWS call that hangs into one that is retried, well within a lease.
const callTimeout = 10 * time.Second

// Function is what every function starts from.
type Function struct {
	worker.Runtime
	SQS *sqs.Client
	// Flush exports the traces. It must come before an invocation ends, since Lambda then freezes the process.
	Flush func()

	missing []string
}

// Env reads a variable that the stack sets. If it is not set, the function does not start.
func (f *Function) Env(name string) string {
	value := os.Getenv(name)
	if value == "" {
		f.missing = append(f.missing, name)
	}
	return value
}

// Start serves Lambda invocations with the handler that build returns. It never returns.
func Start[In, Out any](extensions []tool.Extension, build func(*Function) func(context.Context, In) (Out, error)) {
	slog.SetDefault(telemetry.NewLogger(os.Stdout, telemetry.LogOptions{}))
	f := &Function{}
	var handler func(context.Context, In) (Out, error)
	err := f.wire(context.Background(), extensions)
	if err == nil {
		handler = build(f)
	}
	if len(f.missing) > 0 {
		err = fmt.Errorf("%s not set; deploy the function with the Turnbook stack", strings.Join(f.missing, ", "))
	}
	if err != nil {
		slog.Error("the function cannot start", "error", err)
		os.Exit(1)
	}
	lambda.StartHandlerFunc(func(ctx context.Context, in In) (Out, error) {
		out, err := handler(ctx, in)
		// A streamed response has not been sent yet. Whoever writes it flushes afterwards.
		if _, isStreamed := any(out).(io.Reader); !isStreamed || err != nil {
			f.Flush()
		}
		return out, err
	})
}

func (f *Function) wire(ctx context.Context, extensions []tool.Extension) error {
	current, err := config.Load(f.Env(stackspec.EnvConfig))
	if err != nil {
		return err
	}
	limitThreads()
	keepConnections := func(t *http.Transport) { t.MaxIdleConnsPerHost = t.MaxIdleConns }
	client := awshttp.NewBuildableClient().WithTimeout(callTimeout).WithTransportOptions(keepConnections)
	account, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithHTTPClient(client))
	if err != nil {
		return err
	}
	compiled, err := gotool.Collect(current, extensions...)
	if err != nil {
		return err
	}
	f.SQS = sqs.NewFromConfig(account)
	transport := outbound.NewTransport()
	f.Runtime = worker.NewRuntime(worker.Parts{
		Config:   current,
		DB:       db.New(dynamo.New(account, f.Env(stackspec.EnvTable)), s3blob.New(account, f.Env(stackspec.EnvBucket))),
		Wakes:    sqsqueue.Sender{Client: f.SQS, URLs: f.laneURLs()},
		Secrets:  &secret.Resolver{Fetch: secretsmanager.Fetcher(account)},
		Compiled: compiled,
		Network: worker.Network{
			Providers: provider.NewTransport(),
			Tools:     transport,
			Targets:   transport,
			Account:   func() (aws.Config, error) { return account, nil },
		},
		ToolBuild:       f.Env(stackspec.EnvToolBuild),
		NoChildWorker:   !current.UsesChildren(),
		MaxHistoryBytes: limitMemory(),
	})
	slog.SetDefault(telemetry.NewLogger(os.Stdout, telemetry.LogOptions{
		Wire: current.Telemetry.Wire, Secrets: f.Secrets.Known, Namespace: f.Env(stackspec.EnvMetrics),
	}))
	f.Flush, err = otlp.Start(ctx, current.Telemetry, f.Secrets)
	return err
}

func (f *Function) laneURLs() map[session.Lane]string {
	urls := map[session.Lane]string{}
	for _, worker := range []session.Worker{session.JobWorker, session.NotifyWorker} {
		urls[session.Lane{Worker: worker}] = f.Env(stackspec.QueueVariable(string(worker)))
	}
	for batch, suffix := range map[bool]string{false: "", true: stackspec.BatchSuffix} {
		variable := func(worker session.Worker) string { return stackspec.QueueVariable(string(worker) + suffix) }
		stream := f.Env(variable(session.StreamWorker))
		urls[session.Lane{Worker: session.StreamWorker, Batch: batch}] = stream
		urls[session.Lane{Worker: session.ToolWorker, Batch: batch}] = f.Env(variable(session.ToolWorker))
		// There is a child function only if the config has a provider that needs it.
		child := cmp.Or(os.Getenv(variable(session.ChildWorker)), stream)
		urls[session.Lane{Worker: session.ChildWorker, Batch: batch}] = child
	}
	return urls
}

// QueueHandler is the handler of a function that only a work queue triggers.
type QueueHandler = func(context.Context, events.SQSEvent) (events.SQSEventResponse, error)

// Consume handles each batch's wake-ups.
func Consume(handle queue.Handler) QueueHandler {
	return func(ctx context.Context, batch events.SQSEvent) (events.SQSEventResponse, error) {
		return sqsqueue.HandleBatch(ctx, batch, handle), nil
	}
}
