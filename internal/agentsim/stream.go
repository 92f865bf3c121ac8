package agentsim

import (
	"fmt"
	"net/http"
	"slices"
)

// subscriber is one open event stream. It gets what happens from now on: there is no replay.
type subscriber struct {
	hub *hub
	// untilIdle marks a create's stream, which closes after its first idle.
	untilIdle bool
	frames    []string
	ended     bool
	changed   chan struct{}
}

// hub is the open streams of one session.
type hub struct{ subscribers []*subscriber }

func (h *hub) join() *subscriber {
	joined := &subscriber{hub: h, changed: make(chan struct{}, 1)}
	h.subscribers = append(h.subscribers, joined)
	return joined
}

func (h *hub) endAll() {
	for _, subscriber := range h.subscribers {
		subscriber.end()
	}
}

func (h *hub) send(quirks Quirks, kind, frame string) {
	for _, subscriber := range h.subscribers {
		if quirks.Skip == nil || !quirks.Skip(kind) {
			subscriber.push(frame)
			if quirks.RepeatEvents {
				subscriber.push(frame)
			}
		}
		if subscriber.untilIdle && kind == "agent.session.idle" {
			subscriber.end()
		}
	}
}

func (s *agentSession) attach() *subscriber {
	joined := s.join()
	if t := s.running(); t != nil && s.server.quirks.RestateItems {
		for _, item := range t.items {
			kind := "agent.session.turn.item.done"
			if item["status"] == "in_progress" {
				kind = "agent.session.turn.item.added"
			}
			joined.push(frame(object{"type": kind, "session_id": s.id, "turn_id": t.id, "item": item}))
		}
	}
	return joined
}

func (s *subscriber) leave() {
	s.ended = true
	s.hub.subscribers = slices.DeleteFunc(s.hub.subscribers, func(other *subscriber) bool { return other == s })
}

func (s *subscriber) push(frames ...string) {
	if !s.ended {
		s.frames = append(s.frames, frames...)
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *subscriber) end() {
	s.ended = true
	s.push()
}

func frame(event object) string {
	event["event_id"] = newID("evt_")
	return dataFrame(event)
}

func (s *agentSession) emitTurn(t *turn, kind string, fields object) {
	fields["session_id"] = s.id
	fields["turn_id"] = t.id
	s.emit("turn."+kind, fields)
}

func (s *agentSession) emit(kind string, fields object) {
	fields["type"] = "agent.session." + kind
	s.broadcast(fields)
}

func (s *agentSession) broadcast(event object) {
	s.send(s.server.quirks, event["type"].(string), frame(event))
}

func (s *Server) stream(w http.ResponseWriter, r *http.Request, answer reply) {
	_, isConverse := w.(converseWriter)
	w.Header().Set("Content-Type", pick(isConverse, ConverseStreamType, "text/event-stream"))
	w.WriteHeader(answer.status)
	connection := http.NewResponseController(w)
	for sent := 0; ; {
		var frames []string
		var ended bool
		var dropAfter int
		s.locked(func() {
			frames = answer.stream.frames
			ended = answer.stream.ended
			dropAfter = s.quirks.DropStreamsAfter
			answer.stream.frames = nil
		})
		for _, text := range frames {
			_, _ = fmt.Fprint(w, text)
			sent++
			if dropAfter > 0 && sent >= dropAfter {
				_ = connection.Flush()
				panic(http.ErrAbortHandler)
			}
		}
		if connection.Flush() != nil || ended {
			return
		}
		select {
		case <-answer.stream.changed:
		case <-r.Context().Done():
			return
		case <-s.ctx.Done():
			return
		}
	}
}
