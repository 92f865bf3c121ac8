package toolrun

import (
	"context"
	"log/slog"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/tool"
)

// check asks a tool's own system how a call ended.
func (w Worker) check(ctx context.Context, writer *engine.Writer, head session.Head, open session.Call) error {
	j := preparedCall{writer: writer}
	var err error
	j.call, err = w.callOf(ctx, head, open)
	if err != nil {
		return err
	}
	attempt := tool.Unknown("the check is not set up")
	j.Prepared, err = w.http.PrepareCheck(ctx, j.call)
	switch {
	case err == nil:
		ctx, closeAccount := w.openAccount(ctx, head, open)
		defer closeAccount()
		attempt = send(ctx, j)
	case !isUnusable(err):
		return err
	}
	finish := session.FinishCheck{CallID: open.ID, Checks: open.Checks, Jitter: engine.Jitter()}
	finish.Result.Outcome = event.OutcomeUnknown
	// A check that cannot be reached fails with an error of its own, which says nothing of the call.
	if attempt.Outcome == event.OutcomeUnknown || attempt.NoEffect {
		slog.WarnContext(ctx, "a check did not say how a call ended", "tool", open.Name, "cause", err)
	} else {
		finish.Result = w.Redact.Apply(ctx, j.call.Public(open.Name), attempt.Result, j.Secrets...)
	}
	_, err = writer.Apply(ctx, finish)
	return err
}
