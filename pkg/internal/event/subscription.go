package event

import "slices"

// These types of notification are in no ledger.
const (
	// TurnRejected says that a producer's message was refused.
	TurnRejected = "turn.rejected"
	// BatchEnded says that all of a batch's items have ended.
	BatchEnded = "batch.ended"
)

var defaultNotifications = []string{
	TurnCompleted{}.EventType(),
	TurnFailed{}.EventType(),
	TurnCancelled{}.EventType(),
	ApprovalRequested{}.EventType(),
	TurnRejected,
	BatchEnded,
}

// NotificationTypes lists what a target can ask for, which is whatever belongs to a turn or a batch.
func NotificationTypes() []string {
	types := []string{TurnRejected, BatchEnded}
	for _, data := range Registered {
		switch data.(type) {
		case SessionOpened, ContextAdded, HistoryCleared, AgentConfigured, AgentUnloaded:
		default:
			types = append(types, data.EventType())
		}
	}
	return types
}

// Subscription names a target of the config, and the types of event that it gets. Without Events, it gets the defaults.
type Subscription struct {
	Target string   `json:"target"`
	Events []string `json:"events,omitempty"`
}

// Wants reports whether the target gets a type of event.
func (s Subscription) Wants(eventType string) bool {
	return slices.Contains(s.Events, eventType) || s.Events == nil && slices.Contains(defaultNotifications, eventType)
}

// MaxTargets bounds an agent's notification targets, and a producer's, since each adds a write to a commit.
const MaxTargets = 5
