// Package event has the events of a session's ledger: their types, their payloads, and the values inside those.
// All of it is public and stored, so a JSON name never changes.
package event

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

// Event is one entry of a session's ledger.
type Event struct {
	Seq    int64           `json:"seq"`
	Type   string          `json:"type"`
	Time   time.Time       `json:"time"`
	TurnID string          `json:"turn_id,omitzero"`
	Data   json.RawMessage `json:"data"`
}

var payloadTypes = sync.OnceValue(func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, payload := range Registered {
		types[payload.EventType()] = reflect.TypeOf(payload)
	}
	return types
})

// New encodes an event. Its payload's type must be in Registered, or no reader could decode it.
func New(seq int64, at time.Time, turnID string, payload Payload) (Event, error) {
	if payloadTypes()[payload.EventType()] != reflect.TypeOf(payload) {
		return Event{}, fmt.Errorf("%T is not in event.Registered", payload)
	}
	data, err := plainjson.Marshal(payload)
	return Event{Seq: seq, Type: payload.EventType(), Time: at, TurnID: turnID, Data: data}, err
}

// Payload decodes the event's data. It is nil for a type that this version does not know.
func (e Event) Payload() (Payload, error) {
	payloadType := payloadTypes()[e.Type]
	if payloadType == nil {
		return nil, nil
	}
	data := reflect.New(payloadType)
	if err := json.Unmarshal(e.Data, data.Interface()); err != nil {
		return nil, fmt.Errorf("decode event %d: %w", e.Seq, err)
	}
	return data.Elem().Interface().(Payload), nil
}

// EndsTurn reports whether this is a turn's terminal event.
func (e Event) EndsTurn() bool {
	return Is[TurnCompleted](e) || Is[TurnFailed](e) || Is[TurnCancelled](e)
}

// Payload is the data of one type of event.
type Payload interface {
	EventType() string
}

// Registered has one value of each type of event. Decoding and the OpenAPI document follow from it.
var Registered = []Payload{
	SessionOpened{}, SessionUpdated{}, TurnAccepted{}, TurnStarted{}, Message{}, Reasoning{}, ModelResponded{},
	ToolRequested{}, ApprovalRequested{}, ApprovalVoted{}, ApprovalEdited{}, ApprovalResolved{},
	ToolStarted{}, ToolRetrying{}, ToolChecking{},
	ResultRequested{}, ResolutionRequested{}, ToolFinished{}, LateResult{},
	ToolsOmitted{}, ModelFellBack{}, AnswerRejected{}, HistoryOmitted{},
	UsageRecorded{}, TurnCompleted{}, TurnFailed{}, TurnCancelled{},
	ContextAdded{}, HistoryCleared{}, CompactionAdvanced{}, HistoryCompacted{},
	AgentStarted{}, AgentExited{}, AgentToolCall{}, AgentPlan{}, AgentCommands{}, AgentMode{}, AgentConfigOptions{},
	AgentSessionInfo{}, AgentUsage{}, AgentUpdate{}, AgentConfigured{}, AgentUnloaded{},
}

// Is reports whether an event has the payload type P.
func Is[P Payload](e Event) bool {
	var data P
	return e.Type == data.EventType()
}
