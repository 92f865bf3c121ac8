package frontend

import (
	"context"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

// Chat is a conversation as a front end posts it, with an id for each message.
type Chat struct {
	// Protocol is part of each turn's idempotency key.
	Protocol string
	Messages []Posted
}

// Posted is a message of a chat.
type Posted struct {
	ID, Role string
	// Parts reads its text and files. Most messages are old, and are never read.
	Parts func() ([]event.Part, error)
}

// LastInput finds the user's last message, and the turns that it has had.
func (s Service) LastInput(ctx context.Context, head session.Head, chat Chat) (index int, _ Tries, _ error) {
	for i, message := range slices.Backward(chat.Messages) {
		if message.Role == event.UserRole {
			tries, err := s.triesOf(ctx, head, chat, i)
			return i, tries, err
		}
	}
	return 0, Tries{}, apierr.Invalid("messages", "there is no message from the user; add one")
}

// triesOf reads the turns of a user's message. A message that came from a Transcript has its turn's id as its own.
func (s Service) triesOf(ctx context.Context, head session.Head, chat Chat, index int) (Tries, error) {
	id := chat.Messages[index].ID
	tries, err := s.FindTries(ctx, head, chat.Protocol+":"+ids.Digest(id))
	if err != nil || !head.Exists() || !strings.HasPrefix(id, "turn_") || ids.Check("", id) != nil {
		return tries, err
	}
	first, err := s.Ledger().Turn(ctx, head, id)
	if first != nil {
		tries.Turns = slices.Insert(tries.Turns, 0, first)
	}
	return tries, err
}

// SendChat sends a user's message as a turn, with any just before it that have had no turn of their own.
func (s Service) SendChat(
	ctx context.Context, head session.Head, chat Chat, last int, sub Submission,
) (turnID string, _ error) {
	first, err := s.firstUnsent(ctx, head, chat, last)
	if err != nil {
		return "", err
	}
	for i := first; i <= last; i++ {
		// A front end resends a message that was refused. Skip it, or every later message would be refused too.
		parts, err := chat.Messages[i].Parts()
		if err != nil && i == last {
			return "", err
		}
		sub.Request.Input = append(sub.Request.Input, parts...)
	}
	if !head.Exists() {
		sub.Earlier = entriesOf(chat.Messages[:first])
	}
	sub.Request.IfBusy = session.Interrupt
	sub.Request.Stream = true
	return s.Send(ctx, head, sub)
}

func (s Service) firstUnsent(ctx context.Context, head session.Head, chat Chat, last int) (int, error) {
	first := last
	for ; first > 0 && last-first < turns.MaxParts; first-- {
		before := chat.Messages[first-1]
		if before.Role != event.UserRole || strings.HasPrefix(before.ID, addedPrefix) {
			break
		}
		tries, err := s.triesOf(ctx, head, chat, first-1)
		if tries.Last() != nil || err != nil {
			return first, err
		}
	}
	return first, nil
}

func entriesOf(messages []Posted) (entries []event.Entry) {
	for _, message := range messages {
		parts, err := message.Parts()
		if message.Role == event.AssistantRole {
			parts = slices.DeleteFunc(parts, func(part event.Part) bool { return part.Type != event.TextPart })
		}
		if err == nil && len(parts) > 0 && (message.Role == event.UserRole || message.Role == event.AssistantRole) {
			entries = append(entries, event.Entry{Role: message.Role, Content: parts})
		}
	}
	return entries
}
