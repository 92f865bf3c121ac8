package agentsim

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// work runs a turn for each queued message.
func (s *managedSession) work() {
	for {
		var delay time.Duration
		s.server.locked(func() { delay = s.server.quirks.TurnDelay })
		alive := pause(s.server.ctx, delay)
		ctx, cancel := context.WithCancel(s.server.ctx)
		var t *turn
		s.server.locked(func() {
			s.working = alive && len(s.queued) > 0 && s.status != "terminated"
			if s.working {
				s.stop = cancel
				s.answered = make(chan struct{}, 1)
				t = s.begin()
			}
		})
		if t == nil {
			cancel()
			return
		}
		status := s.runSteps(ctx, t)
		cancel()
		s.server.locked(func() {
			for _, c := range s.calls {
				c.result = cmp.Or(c.result, &Result{Name: c.Name, Text: "Interrupted."})
			}
			t.status = status
			s.idle(pick(status == "failed", "retries_exhausted", "end_turn"))
			s.working = len(s.queued) > 0
			alive = s.working
		})
		if !alive {
			return
		}
	}
}

func (s *managedSession) begin() *turn {
	message := s.queued[0]
	s.queued = s.queued[1:]
	s.run()
	s.record(message)
	var blocks []contentBlock
	encoded, _ := json.Marshal(message["content"])
	_ = json.Unmarshal(encoded, &blocks)
	found, _ := readBlocks(blocks)
	t := &turn{id: message["id"].(string), status: "in_progress", prompt: Prompt{
		Instructions: s.system, Tools: s.tools, Images: found["image"], Documents: found["document"],
	}}
	if last := len(found["text"]) - 1; last >= 0 {
		t.prompt.Input = found["text"][last]
		t.prompt.Earlier = found["text"][:last]
	}
	s.turns = append(s.turns, t)
	return t
}

func (s *managedSession) runSteps(ctx context.Context, t *turn) string {
	for {
		var prompt Prompt
		var flagged bool
		var request string
		s.server.locked(func() {
			prompt = t.prompt
			flagged = s.server.isFlagged(s.turns)
			request = s.record(object{"type": "span.model_request_start"})
		})
		step := s.server.decide(prompt, flagged, "unknown_error")
		alive := pause(ctx, step.Think) && s.speak(ctx, step)
		var round []*managedCall
		s.server.locked(func() {
			if alive {
				round = s.request(step.Calls)
			}
			t.usage.add(StepUsage)
			used := StepUsage.anthropic()
			if edit := s.server.quirks.HostedUsage; edit != nil {
				edit(prompt.Round, used)
			}
			s.record(object{
				"type":                   "span.model_request_end",
				"model_request_start_id": request,
				"is_error":               false,
				"model_usage":            used,
			})
			if alive && step.FailWith != "" {
				s.record(object{"type": "session.error", "error": object{"type": step.FailWith, "message": step.FailMessage}})
				if step.FailMessage == "prompt is too long" {
					s.terminate()
				}
			}
		})
		switch {
		case !alive || len(round) > 0 && !s.awaitAnswers(ctx, t, round):
			return "cancelled"
		case step.FailWith != "":
			return "failed"
		case len(round) == 0:
			return "completed"
		}
	}
}

func (s *managedSession) speak(ctx context.Context, step Step) bool {
	var deltaPause time.Duration
	preview := func(event object) {
		s.server.locked(func() {
			deltaPause = s.server.quirks.DeltaPause
			if s.previews {
				// Previews have no ids, so repeating one would be wrong and not merely redundant.
				quirks := s.server.quirks
				quirks.RepeatEvents = false
				encoded, _ := json.Marshal(event)
				s.send(quirks, event["type"].(string), "event: message\ndata: "+string(encoded)+"\n\n")
			}
		})
	}
	for _, text := range step.Say {
		id := newID("sevt_")
		preview(object{"type": "event_start", "event": object{"type": "agent.message", "id": id}})
		for word := range strings.SplitAfterSeq(text, " ") {
			if !pause(ctx, deltaPause) {
				return false
			}
			preview(object{
				"type":     "event_delta",
				"event_id": id,
				"delta":    object{"type": "content_delta", "content": object{"type": "text", "text": word}},
			})
		}
		s.server.locked(func() {
			s.record(object{"type": "agent.message", "id": id, "content": []object{{"type": "text", "text": text}}})
			if s.server.quirks.Noise {
				s.record(object{
					"type":    "agent.thread_message_received",
					"content": []object{{"type": "text", "text": "A subagent's aside."}},
				})
				s.record(object{"type": "workflow_run.hologram", "error": 3, "content": "frames", "stop_reason": "soon"})
			}
		})
	}
	return true
}

func (s *managedSession) request(calls []Call) (round []*managedCall) {
	for _, wanted := range calls {
		c := &managedCall{Call: wanted, id: newID("sevt_")}
		c.event = object{
			"type":  cmp.Or(c.Event, "agent.custom_tool_use"),
			"id":    c.id,
			"name":  c.Name,
			"input": json.RawMessage(cmp.Or(c.Arguments, "{}")),
		}
		if c.Event != "" {
			c.event["evaluated_permission"] = c.Permission
		}
		if c.Event == "agent.mcp_tool_use" {
			c.event["mcp_server_name"] = "docs"
		}
		if verdict := s.server.quirks.VerdictFirst; verdict != "" && c.asks() {
			c.verdict = verdict
			s.record(object{"type": "user.tool_confirmation", "tool_use_id": c.id, "result": verdict})
		}
		s.record(c.event)
		s.advance(c, "")
		round = append(round, c)
	}
	s.calls = append(s.calls, round...)
	return round
}

func (s *managedSession) awaitAnswers(ctx context.Context, t *turn, round []*managedCall) bool {
	for waited := false; ; waited = true {
		var open bool
		s.server.locked(func() {
			open = slices.ContainsFunc(round, func(c *managedCall) bool { return c.result == nil })
			if open {
				t.status = "waiting"
				s.idle(pick(s.server.quirks.EndTurnEarly, "end_turn", "requires_action"))
				return
			}
			if waited {
				s.run()
			}
			t.status = "in_progress"
			t.prompt.Round++
			for _, c := range round {
				t.prompt.Results = append(t.prompt.Results, *c.result)
			}
		})
		if !open {
			return true
		}
		select {
		case <-s.answered:
		case <-ctx.Done():
			return false
		}
	}
}
