package agentsim

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// This file is the agent loop. Each turn runs on a goroutine of its own, which takes the lock only between pauses.

func (s *agentSession) startTurn(prompt Prompt) {
	prompt.Instructions = s.agent.Instructions
	for _, tool := range s.agent.Tools {
		prompt.Tools = append(prompt.Tools, cmp.Or(tool.Name, tool.ServerLabel, tool.Type))
	}
	ctx, cancel := context.WithCancel(s.server.ctx)
	s.inputPending = true
	s.cancelTurn = cancel
	delay := s.server.quirks.TurnDelay
	s.server.running.Go(func() {
		defer cancel()
		pause(ctx, delay)
		t := &turn{id: newID("turn_"), status: "queued", created: time.Now(), prompt: prompt}
		s.server.locked(func() { s.begin(t) })
		s.end(t, s.runSteps(ctx, t))
	})
}

func pause(ctx context.Context, duration time.Duration) bool {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

func (s *agentSession) begin(t *turn) {
	s.inputPending = false
	s.turns = append(s.turns, t)
	s.addNoise(t)
	s.emitTurn(t, "created", object{"turn": s.wireTurn(t)})
	s.addItem(t, object{
		"type": "message", "id": newID("msg_"), "role": "user", "status": "completed", "phase": nil,
		"content": []object{{"type": "input_text", "text": t.prompt.Input}},
	})
	t.status = "in_progress"
	s.setStatus("in_progress")
	s.emitTurn(t, "in_progress", object{"turn": s.wireTurn(t)})
}

// runSteps returns the status that the turn ends with.
func (s *agentSession) runSteps(ctx context.Context, t *turn) string {
	for {
		var prompt Prompt
		var flagged bool
		s.server.locked(func() {
			t.usage.add(StepUsage)
			prompt = t.prompt
			flagged = s.server.isFlagged(s.turns)
		})
		step := s.server.decide(prompt, flagged, "context_length_exceeded")
		if !pause(ctx, step.Think) || !s.speak(ctx, t, step) {
			return "cancelled"
		}
		if step.FailWith != "" {
			s.server.locked(func() {
				t.failure = object{"code": step.FailWith, "message": step.FailMessage}
				s.broadcast(object{"type": "error", "session_id": s.id, "error": t.failure})
			})
			return "failed"
		}
		if len(step.Calls) == 0 {
			return "completed"
		}
		if !s.awaitResults(ctx, t, step.Calls) {
			return "cancelled"
		}
	}
}

func (s *agentSession) speak(ctx context.Context, t *turn, step Step) bool {
	if step.Reasoning != "" {
		s.server.locked(func() {
			item := object{
				"type":    "reasoning",
				"id":      newID("rs_"),
				"summary": []object{{"type": "summary_text", "text": step.Reasoning}},
			}
			s.addItem(t, item)
			s.finishItem(t, item)
		})
	}
	phase := "final_answer"
	if len(step.Calls) > 0 {
		phase = "commentary"
	}
	for _, text := range step.Say {
		if !s.say(ctx, t, phase, text) {
			return false
		}
	}
	return true
}

func (s *agentSession) say(ctx context.Context, t *turn, phase, text string) bool {
	item := object{
		"type":    "message",
		"id":      newID("msg_"),
		"role":    "assistant",
		"status":  "in_progress",
		"phase":   phase,
		"content": []object{},
	}
	emit := func(kind, field string, value any) {
		s.emitTurn(t, kind, object{"item_id": item["id"], "output_index": len(t.items) - 1, "content_index": 0, field: value})
	}
	var deltaPause time.Duration
	s.server.locked(func() {
		deltaPause = s.server.quirks.DeltaPause
		s.addItem(t, item)
		emit("content_part.added", "part", object{"type": "output_text", "text": ""})
	})
	for word := range strings.SplitAfterSeq(text, " ") {
		if !pause(ctx, deltaPause) {
			return false
		}
		s.server.locked(func() { emit("output_text.delta", "delta", word) })
	}
	s.server.locked(func() {
		part := object{"type": "output_text", "text": text}
		emit("output_text.done", "text", text)
		emit("content_part.done", "part", part)
		item["content"] = []object{part}
		s.finishItem(t, item)
		s.addNoise(t)
	})
	return true
}

func (s *agentSession) awaitResults(ctx context.Context, t *turn, wanted []Call) bool {
	var round []*call
	answered := make(chan struct{})
	s.server.locked(func() {
		for _, function := range wanted {
			c := &call{Call: function, id: newID("exec_")}
			c.item = object{
				"type":      "function_call",
				"id":        c.id,
				"call_id":   c.id,
				"name":      c.Name,
				"arguments": s.wireArguments(c),
				"status":    "in_progress",
			}
			s.addItem(t, c.item)
			round = append(round, c)
		}
		t.calls = append(t.calls, round...)
		t.status = "waiting"
		t.answered = answered
		s.setStatus("requires_action")
	})
	select {
	case <-answered:
	case <-ctx.Done():
		return false
	}
	s.server.locked(func() {
		t.prompt.Round++
		for _, c := range round {
			t.prompt.Results = append(t.prompt.Results, *c.result)
		}
	})
	return true
}

func (s *agentSession) end(t *turn, status string) {
	var idleDelay time.Duration
	s.server.locked(func() {
		t.status = status
		t.endedAt = time.Now()
		idleDelay = s.server.quirks.IdleDelay
		wire := s.wireTurn(t)
		if s.server.quirks.UsageDelay >= 0 {
			wire["usage"] = nil
		}
		s.emitTurn(t, status, object{"turn": wire, "usage": wire["usage"]})
		if idleDelay == 0 {
			s.setStatus("idle")
		}
	})
	if idleDelay > 0 && pause(s.server.ctx, idleDelay) {
		s.server.locked(func() { s.setStatus("idle") })
	}
}

func (s *agentSession) addItem(t *turn, item object) {
	item["turn_id"] = t.id
	t.items = append(t.items, item)
	s.emitTurn(t, "item.added", object{"item": item})
}

func (s *agentSession) finishItem(t *turn, item object) {
	item["status"] = "completed"
	s.emitTurn(t, "item.done", object{"item": item})
}

func (s *agentSession) addNoise(t *turn) {
	if !s.server.quirks.Noise {
		return
	}
	s.emit(
		"budget_reached",
		object{"session_id": s.id, "turn_id": t.id, "error": "soon", "delta": object{"of": 1}, "item": []int{1}},
	)
	s.emit("subagent.created", object{"subagent": object{"id": "subagent_1", "name": "helper", "status": "active"}})
	subagent := s.subagentTurn(t)
	aside := object{
		"type": "message", "id": newID("msg_"), "role": "assistant", "status": "completed", "phase": "final_answer",
		"content": []object{{"type": "output_text", "text": "A subagent's aside."}},
	}
	emit := func(kind string, fields object) { s.emitTurn(&turn{id: subagent["id"].(string)}, kind, fields) }
	emit("created", object{"turn": subagent})
	emit("content_part.added", object{"item_id": aside["id"], "content_index": 0})
	emit("output_text.delta", object{"item_id": aside["id"], "delta": "A subagent's aside."})
	emit("item.done", object{"item": aside})
	emit("completed", object{"turn": subagent})
	for _, item := range []object{
		{"type": "agent_message", "id": newID("amsg_"), "content": aside["content"], "sender_agent_id": "subagent_1"},
		{"type": "hologram", "id": newID("holo_"), "role": 7, "content": object{"frames": 3}},
	} {
		s.addItem(t, item)
		s.finishItem(t, item)
	}
}
