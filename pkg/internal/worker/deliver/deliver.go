// Package deliver is the worker behind the notify queue. It writes only its notice, never the session.
package deliver

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/notify"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// startFor is how long a try goes on starting deliveries. With notify.Timeout, it ends within the default lease.
const startFor = 10 * time.Second

// Worker delivers notices. It takes no lease, since a notification may arrive twice.
type Worker struct {
	worker.Runtime
	Sender notify.Sender
}

// Handle tries the notice that a wake-up names, if it is due.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	notice, version, err := w.Engine.Ledger.Notice(ctx, wake.Tenant, wake.Item)
	if err != nil || notice == nil || notice.GivenUp() || time.Now().Before(notice.NextAt) {
		return err
	}
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: notice.TurnID})
	try, err := w.try(ctx, notice)
	if err != nil {
		slog.ErrorContext(ctx, "a notification could not be read", "notice", notice.ID, "error", err)
		try.Failure = "the event could not be read from the ledger"
	}
	notice.Tried(try, w.Engine.Env())
	if notice.GivenUp() {
		slog.ErrorContext(ctx, "a notification was given up", "notice", notice.ID, "target", notice.Target, "cause", notice.LastError,
			telemetry.Measure(stackspec.NotificationsGivenUp, 1))
	}
	return w.Engine.SaveNotice(context.WithoutCancel(ctx), notice, version)
}

// try takes the target's address from the present config, so that mending it mends the retries.
func (w Worker) try(ctx context.Context, notice *session.Notice) (try session.Delivery, _ error) {
	try.Jitter = engine.Jitter()
	target, declared := w.Config.For(notice.Tenant).Notify[notice.Target]
	if !declared {
		try.Failure = "the target is not in the config, or not for this tenant"
		return try, nil
	}
	began := time.Now()
	for notification, err := range w.notifications(ctx, notice) {
		if err != nil {
			return try, err
		}
		ctx, span := telemetry.StartFollowUp(ctx, notice.Span, "notify "+notice.Target)
		failure := w.Sender.Send(ctx, target, notification)
		if failure == nil {
			span.End("")
			try.Delivered = append(try.Delivered, notification.ID)
		} else {
			span.End("undelivered")
			try.Failure, try.Final, try.After = failure.Reason, failure.Final, failure.After
		}
		if failure != nil && !failure.Particular || time.Since(began) > startFor {
			break
		}
	}
	return try, nil
}

func (w Worker) notifications(ctx context.Context, notice *session.Notice) iter.Seq2[notify.Notification, error] {
	return func(yield func(notify.Notification, error) bool) {
		owed := notice.Events
		about := func(key string, metadata session.Metadata, data json.RawMessage) notify.Notification {
			return notify.Notification{
				ID: owed[0].NotificationID, Type: owed[0].Type, Tenant: notice.Tenant, SessionID: plainjson.OrNull(notice.Ref.ID),
				TurnID: plainjson.OrNull(notice.TurnID), Seq: plainjson.OrNull(owed[0].Seq),
				IdempotencyKey: plainjson.OrNull(key), Metadata: metadata.OrEmpty(), Data: data,
			}
		}
		if rejection := notice.Rejection; rejection != nil {
			yield(about(rejection.IdempotencyKey, rejection.Metadata, rejection.Data), nil)
			return
		}
		// The notice says all that the keys need, and the head may not show its commit yet.
		head := session.Head{Ref: notice.Ref, Incarnation: notice.Incarnation, Seq: notice.Through}
		turn, err := w.Engine.Ledger.Turn(ctx, head, notice.TurnID)
		var spent *session.SpentKey
		if turn == nil && err == nil {
			spent, err = w.Engine.Ledger.SpentKey(ctx, notice.Ref, notice.TurnID)
		}
		// The session has been purged. The target still hears that each event happened, without its content.
		if spent != nil {
			for len(owed) > 0 && yield(about(spent.Key, nil, json.RawMessage("null")), nil) {
				owed = owed[1:]
			}
			return
		}
		if turn == nil {
			yield(notify.Notification{}, cmp.Or(err, error(session.NoTurn(notice.Ref, notice.TurnID))))
			return
		}
		for event, err := range w.Engine.Ledger.Events(ctx, head, owed[0].Seq, owed[len(owed)-1].Seq) {
			if err == nil && event.Seq != owed[0].Seq {
				continue
			}
			if !yield(about(turn.Key, turn.Metadata, event.Data), err) {
				return
			}
			owed = owed[1:]
		}
	}
}
