package frontend

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/history"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const (
	// A transcript has the newest part of a conversation that fits these limits.
	maxTranscriptEvents = 5000
	maxTranscriptBytes  = 8 << 20

	// addedPrefix begins the id of a message that belongs to no turn.
	addedPrefix = "added_"
)

// Exchange is a user's message and what the agent has done about it.
type Exchange struct {
	// ID is the turn's.
	ID string
	// Input is empty where the agent spoke first, as after a timer.
	Input   []event.Part
	Updates []any

	acceptedSeq int64
}

// Show makes an Exchange a View.
func (e *Exchange) Show(update any) bool {
	e.Updates = append(e.Updates, update)
	return false
}

// Transcript reads a conversation as its user saw it, for a page that has been reloaded. Unlike a model's view of it,
// that has the messages which a compaction has summarized.
func (s Service) Transcript(ctx context.Context, head session.Head) ([]*Exchange, error) {
	events, err := s.newestEvents(ctx, head)
	if err != nil {
		return nil, err
	}
	var exchanges []*Exchange
	readers := map[string]*reader{}
	for _, ev := range slices.Backward(events) {
		data, err := ev.Payload()
		if err != nil {
			return nil, err
		}
		switch data := data.(type) {
		case event.ContextAdded:
			exchanges = append(exchanges, addedExchanges(ev.Seq, data)...)
		case event.TurnAccepted:
			if data.Kind != event.MessageTurn || head.IsScheduled(ev.TurnID) {
				continue
			}
			exchanges = slices.DeleteFunc(exchanges, func(earlier *Exchange) bool {
				return data.ReplacesSeq > 0 && earlier.acceptedSeq >= data.ReplacesSeq
			})
			exchange := &Exchange{ID: ev.TurnID, Input: usersInput(data), acceptedSeq: ev.Seq}
			exchanges = append(exchanges, exchange)
			readers[ev.TurnID] = newReader(s.Turns, ev.TurnID, exchange)
		default:
			if reader := readers[ev.TurnID]; reader != nil {
				_ = reader.show(reader.updateOf(data))
			}
		}
	}
	return exchanges, nil
}

// newestEvents reads a transcript's events, newest first.
func (s Service) newestEvents(ctx context.Context, head session.Head) (events []event.Event, _ error) {
	if !head.Exists() {
		return nil, nil
	}
	size := 0
	for ev, err := range s.Ledger().EventsBackward(ctx, head, head.Seq-maxTranscriptEvents+1, head.Seq) {
		if err != nil || size > maxTranscriptBytes || event.Is[event.HistoryCleared](ev) {
			return events, err
		}
		size += len(ev.Data)
		events = append(events, ev)
	}
	return events, nil
}

func usersInput(accepted event.TurnAccepted) []event.Part {
	if accepted.TimerCallID != "" {
		return nil
	}
	// Format 1 kept a front end's context in the input.
	if len(accepted.Input) > 1 && strings.HasPrefix(accepted.Input[0].Text, history.ContextTag) {
		return accepted.Input[1:]
	}
	return accepted.Input
}

func addedExchanges(seq int64, added event.ContextAdded) (exchanges []*Exchange) {
	for i, entry := range added.Messages {
		exchange := &Exchange{ID: fmt.Sprint(addedPrefix, seq, "_", i)}
		switch {
		case entry.Note || entry.Summary || len(entry.Content) == 0:
			continue
		case entry.Role == event.UserRole:
			exchange.Input = entry.Content
		default:
			for j, part := range entry.Content {
				exchange.Show(Message{ID: fmt.Sprint(exchange.ID, "_", j), Text: part.Text, Rest: part.Text})
			}
		}
		exchanges = append(exchanges, exchange)
	}
	return exchanges
}
