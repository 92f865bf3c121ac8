// Package reconcile is the function that sweeps overdue work on a schedule, and settles late usage from its queue.
package reconcile

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-lambda-go/events"

	"github.com/turnbook/turnbook/pkg/internal/onaws"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/drivers"
	"github.com/turnbook/turnbook/pkg/internal/worker/chore"
	"github.com/turnbook/turnbook/pkg/internal/worker/reconcile"
)

// Start serves Lambda invocations. It never returns.
func Start() {
	onaws.Start(nil, func(f *onaws.Function) func(context.Context, events.SQSEvent) (any, error) {
		chores := onaws.Consume(chore.Worker{Runtime: f.Runtime, Connect: drivers.Connector(f.Secrets, f.Tap(provider.NewTransport()))}.Handle)
		return func(ctx context.Context, batch events.SQSEvent) (any, error) {
			// The schedule's event has no records, and nothing else that matters.
			if len(batch.Records) > 0 {
				return chores(ctx, batch)
			}
			summary, err := reconcile.Sweep(ctx, f.Engine)
			if err == nil && (summary.Failed > 0 || summary.Unfinished) {
				// Failing the invocation raises the function's alarm.
				err = fmt.Errorf("the sweep left overdue work behind: %+v", summary)
			}
			return summary, errors.Join(err, f.Catalogues.Warm(ctx), reconcile.Expire(ctx, f.Engine, f.Config.Retention))
		}
	})
}
