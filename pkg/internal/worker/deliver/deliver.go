// Package deliver is the worker behind the notify queue. It writes only its delivery, never the session.
package deliver

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"log/slog"
	"time"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/internal/checkup"
	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/notify"
	"github.com/turnbook/turnbook/pkg/internal/outbox"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/telemetry"
	"github.com/turnbook/turnbook/pkg/internal/worker"
)

// startFor is how long a try goes on starting deliveries. With notify.Timeout, it ends within the default lease.
const startFor = 10 * time.Second

// Worker delivers deliveries. It takes no lease, since a notification may arrive twice.
type Worker struct {
	worker.Runtime
	sender *notify.Sender
}

// New returns the worker.
func New(runtime worker.Runtime) Worker {
	network := runtime.Network
	return Worker{runtime, &notify.Sender{Secrets: runtime.Secrets, Transport: network.Targets, Account: network.Account}}
}

// Handle tries the delivery that a wake-up names, if it is due.
func (w Worker) Handle(ctx context.Context, wake session.Wake) error {
	if wake.Checkup != "" {
		return checkup.Answer(ctx, w.Runtime, wake)
	}
	delivery, version, err := outbox.Get(ctx, w.DB, wake.Tenant, wake.Item)
	if err != nil || delivery == nil || delivery.GivenUp() || time.Now().Before(delivery.NextAt) {
		return err
	}
	ctx = telemetry.About(ctx, telemetry.Subject{TurnID: delivery.TurnID})
	try, err := w.try(ctx, delivery)
	if err != nil {
		slog.ErrorContext(ctx, "a notification could not be read", "notice", delivery.ID, "error", err)
		try.Failure = "the event could not be read from the ledger"
	}
	delivery.Tried(try, w.Engine.Env())
	if delivery.GivenUp() {
		slog.ErrorContext(
			ctx,
			"a notification was given up",
			"notice",
			delivery.ID,
			"target",
			delivery.Target,
			"cause",
			delivery.LastError,
			telemetry.Measure(stackspec.NotificationsGivenUp, 1),
		)
	}
	return w.Engine.SaveDelivery(context.WithoutCancel(ctx), delivery, version)
}

// try takes the target's address from the present config, so that correcting it there also corrects the retries.
func (w Worker) try(ctx context.Context, delivery *session.Delivery) (try session.DeliveryAttempt, _ error) {
	try.Jitter = engine.Jitter()
	target, declared := w.Config.For(delivery.Tenant).Notify[delivery.Target]
	if !declared {
		try.Failure = "the target is not in the config, or not for this tenant"
		return try, nil
	}
	began := time.Now()
	for notification, err := range w.notifications(ctx, delivery) {
		if err != nil {
			return try, err
		}
		ctx, span := telemetry.StartFollowUp(ctx, delivery.Span, "notify "+delivery.Target)
		failure := w.sender.Send(ctx, target, notification)
		if failure == nil {
			span.End("")
			try.Delivered = append(try.Delivered, notification.ID)
		} else {
			span.End("undelivered")
			try.Failure = failure.Reason
			try.Final = failure.Final
			try.After = failure.After
		}
		if failure != nil && !failure.Particular || time.Since(began) > startFor {
			break
		}
	}
	return try, nil
}

func (w Worker) notifications(ctx context.Context, delivery *session.Delivery) iter.Seq2[notify.Notification, error] {
	return func(yield func(notify.Notification, error) bool) {
		owed := delivery.Events
		user := delivery.User
		about := func(key string, metadata event.Metadata, data json.RawMessage) notify.Notification {
			return notify.Notification{
				ID:             owed[0].NotificationID,
				Type:           owed[0].Type,
				Tenant:         delivery.Tenant,
				SessionID:      plainjson.OrNull(delivery.Ref.ID),
				TurnID:         plainjson.OrNull(delivery.TurnID),
				Agent:          plainjson.OrNull(delivery.Agent),
				User:           plainjson.OrNull(user),
				Seq:            plainjson.OrNull(owed[0].Seq),
				IdempotencyKey: plainjson.OrNull(key),
				Metadata:       metadata.OrEmpty(),
				Data:           data,
			}
		}
		if rejection := delivery.Rejection; rejection != nil {
			yield(about(rejection.IdempotencyKey, rejection.Metadata, rejection.Data), nil)
			return
		}
		// The delivery says all that the keys need, and the head may not show its commit yet.
		head := session.Head{Ref: delivery.Ref, Incarnation: delivery.Incarnation, Seq: delivery.Through}
		turn, err := w.Engine.Ledger.Turn(ctx, head, delivery.TurnID)
		var spent *session.SpentKey
		if turn == nil && err == nil {
			spent, err = w.Engine.Ledger.SpentKey(ctx, delivery.Ref, delivery.TurnID)
		}
		// The session has been purged. The target still hears that each event happened, without its content.
		if spent != nil {
			user = ""
			for len(owed) > 0 && yield(about(spent.Key, nil, json.RawMessage("null")), nil) {
				owed = owed[1:]
			}
			return
		}
		if turn == nil {
			yield(notify.Notification{}, cmp.Or(err, error(session.NoTurn(delivery.Ref, delivery.TurnID))))
			return
		}
		if delivery.UserInHead {
			snapshot, err := w.Engine.Ledger.Load(ctx, delivery.Ref)
			if err != nil {
				yield(notify.Notification{}, err)
				return
			}
			user = snapshot.User
		}
		for ev, err := range w.Engine.Ledger.Events(ctx, head, owed[0].Seq, owed[len(owed)-1].Seq) {
			if err == nil && ev.Seq != owed[0].Seq {
				continue
			}
			if !yield(about(turn.Key, turn.Metadata, ev.Data), err) {
				return
			}
			owed = owed[1:]
		}
	}
}
