// Package intake is the function behind API Gateway and the producers' queue.
package intake

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/api"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/gateway"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/secret"
	"github.com/turnbook/turnbook/pkg/tool"
)

// pollEvery is how often a wait or a stream looks for changes. It must poll, because other functions make them.
const pollEvery = 250 * time.Millisecond

// event holds either trigger's payload: an API request or a batch from the queue.
type event struct {
	events.APIGatewayProxyRequest
	events.SQSEvent
}

// Start serves Lambda invocations. It never returns. A redactor among the extensions sees the results that are posted.
func Start(extensions ...tool.Extension) {
	onaws.Start(extensions, func(f *onaws.Function) func(context.Context, event) (any, error) {
		operatorKey := secret.Value("secret:" + f.Env(stackspec.EnvOperatorKeySecret))
		server := &api.Server{
			Runtime: f.Runtime, Poll: pollEvery,
			OperatorKey: func(ctx context.Context) (auth.KeyHash, error) {
				key, err := f.Secrets.Resolve(ctx, operatorKey)
				return auth.HashKey(key), err
			},
		}
		queue := producers{server: server, sqs: f.SQS, deadLetterURL: f.Env(deadLetterVariable(intakeQueue))}
		server.DeadLetters = deadLetters{f, queue}
		routes := server.Handler()
		// A streamed response goes on after the function has returned, so the traces are flushed when it ends.
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer f.Flush()
			routes.ServeHTTP(w, r)
		})
		return func(ctx context.Context, in event) (any, error) {
			switch {
			case len(in.Records) > 0:
				return queue.handle(ctx, in.SQSEvent), nil
			case in.HTTPMethod != "":
				return gateway.Serve(ctx, handler, in.APIGatewayProxyRequest)
			default:
				return nil, errors.New("the event is neither an SQS batch nor a REST API request; events/ has a sample of each")
			}
		}
	})
}
