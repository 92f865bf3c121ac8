// Package jobs is the worker for background jobs: it reads late usage, deletes abandoned provider sessions, purges
// deleted sessions, releases scheduled turns, passes news between sessions, moves batches on, and erases users.
package jobs

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/agents"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/usage"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// tryTimeout bounds the provider's part of one try.
const tryTimeout = 20 * time.Second

// settlesWithin is how late usage may be before a metric reports it.
const settlesWithin = time.Hour

// Worker runs jobs. It takes no lease, because reads and deletes can be repeated, and a try is counted only once.
type Worker struct {
	worker.Runtime
	connector provider.Connect
}

// New returns the worker.
func New(runtime worker.Runtime, connect provider.Connect) Worker { return Worker{runtime, connect} }

// Handle tries the job that a wake-up names, if it is due.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	if wake.Checkup != "" {
		return checkup.Answer(ctx, w.Runtime, wake)
	}
	if wake.BatchID != "" {
		return w.Batches.Advance(ctx, wake.Tenant, wake.BatchID)
	}
	if wake.ErasureID != "" {
		return w.Erasures.Advance(ctx, wake.Tenant, wake.ErasureID)
	}
	snapshot, err := w.Engine.Ledger.Load(ctx, wake.Ref)
	if err != nil {
		return err
	}
	job, err := w.Engine.Ledger.Job(ctx, snapshot.Head, wake.Item)
	if err != nil || job == nil || time.Now().Before(job.NextAt) {
		return err
	}
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: job.TurnID})
	tried := session.JobTried{
		JobID:       job.ID,
		Incarnation: snapshot.Incarnation,
		Try:         job.Tries,
		Handoffs:    snapshot.Handoffs,
	}
	// Whatever goes wrong counts as a try, so that a job which can never succeed still ends.
	if err := w.try(ctx, snapshot.Head, job, &tried); err != nil {
		slog.WarnContext(ctx, "a background job failed and will be tried again", "job", job.ID, "error", err)
	}
	_, err = w.Engine.Apply(ctx, wake.Ref, tried)
	return err
}

func (w Worker) try(ctx context.Context, head session.Head, job *session.Job, tried *session.JobTried) error {
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	switch job.Kind {
	case session.Purge:
		return w.purge(ctx, head, job, tried)
	case session.Release:
		return nil
	case session.SteerChildren, session.ReportTurn:
		var err error
		tried.Covered, err = w.handOff(ctx, head, job)
		return err
	}
	if job.Saved != "" {
		err := w.Engine.Ledger.DropFiles(ctx, job.Saved)
		tried.Done = err == nil
		return err
	}
	if job.Kind == session.ReadUsage {
		return w.readUsage(ctx, head, job, &tried.Reading)
	}
	_, driver, err := w.connect(ctx, job)
	if err == nil {
		tried.Done, err = w.retire(ctx, driver, head, job)
	}
	return err
}

// connect uses the pinned provider and not the present config's, because only its credentials can see the provider
// session.
func (w Worker) connect(ctx context.Context, job *session.Job) (*agents.Pinned, provider.HostedDriver, error) {
	agent, err := w.Agents.Pinned(ctx, job.Pin)
	if err != nil {
		return nil, nil, err
	}
	driver, err := w.connector.Hosted(ctx, agent.Provider)
	return agent, driver, err
}

func (w Worker) readUsage(ctx context.Context, head session.Head, job *session.Job, into *usage.Reading) error {
	turn, err := w.Engine.Ledger.Turn(ctx, head, job.TurnID)
	if err != nil {
		return err
	}
	ctx, span := telemetry.StartFollowUp(ctx, turn.Span.Own, "read_usage")
	defer func() {
		span.End("")
		if into.Tokens == nil && !into.NeverRan && turn.Usage().Status == usage.Pending &&
			(into.Gone || time.Since(job.Since) > settlesWithin) {
			slog.WarnContext(
				ctx,
				"a turn's usage has not settled",
				"since",
				job.Since,
				telemetry.Measure(stackspec.UnsettledUsage, 1),
			)
		}
	}()
	agent, driver, err := w.connect(ctx, job)
	if err != nil {
		return err
	}
	reading, err := driver.Usage(ctx, job.Checkpoint)
	if err != nil {
		return err
	}
	*into = w.Config.PricedTurn(reading, turn.Rounds, turn.Origin.Model, agent.Agent)
	return nil
}

func (w Worker) purge(ctx context.Context, head session.Head, job *session.Job, tried *session.JobTried) error {
	if head.HasChildren {
		if haveSettled, err := w.Turns.DeleteChildren(ctx, head); !haveSettled {
			return err
		}
	}
	for _, kind := range []session.JobKind{session.ReadUsage, session.Retire, session.SteerChildren, session.ReportTurn} {
		if pending, err := w.Engine.Ledger.HasJob(ctx, head, string(kind)); err != nil || pending || !job.WorkersGone {
			return err
		}
	}
	err := w.Engine.Ledger.Purge(ctx, head)
	tried.Done = err == nil
	tried.MadeProgress = ctx.Err() != nil
	if tried.MadeProgress {
		return nil
	}
	return err
}

// retire halts first, because usage cannot settle while the provider turn runs.
func (w Worker) retire(
	ctx context.Context,
	driver provider.HostedDriver,
	head session.Head,
	job *session.Job,
) (bool, error) {
	_, err := driver.Halt(ctx, job.Checkpoint)
	if _, lost := errors.AsType[*provider.Lost](err); err != nil && !lost {
		return false, err
	}
	unsettled, err := w.Engine.Ledger.HasJob(ctx, head, session.UsageJobPrefix(job.Generation))
	if err != nil || unsettled {
		return false, err
	}
	// The last usage figure must be on disk before the provider session that it came from is deleted.
	err = w.Engine.Ledger.Sync(ctx)
	if err == nil {
		err = driver.Delete(ctx, job.Checkpoint)
	}
	return err == nil, err
}
