package agui

import (
	"context"
	"net/http"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

// startSnapshot serves a run without messages, as after a reload. It sends the thread, and then follows a turn that is
// unfinished until that ends or waits.
func (h Handler) startSnapshot(
	ctx context.Context, ref session.Ref, agent string, input Input,
) (func(context.Context, http.ResponseWriter), error) {
	head, err := h.Load(ctx, ref, agent, "threadId")
	if err != nil {
		return nil, err
	}
	exchanges, err := h.Transcript(ctx, head)
	if err != nil {
		return nil, err
	}
	var unfinished frontend.Turn
	if head.Exists() && head.Status() != session.Idle {
		unfinished, err = h.Find(ctx, ref, head.CurrentTurn())
	}
	return func(ctx context.Context, writer http.ResponseWriter) {
		r := newRun(ctx, follow.NewFrames(writer), input)
		r.endsAtAnyWait = true
		thread := snapshot{run: r, messages: []fields{}}
		for _, exchange := range exchanges {
			thread.add(exchange)
		}
		r.send("MESSAGES_SNAPSHOT", fields{"messages": thread.messages})
		if unfinished.Turn == nil || unfinished.Kind != event.MessageTurn {
			r.finish(fields{"type": "success"}, usage.Tokens{})
			return
		}
		h.stream(ctx, r, unfinished)
	}, err
}

// snapshot builds a thread's messages, and tells its run what the front end has from them.
type snapshot struct {
	run      *run
	messages []fields
	// parent is the message that calls belong to.
	parent fields
}

func (s *snapshot) add(exchange *frontend.Exchange) {
	s.parent = nil
	if exchange.Input != nil {
		s.messages = append(
			s.messages,
			fields{"id": exchange.ID, "role": event.UserRole, "content": contentOf(exchange.Input)},
		)
	}
	for _, update := range exchange.Updates {
		switch update := update.(type) {
		case frontend.Message:
			if update.Text != "" {
				s.addAssistant(update.ID, update.Text)
			}
		case frontend.Reasoning:
			s.run.texts[update.ID] = update.Text
			s.messages = append(s.messages, fields{"id": update.ID, "role": reasoningRole, "content": update.Text})
		case frontend.Requested:
			if !update.IsClients {
				s.addCall(update.Call)
			}
		case frontend.Released:
			s.addCall(update.Call)
		case frontend.Finished:
			s.parent = nil
			if s.run.called[update.ID] {
				s.run.results[update.ID] = true
				s.messages = append(s.messages,
					fields{"id": resultID(update.ID), "role": "tool", "toolCallId": update.ID, "content": update.Output})
			}
		}
	}
}

func (s *snapshot) addAssistant(id, text string) {
	s.run.texts[id] = text
	s.parent = fields{"id": id, "role": event.AssistantRole, "content": text}
	s.messages = append(s.messages, s.parent)
}

func (s *snapshot) addCall(call frontend.Call) {
	if s.parent == nil {
		s.addAssistant(parentID(call.ID), "")
	}
	s.run.called[call.ID] = true
	calls, _ := s.parent["toolCalls"].([]fields)
	function := fields{"name": call.Name, "arguments": string(call.Arguments)}
	s.parent["toolCalls"] = append(calls, fields{"id": call.ID, "type": "function", "function": function})
}

func contentOf(input []event.Part) any {
	if len(input) == 1 && input[0].Type == event.TextPart {
		return input[0].Text
	}
	parts := make([]fields, len(input))
	for i, part := range input {
		parts[i] = fields{"type": part.Type}
		if part.Type == event.TextPart {
			parts[i]["text"] = part.Text
			continue
		}
		parts[i]["source"] = fields{"type": "data", "value": part.Data, "mimeType": part.MediaType}
		if part.Name != "" {
			parts[i]["metadata"] = fields{"filename": part.Name}
		}
	}
	return parts
}
