package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/schema"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
)

// finish commits the exit that fits how the driver returned.
func (h *host) finish(ctx context.Context, end *provider.End, err error) error {
	switch {
	case h.commitErr != nil:
		return h.commitErr
	case end != nil:
		exit, err := h.conclude(*end)
		if err != nil {
			return err
		}
		return h.leave(exit)
	case err == nil:
		return h.leave(session.Yield{VerdictsSent: h.active.Verdicts})
	case ctx.Err() != nil || errors.Is(err, session.ErrTurnOver):
		return h.leave(session.Yield{})
	}
	exit, ok := exitFor(err, h.answer)
	if !ok {
		return err
	}
	if failed := provider.Details(err); failed.Code != event.CodeBudgetExceeded {
		slog.WarnContext(
			ctx,
			"the provider failed",
			"code",
			failed.Code,
			"status",
			failed.Status,
			"retried",
			failed.Retryable,
			telemetry.Content("message", err.Error()),
			telemetry.Measure(stackspec.ProviderErrors, 1),
		)
	}
	return h.leave(exit)
}

func exitFor(err error, answer string) (session.Exit, bool) {
	if lost, ok := errors.AsType[*provider.Lost](err); ok {
		return session.Abandon{Begun: lost.Begun, Output: answer, Failure: event.Failure{
			Code: event.CodeProvider, Message: lost.Reason + "; a new one will be started from the ledger",
		}}, true
	}
	refusal, ok := errors.AsType[*provider.Error](err)
	switch {
	case !ok:
		return nil, false
	case refusal.Retryable:
		return session.Retry{Failure: refusal.Failure, After: refusal.After, Jitter: engine.Jitter()}, true
	default:
		return session.Fail{Failure: refusal.Failure}, true
	}
}

// conclude turns the provider's end of a turn into an exit. It checks the answer against the turn's output schema.
func (h *host) conclude(end provider.End) (session.Exit, error) {
	exit := session.End{
		Failure:    end.Failure,
		Output:     h.answer,
		StopReason: end.StopReason,
		Reading:    h.priced(end.Usage),
		Lost:       end.Lost,
	}
	if end.Failure != nil {
		return exit, nil
	}
	if h.chunk != nil {
		return h.chunk.exit(exit), nil
	}
	if !h.wantsJSON {
		return exit, nil
	}
	if !h.answerIsFinal || end.StopReason != "" {
		exit.Failure = &event.Failure{
			Code:    event.CodeInvalidOutput,
			Message: "the model stopped without a whole final answer",
		}
		return exit, nil
	}
	accepted, err := h.accepted()
	if err != nil {
		return nil, err
	}
	exit.OutputJSON, err = structured(h.answer, accepted.OutputSchema)
	if err != nil {
		exit.Failure = &event.Failure{
			Code:    event.CodeInvalidOutput,
			Message: "the answer, which is in output, " + err.Error(),
		}
	}
	return exit, nil
}

var codeFence = regexp.MustCompile("(?s)^```\\w*\\s(.*)```$")

// structured reads an answer as JSON that matches a schema. Models often wrap it in a code fence.
func structured(answer string, document json.RawMessage) (json.RawMessage, error) {
	value, err := plainjson.Canonical([]byte(codeFence.ReplaceAllString(strings.TrimSpace(answer), "$1")))
	if err != nil {
		return nil, fmt.Errorf("is not JSON: %w", err)
	}
	wanted, err := schema.Compile(document)
	if err == nil {
		err = wanted.Check(value)
	}
	if err != nil {
		return nil, fmt.Errorf("does not match output_schema: %w", err)
	}
	return value, nil
}
