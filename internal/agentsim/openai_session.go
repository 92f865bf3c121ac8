package agentsim

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"
)

// agentSession is a session of OpenAI's Agents API. It is guarded by its server's lock, as is everything in it.
type agentSession struct {
	server   *Server
	id       string
	agentID  string
	agent    agentBody
	metadata map[string]string
	created  time.Time

	status, failure string
	deleted         bool
	// inputPending is set between input and its turn.
	inputPending bool
	keys         map[string]bool
	turns        []*turn
	cancelTurn   context.CancelFunc
	setup        string
	hub
}

type turn struct {
	id, status       string
	created, endedAt time.Time
	failure          any
	prompt           Prompt
	usage            Usage
	items            []object
	calls            []*call
	// answered is closed when the round's last call gets its result.
	answered chan struct{}
}

type call struct {
	Call
	id     string
	item   object
	result *Result
}

func (s *Server) newSession(body createBody) *agentSession {
	session := &agentSession{
		server:   s,
		id:       s.quirks.IDPrefix + newID("sess_"),
		agentID:  newID("agent_"),
		agent:    body.Agent,
		metadata: body.Metadata,
		created:  time.Now(),
		status:   "in_progress",
		keys:     map[string]bool{},
	}
	session.agent.Model = cmp.Or(s.quirks.ServedModel, body.Agent.Model)
	s.sessions = append(s.sessions, session)
	return session
}

func (s *agentSession) turn(id string) *turn {
	if i := slices.IndexFunc(s.turns, func(t *turn) bool { return t.id == id }); i >= 0 {
		return s.turns[i]
	}
	return nil
}

func (s *agentSession) running() *turn {
	if last := len(s.turns) - 1; last >= 0 && s.turns[last].endedAt.IsZero() {
		return s.turns[last]
	}
	return nil
}

func (s *agentSession) busy() bool { return s.inputPending || s.running() != nil }

func (s *agentSession) remove() {
	s.deleted = true
	s.cancelTurn()
	s.endAll()
}

func (s *agentSession) setStatus(status string) {
	if s.status != "failed" {
		s.status = status
		s.emit(status, object{"session": s.wire()})
	}
}

func (t *turn) openCalls() []*call {
	return slices.DeleteFunc(slices.Clone(t.calls), func(c *call) bool { return c.result != nil || !t.endedAt.IsZero() })
}

func (s *agentSession) answer(t *turn, c *call, result Result) {
	c.result = &result
	output := object{
		"type":    "function_call_output",
		"id":      newID("fco_"),
		"call_id": c.id,
		"status":  "completed",
		"output":  nil,
		"error":   nil,
	}
	if result.Success {
		output["output"] = []object{{"type": "input_text", "text": result.Text}}
	} else {
		output["error"] = result.Text
	}
	if len(t.openCalls()) == 0 {
		t.status = "in_progress"
		s.setStatus("in_progress")
		close(t.answered)
	}
	s.addItem(t, output)
	s.finishItem(t, c.item)
}

func (s *agentSession) wire() object {
	actions := []object{}
	if t := s.running(); t != nil && s.status == "requires_action" {
		if s.server.quirks.Noise {
			actions = append(
				actions,
				object{"type": "environment_connection", "environment_id": "env_1"},
				object{
					"type":       "mcp_approval_request",
					"turn_id":    t.id,
					"request_id": "req_1",
					"name":       "drop_table",
					"arguments":  object{},
				},
			)
		}
		for _, c := range t.openCalls() {
			actions = append(
				actions,
				object{"type": "function_call", "turn_id": t.id, "call_id": c.id, "name": c.Name, "arguments": s.wireArguments(c)},
			)
		}
	}
	return object{
		"id":               s.id,
		"object":           "agent.session",
		"status":           s.status,
		"required_actions": actions,
		"error":            orNull(s.failure),
		"created_at":       s.created.Unix(),
		"last_active_at":   time.Now().Unix(),
		"metadata":         s.metadata,
		"usage":            nil,
		"environment":      object{"type": "none"},
		"agent": object{
			"id":           s.agentID,
			"model":        s.agent.Model,
			"instructions": s.agent.Instructions,
			"tools":        s.agent.Tools,
		},
	}
}

func (s *agentSession) wireArguments(c *call) any {
	if s.server.quirks.StringArguments || !json.Valid([]byte(c.Arguments)) {
		return c.Arguments
	}
	return json.RawMessage(c.Arguments)
}

func (s *agentSession) wireTurn(t *turn) object {
	wire := object{
		"id":           t.id,
		"object":       "agent.session.turn",
		"session_id":   s.id,
		"agent_id":     s.agentID,
		"subagent_id":  nil,
		"status":       t.status,
		"created_at":   t.created.Unix(),
		"started_at":   t.created.Unix(),
		"completed_at": nil,
		"error":        t.failure,
		"usage":        nil,
	}
	if !t.endedAt.IsZero() {
		wire["completed_at"] = t.endedAt.Unix()
		if time.Since(t.endedAt) >= s.server.quirks.UsageDelay {
			used := t.usage.wire()
			if edit := s.server.quirks.HostedUsage; edit != nil {
				edit(0, used)
			}
			wire["usage"] = used
		}
	}
	return wire
}

// subagentTurn is a turn that is not the root agent's, though it shows up beside one.
func (s *agentSession) subagentTurn(beside *turn) object {
	wire := s.wireTurn(beside)
	wire["id"] = "sub" + beside.id
	wire["subagent_id"] = "subagent_1"
	wire["status"] = "completed"
	return wire
}
