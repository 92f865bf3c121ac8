// Package chore is the worker behind the usage queue: it reads late usage, deletes abandoned provider sessions, and
// purges deleted sessions.
package chore

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// tryTimeout bounds the provider's part of one try.
const tryTimeout = 20 * time.Second

// settlesWithin is how late usage may be before somebody is told.
const settlesWithin = time.Hour

// Worker does chores. It takes no lease: reads and deletes can be repeated, and a try is counted once.
type Worker struct {
	worker.Runtime
	Connect provider.Connect
}

// Handle tries the chore that a wake-up names, if it is due.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	snapshot, err := w.Engine.Ledger.Load(ctx, wake.Ref)
	if err != nil {
		return err
	}
	chore, err := w.Engine.Ledger.Chore(ctx, snapshot.Head, wake.Item)
	if err != nil || chore == nil || time.Now().Before(chore.NextAt) {
		return err
	}
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: chore.TurnID})
	tried := session.ChoreTried{ChoreID: chore.ID, Incarnation: snapshot.Incarnation, Try: chore.Tries}
	// Whatever goes wrong counts as a try, so that a chore which can never succeed still ends.
	if err := w.try(ctx, snapshot.Head, chore, &tried); err != nil {
		slog.WarnContext(ctx, "a chore failed and will be tried again", "chore", chore.ID, "error", err)
	}
	_, err = w.Engine.Apply(ctx, wake.Ref, tried)
	return err
}

func (w Worker) try(ctx context.Context, head session.Head, chore *session.Chore, tried *session.ChoreTried) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	if chore.Kind == session.Purge {
		return w.purge(ctx, head, chore, tried)
	}
	if chore.Saved != "" {
		err := w.Engine.Ledger.DropFiles(ctx, chore.Saved)
		tried.Retired = err == nil
		return err
	}
	if chore.Kind == session.ReadUsage {
		return w.readUsage(ctx, head, chore, &tried.Reading)
	}
	_, driver, err := w.connect(ctx, chore)
	if err == nil {
		tried.Retired, err = w.retire(ctx, driver, head, chore)
	}
	return err
}

// connect takes the pinned provider, not the present config's: only its credentials can see the provider session.
func (w Worker) connect(ctx context.Context, chore *session.Chore) (*agents.Pinned, provider.Hosted, error) {
	agent, err := w.Agents.Pinned(ctx, chore.Pin)
	if err != nil {
		return nil, nil, err
	}
	driver, err := w.Connect.Hosted(ctx, agent.Provider)
	return agent, driver, err
}

func (w Worker) readUsage(ctx context.Context, head session.Head, chore *session.Chore, into *session.Reading) error {
	turn, err := w.Engine.Ledger.Turn(ctx, head, chore.TurnID)
	if err != nil {
		return err
	}
	ctx, span := telemetry.StartFollowUp(ctx, turn.Span.Own, "read_usage")
	defer func() {
		span.End("")
		if into.Tokens == nil && !into.NeverRan && turn.Usage().Status == session.UsagePending && (into.Gone || time.Since(chore.Since) > settlesWithin) {
			slog.WarnContext(ctx, "a turn's usage has not settled", "since", chore.Since, telemetry.Measure(stackspec.UnsettledUsage, 1))
		}
	}()
	agent, driver, err := w.connect(ctx, chore)
	if err != nil {
		return err
	}
	reading, err := driver.Usage(ctx, chore.Checkpoint)
	if err != nil {
		return err
	}
	*into = w.Config.Priced(reading, turn.Origin.Model, agent.Agent)
	return nil
}

func (w Worker) purge(ctx context.Context, head session.Head, chore *session.Chore, tried *session.ChoreTried) error {
	for _, kind := range []session.ChoreKind{session.ReadUsage, session.Retire} {
		if pending, err := w.Engine.Ledger.HasChore(ctx, head, string(kind)); err != nil || pending || !chore.Clear {
			return err
		}
	}
	err := w.Engine.Ledger.Purge(ctx, head)
	if tried.Retired, tried.Advanced = err == nil, ctx.Err() != nil; tried.Advanced {
		return nil
	}
	return err
}

// retire halts first, because usage cannot settle while the provider turn runs.
func (w Worker) retire(ctx context.Context, driver provider.Hosted, head session.Head, chore *session.Chore) (bool, error) {
	_, err := driver.Halt(ctx, chore.Checkpoint)
	if _, lost := errors.AsType[*provider.Lost](err); err != nil && !lost {
		return false, err
	}
	unsettled, err := w.Engine.Ledger.HasChore(ctx, head, session.UsageChorePrefix(chore.Generation))
	if err != nil || unsettled {
		return false, err
	}
	// The last figure must be on disk before its source goes.
	if err = w.Engine.Ledger.Sync(ctx); err == nil {
		err = driver.Delete(ctx, chore.Checkpoint)
	}
	return err == nil, err
}
