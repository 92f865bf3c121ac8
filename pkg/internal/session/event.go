package session

import (
	"time"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
)

type draftEvent struct {
	seq    int64
	turnID string
	data   event.Payload
}

func (d draftEvent) encode(now time.Time) (event.Event, error) {
	data, err := plainjson.Marshal(d.data)
	return event.Event{Seq: d.seq, Type: d.data.EventType(), Time: now, TurnID: d.turnID, Data: data}, err
}
