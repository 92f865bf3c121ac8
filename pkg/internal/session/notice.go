package session

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// TurnRejected is the type of the notification that a producer's message was refused. It is in no ledger.
const TurnRejected = "turn.rejected"

const (
	// MaxTargets bounds an agent's notification targets, and a producer's, since each adds a write to a commit.
	MaxTargets = 5

	firstNoticeDelay = 5 * time.Second
	maxNoticeDelay   = time.Hour
	noticePatience   = 24 * time.Hour
)

var defaultNotifications = []string{
	TurnCompleted{}.EventType(), TurnFailed{}.EventType(), TurnCancelled{}.EventType(), ApprovalRequested{}.EventType(), TurnRejected,
}

// NotificationTypes lists what a target can ask for, which is whatever belongs to a turn.
func NotificationTypes() []string {
	types := []string{TurnRejected}
	for _, data := range Payloads {
		switch data.(type) {
		case SessionOpened, ContextAdded, HistoryCleared, AgentConfigured, AgentUnloaded:
		default:
			types = append(types, data.EventType())
		}
	}
	return types
}

// Subscription names a target of the config, and what it is to hear of. Without Events, it hears of the default ones.
type Subscription struct {
	Target string   `json:"target"`
	Events []string `json:"events,omitempty"`
}

// Wants reports whether the target is to hear of a type of event.
func (s Subscription) Wants(eventType string) bool {
	return slices.Contains(s.Events, eventType) || s.Events == nil && slices.Contains(defaultNotifications, eventType)
}

// Notice is what one target is owed for one commit. It is written with the events that it names, and from then on has
// a record and a due time of its own, so that no target can hold up a session.
type Notice struct {
	ID     string `json:"id"`
	Target string `json:"target"`
	Ref
	Incarnation int    `json:"incarnation,omitzero"`
	TurnID      string `json:"turn_id,omitzero"`
	Span        string `json:"span,omitzero"`
	// Through is the last event of the commit.
	Through int64 `json:"through,omitzero"`
	// Events are those not yet delivered, in order.
	Events    []NoticedEvent `json:"events"`
	Rejection *Rejection     `json:"rejection,omitzero"`

	Since     time.Time `json:"since"`
	NextAt    time.Time `json:"next_at"`
	Nudge     Nudge     `json:"nudge,omitzero"`
	Failures  int       `json:"failures,omitzero"`
	LastError string    `json:"last_error,omitzero"`
	GaveUpAt  time.Time `json:"gave_up_at,omitzero"`
}

// NoticedEvent points into the ledger. A rejection's has no Seq.
type NoticedEvent struct {
	NotificationID string `json:"id" doc:"The notification's id."`
	Type           string `json:"type"`
	Seq            int64  `json:"seq,omitzero" required:"false"`
}

// Rejection is the content of a turn.rejected notification.
type Rejection struct {
	IdempotencyKey string          `json:"idempotency_key,omitzero"`
	Metadata       Metadata        `json:"metadata,omitempty"`
	Data           json.RawMessage `json:"data"`
}

// NewNotice returns a notice that is due at once. Its id follows from its target and its first event.
func NewNotice(ref Ref, target string, events []NoticedEvent, env Env) *Notice {
	notice := &Notice{ID: "dlv_" + Digest(events[0].NotificationID, target), Target: target, Ref: ref, Events: events}
	notice.Restart(env)
	return notice
}

// NotificationID is the same for every target and every try.
func NotificationID(ref Ref, identity ...string) string {
	return "ntf_" + Digest(append([]string{ref.Tenant, ref.ID}, identity...)...)
}

// notices returns what the turns' targets are owed for this change. before is the active turn as the change found it.
func (c *change) notices(before *Active) (all []*Notice, _ error) {
	for _, turnID := range c.turnsWithEvents() {
		subscriptions, span, err := c.subscriptions(turnID, before)
		if err != nil {
			return nil, err
		}
		for _, subscription := range subscriptions {
			var owed []NoticedEvent
			for _, event := range c.events {
				if eventType := event.data.EventType(); event.turnID == turnID && subscription.Wants(eventType) {
					owed = append(owed, NoticedEvent{NotificationID(c.Ref, turnID, fmt.Sprint(c.Incarnation, "/", event.seq)), eventType, event.seq})
				}
			}
			if len(owed) > 0 {
				notice := NewNotice(c.Ref, subscription.Target, owed, c.env())
				notice.Incarnation, notice.TurnID, notice.Through, notice.Span = c.Incarnation, turnID, c.Seq, span
				all = append(all, notice)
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

// subscriptions reads a turn's record only if nothing at hand has them.
func (c *change) subscriptions(turnID string, before *Active) (_ []Subscription, span string, _ error) {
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

// Wake is the wake-up for the notice's next try.
func (n *Notice) Wake() Wake {
	return Wake{Worker: NotifyWorker, Ref: n.Ref, Item: n.ID, NotBefore: n.NextAt, Repeats: n.Nudge.Count}
}

// GivenUp reports whether the notice is no longer tried.
func (n *Notice) GivenUp() bool { return !n.GaveUpAt.IsZero() }

// Restart makes the notice due now, with all of its patience.
func (n *Notice) Restart(env Env) {
	n.Since, n.Failures, n.GaveUpAt = env.Now, 0, time.Time{}
	n.schedule(env.Now, env)
}

func (n *Notice) schedule(at time.Time, env Env) { n.NextAt, n.Nudge = at, env.firstNudge(at) }

// Delivery is the outcome of one try at a notice.
type Delivery struct {
	// Delivered has the ids of the notifications that the target took.
	Delivered []string
	// Failure says why it did not take another. Final means that trying again is pointless.
	Failure string
	Final   bool
	After   time.Duration
	Jitter  float64
}

// Tried notes a try. A notice with no events left is done.
func (n *Notice) Tried(try Delivery, env Env) {
	n.Events = slices.DeleteFunc(slices.Clone(n.Events), func(event NoticedEvent) bool { return slices.Contains(try.Delivered, event.NotificationID) })
	if try.Failure == "" {
		n.schedule(env.Now, env)
		return
	}
	delay := max(min(try.After, maxNoticeDelay), backoff(firstNoticeDelay, 3, n.Failures, maxNoticeDelay))
	n.schedule(env.Now.Add(jittered(delay, try.Jitter)), env)
	if n.Failures, n.LastError = n.Failures+1, try.Failure; try.Final || n.NextAt.Sub(n.Since) > noticePatience {
		n.GaveUpAt, n.Nudge = env.Now, Nudge{}
	}
}

// Tick reports whether the notice's wake-up seems lost, or was too far off to be queued, and is to be sent now.
func (n *Notice) Tick(env Env) bool { return n.Nudge.repeat(env) }
