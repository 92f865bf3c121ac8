package session

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

const (
	firstDeliveryDelay = 5 * time.Second
	maxDeliveryDelay   = time.Hour
	// maxEventsWithUser is well below what fills an item.
	maxEventsWithUser = 200
	deliveryTimeout   = 24 * time.Hour
)

// Delivery is the notifications that one target must get for one commit. It is written in that commit, so none is lost.
// After that it has a record and a due time of its own, so a slow target cannot hold up the session.
type Delivery struct {
	ID     string `json:"id"`
	Target string `json:"target"`
	Ref
	Incarnation int    `json:"incarnation,omitzero"`
	TurnID      string `json:"turn_id,omitzero"`
	Agent       string `json:"agent,omitzero"`
	User        string `json:"user,omitzero"`
	// UserInHead stands in for User in a delivery that may be stored as a blob, which an erasure would not find.
	UserInHead bool   `json:"user_in_head,omitzero"`
	Span       string `json:"span,omitzero"`
	// Through is the last event of the commit.
	Through int64 `json:"through,omitzero"`
	// Events are those not yet delivered, in order.
	Events    []OwedEvent `json:"events"`
	Rejection *Rejection  `json:"rejection,omitzero"`

	Since      time.Time  `json:"since"`
	NextAt     time.Time  `json:"next_at"`
	Redelivery Redelivery `json:"nudge,omitzero"`
	Failures   int        `json:"failures,omitzero"`
	LastError  string     `json:"last_error,omitzero"`
	GaveUpAt   time.Time  `json:"gave_up_at,omitzero"`
}

// OwedEvent is an event that the target has not taken yet. A rejection is in no ledger, so it has no Seq.
type OwedEvent struct {
	NotificationID string `json:"id" doc:"The notification's id."`
	Type           string `json:"type"`
	Seq            int64  `json:"seq,omitzero" required:"false"`
}

// Rejection is the content of a notification that is in no ledger: turn.rejected, or batch.ended.
type Rejection struct {
	IdempotencyKey string          `json:"idempotency_key,omitzero"`
	Metadata       event.Metadata  `json:"metadata,omitempty"`
	Data           json.RawMessage `json:"data"`
}

// NewDelivery returns a delivery that is due at once. Its id follows from its target and its first event.
func NewDelivery(ref Ref, target string, events []OwedEvent, env Env) *Delivery {
	delivery := &Delivery{
		ID:     "dlv_" + ids.Digest(events[0].NotificationID, target),
		Target: target,
		Ref:    ref,
		Events: events,
	}
	delivery.Restart(env)
	return delivery
}

// NotificationID is the same for every target and every try.
func NotificationID(ref Ref, identity ...string) string {
	return "ntf_" + ids.Digest(append([]string{ref.Tenant, ref.ID}, identity...)...)
}

// deliveries returns what the turns' targets are owed for this change. before is the active turn as the change found
// it.
func (c *change) deliveries(before *Active) (all []*Delivery, _ error) {
	for _, turnID := range c.turnsWithEvents() {
		subscriptions, span, err := c.subscriptions(turnID, before)
		if err != nil {
			return nil, err
		}
		for _, subscription := range subscriptions {
			var owed []OwedEvent
			for _, event := range c.events {
				if eventType := event.data.EventType(); event.turnID == turnID && subscription.Wants(eventType) {
					owed = append(
						owed,
						OwedEvent{NotificationID(c.Ref, turnID, fmt.Sprint(c.Incarnation, "/", event.seq)), eventType, event.seq},
					)
				}
			}
			if len(owed) > 0 {
				delivery := NewDelivery(c.Ref, subscription.Target, owed, c.env())
				delivery.Incarnation = c.Incarnation
				delivery.TurnID = turnID
				delivery.Agent = c.Agent
				delivery.UserInHead = len(owed) > maxEventsWithUser
				if !delivery.UserInHead {
					delivery.User = c.User
				}
				delivery.Through = c.Seq
				delivery.Span = span
				all = append(all, delivery)
			}
		}
	}
	return all, nil
}

func (c *change) turnsWithEvents() (ids []string) {
	for _, event := range c.events {
		if event.turnID != "" && !slices.Contains(ids, event.turnID) {
			ids = append(ids, event.turnID)
		}
	}
	return ids
}

// subscriptions returns a turn's targets. It reads the turn's record only if the head does not have them.
func (c *change) subscriptions(turnID string, before *Active) (_ []event.Subscription, span string, _ error) {
	for _, active := range []*Active{before, c.Active} {
		if active != nil && active.ID == turnID {
			return active.Notify, active.Span, nil
		}
	}
	turn, err := c.peekTurn(turnID)
	if err != nil {
		return nil, "", err
	}
	return turn.Notify, turn.Span.Own, nil
}

// Wake is the wake-up for the delivery's next try.
func (d *Delivery) Wake() Wake {
	return Wake{
		Worker: NotifyWorker, Ref: d.Ref, Item: d.ID, Destination: d.Target, NotBefore: d.NextAt,
		Repeats: d.Redelivery.Count,
	}
}

// GivenUp reports whether the delivery is no longer tried.
func (d *Delivery) GivenUp() bool { return !d.GaveUpAt.IsZero() }

// Restart makes the delivery due now, and starts its timeout again.
func (d *Delivery) Restart(env Env) {
	d.Since = env.Now
	d.Failures = 0
	d.GaveUpAt = time.Time{}
	d.schedule(env.Now, env)
}

func (d *Delivery) schedule(at time.Time, env Env) {
	d.NextAt = at
	d.Redelivery = env.FirstRedelivery(at)
}

// DeliveryAttempt is the outcome of one try at a delivery.
type DeliveryAttempt struct {
	// Delivered has the ids of the notifications that the target took.
	Delivered []string
	// Failure says why it did not take another. Final means that trying again is pointless.
	Failure string
	Final   bool
	After   time.Duration
	Jitter  float64
}

// Tried records an attempt, and schedules the next or gives up. A delivery with no events left is done.
func (d *Delivery) Tried(try DeliveryAttempt, env Env) {
	d.Events = slices.DeleteFunc(
		slices.Clone(d.Events),
		func(event OwedEvent) bool { return slices.Contains(try.Delivered, event.NotificationID) },
	)
	if try.Failure == "" {
		d.schedule(env.Now, env)
		return
	}
	delay := max(min(try.After, maxDeliveryDelay), backoff(firstDeliveryDelay, 3, d.Failures, maxDeliveryDelay))
	d.schedule(env.Now.Add(jittered(delay, try.Jitter)), env)
	d.Failures++
	d.LastError = try.Failure
	if try.Final || d.NextAt.Sub(d.Since) > deliveryTimeout {
		d.GaveUpAt = env.Now
		d.Redelivery = Redelivery{}
	}
}

// Tick reports whether the delivery's wake-up seems lost, or was too far off to be queued, and is to be sent now.
func (d *Delivery) Tick(env Env) bool { return d.Redelivery.Repeat(env) }
