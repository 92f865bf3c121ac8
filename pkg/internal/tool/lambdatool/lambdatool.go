// Package lambdatool runs a tool by invoking a Lambda function.
package lambdatool

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/smithy-go"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/outbound"
	"github.com/turnbook/turnbook/pkg/internal/outbound/awsaccount"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// Runner runs Lambda tools. It always invokes synchronously, because Lambda retries an asynchronous invocation by
// itself.
type Runner struct {
	Account   awsaccount.Account
	Transport http.RoundTripper
}

// Prepare builds the event, and fetches credentials.
func (r Runner) Prepare(ctx context.Context, call tool.Call) (tool.Prepared, error) {
	account, err := r.Account.For(call.Tool.Function)
	if err != nil {
		return tool.Prepared{}, fmt.Errorf("%w: %w", tool.ErrUnusable, err)
	}
	if _, err := account.Credentials.Retrieve(ctx); err != nil {
		return tool.Prepared{}, fmt.Errorf("%w: Turnbook has no AWS credentials", tool.ErrUnusable)
	}
	// The account's own client has a time limit that suits storage, and not a tool.
	account.HTTPClient = &http.Client{Transport: r.Transport, CheckRedirect: outbound.NoRedirects}
	event, err := plainjson.Marshal(struct {
		Arguments json.RawMessage `json:"arguments"`
		tool.Context
	}{call.Arguments, call.Context})
	return tool.Prepared{Send: func(ctx context.Context) session.Attempt {
		return invoke(ctx, lambda.NewFromConfig(account), call, event)
	}}, err
}

func invoke(ctx context.Context, client *lambda.Client, call tool.Call, ev []byte) session.Attempt {
	ctx, connected := outbound.Watch(ctx)
	answer, err := client.Invoke(ctx, &lambda.InvokeInput{FunctionName: &call.Tool.Function, Payload: ev})
	switch {
	case err != nil && !connected():
		return tool.Unreached("no connection to Lambda")
	case err != nil:
		return refusal(ctx, err)
	case answer.FunctionError != nil:
		return failure(answer.Payload)
	case call.Tool.Async:
		return session.Attempt{ResultLater: true}
	default:
		return session.Attempt{Result: output.Join(event.OutcomeOK, output.Value(answer.Payload)...)}
	}
}

// refusal turns an error from Lambda's API into an attempt. It passes on only AWS's error code, because the message
// names our role and account.
func refusal(ctx context.Context, err error) session.Attempt {
	refused, isRefusal := errors.AsType[smithy.APIError](err)
	response, answered := errors.AsType[*awshttp.ResponseError](err)
	switch {
	case !isRefusal || !answered:
		return tool.Unknown(outbound.Cause(ctx, errors.New("the connection to Lambda broke")))
	case response.HTTPStatusCode() >= http.StatusInternalServerError:
		return tool.Unknown("Lambda answered " + refused.ErrorCode())
	default:
		status := response.HTTPStatusCode()
		return tool.NotRun(
			"Lambda refused the call, so it did not run: "+refused.ErrorCode(),
			status == http.StatusTooManyRequests || status == http.StatusConflict,
		)
	}
}

// unfinishedError matches the errors that Lambda reports for a function that crashed, timed out or lost its answer.
var unfinishedError = regexp.MustCompile(
	`^(Runtime\.(ExitError|OutOfMemory|Unknown)|Sandbox\.|Extension\.|Function\.ResponseSizeTooLarge)`,
)

func failure(payload []byte) session.Attempt {
	var failed struct{ ErrorType, ErrorMessage string }
	err := json.Unmarshal(payload, &failed)
	timedOut := failed.ErrorType == "" && strings.Contains(failed.ErrorMessage, "Task timed out")
	if err != nil || timedOut || unfinishedError.MatchString(failed.ErrorType) {
		return tool.Unknown("the function did not finish (" + cmp.Or(failed.ErrorType, "it timed out or crashed") + ")")
	}
	return tool.Failed(cmp.Or(failed.ErrorMessage, failed.ErrorType, "The function failed."), false)
}
