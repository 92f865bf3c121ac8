// Package intake is the program of two functions: the one behind API Gateway, and the one that reads the producers'
// queue. They are apart because a queue's visibility timeout must be as long as its function's time limit.
package intake

import (
	"context"
	"errors"
	"os"

	"github.com/aws/aws-lambda-go/events"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/gateway"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/tool"
)

// event holds either trigger's payload: an API request or a batch from the queue.
type event struct {
	events.APIGatewayProxyRequest
	events.SQSEvent
}

// Start serves Lambda invocations. It never returns. A redactor among the extensions sees the results that are posted.
func Start(extensions ...tool.Extension) {
	onaws.Start(extensions, func(f *onaws.Function) func(context.Context, event) (any, error) {
		// The function that reads the producers' queue has no operator key, and so serves no request.
		operatorKey := secret.Value("secret:" + os.Getenv(stackspec.EnvOperatorKeySecret))
		server := &api.Server{
			Runtime: f.Runtime, Poll: stackspec.PollEvery,
			LastSweep: func(ctx context.Context) (checkup.Sweep, error) { return checkup.LoadSweep(ctx, f.DB) },
			OperatorKey: func(ctx context.Context) (auth.KeyHash, error) {
				key, err := f.Secrets.Resolve(ctx, operatorKey)
				return auth.HashKey(key), err
			},
		}
		queue := producers{server: server, sqs: f.SQS, deadLetterURL: f.Env(deadLetterVariable(intakeQueue))}
		server.DeadLetters = deadLetters{f, queue}
		routes := server.Handler()
		return func(ctx context.Context, in event) (any, error) {
			switch {
			case len(in.Records) > 0:
				return queue.handle(ctx, in.SQSEvent), nil
			case in.HTTPMethod != "":
				return gateway.Serve(ctx, routes, in.APIGatewayProxyRequest, f.Flush)
			default:
				return nil, errors.New("the event is neither an SQS batch nor a REST API request; events/ has a sample of each")
			}
		}
	})
}
