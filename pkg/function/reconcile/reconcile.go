// Package reconcile is the function that runs the reconciler on a schedule, and background jobs from its queue.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/worker/jobs"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
)

// Start serves Lambda invocations. It never returns.
func Start() {
	onaws.Start(nil, func(f *onaws.Function) func(context.Context, events.SQSEvent) (any, error) {
		connect := drivers.Connector(f.Secrets, f.Network.Providers, f.Network.Account)
		runJobs := onaws.Consume(jobs.New(f.Runtime, connect).Handle)
		return func(ctx context.Context, batch events.SQSEvent) (any, error) {
			// The schedule's event has no records, and nothing else that matters.
			if len(batch.Records) > 0 {
				return runJobs(ctx, batch)
			}
			summary, err := reconcile.Run(ctx, f.Runtime)
			if err == nil && (summary.Failed > 0 || summary.Unfinished) {
				// Failing the invocation raises the function's alarm.
				err = fmt.Errorf("the sweep left overdue work behind: %+v", summary)
			}
			saveErr := checkup.SaveSweep(ctx, f.DB, checkup.Sweep{At: time.Now(), Failed: err != nil})
			return summary, errors.Join(err, saveErr)
		}
	})
}
