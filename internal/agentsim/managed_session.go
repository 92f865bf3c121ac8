package agentsim

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// managedSession is a session of Anthropic's API. It is guarded by its server's lock.
type managedSession struct {
	hub
	server                            *Server
	id, agentID, model, system, setup string
	tools                             []string
	metadata                          map[string]string
	created                           time.Time
	selfHosted, previews              bool
	// sealed means that the environment allows no host. That binds the web tools too, though they run outside it.
	sealed bool

	status  string
	deleted bool
	// events is the history, and queued the messages that wait to be processed.
	events, queued []object
	turns          []*turn
	// working is set while a goroutine runs turns, and stop interrupts the one that it is on.
	working bool
	stop    context.CancelFunc
	calls   []*managedCall
	// answered is signalled whenever a call gets an answer.
	answered chan struct{}
}

type managedCall struct {
	Call
	id      string
	event   object
	verdict string
	result  *Result
}

func (s *Server) eachManagedCall(do func(*managedSession, *managedCall)) {
	s.locked(func() {
		for _, session := range s.managed {
			for _, c := range session.calls {
				if c.result == nil {
					do(session, c)
				}
			}
		}
	})
}

// ConfirmCalls gives a verdict on every call that waits for one, as another client might.
func (s *Server) ConfirmCalls(verdict string) {
	s.eachManagedCall(func(session *managedSession, c *managedCall) {
		if c.asks() {
			session.confirm(c, object{"type": "user.tool_confirmation", "tool_use_id": c.id, "result": verdict})
		}
	})
}

func (c *managedCall) asks() bool {
	return c.verdict == "" && c.Permission != "" && c.Permission != "allow" && c.Permission != "deny"
}

func (s *managedSession) wire() object {
	return object{
		"id":          s.id,
		"type":        "session",
		"status":      s.status,
		"metadata":    s.metadata,
		"archived_at": nil,
		"created_at":  s.created,
		"agent":       object{"id": s.agentID, "model": object{"id": s.model}, "system": s.system},
	}
}

func (s *managedSession) stream(event object) {
	encoded, _ := json.Marshal(event)
	s.send(s.server.quirks, event["type"].(string), "event: message\ndata: "+string(encoded)+"\n\n")
}

func (s *managedSession) record(event object) string {
	if s.status == "terminated" {
		return ""
	}
	id, _ := event["id"].(string)
	event["id"] = cmp.Or(id, newID("sevt_"))
	event["processed_at"] = time.Now()
	s.events = append(s.events, event)
	s.stream(event)
	return event["id"].(string)
}

func (s *managedSession) idle(reason string) {
	if s.record(object{"type": "session.status_idle", "stop_reason": object{"type": reason}}) != "" {
		s.status = "idle"
	}
}

func (s *managedSession) run() {
	if s.record(object{"type": "session.status_running"}) != "" {
		s.status = "running"
	}
}

func (s *managedSession) terminate() {
	s.record(object{"type": "session.status_terminated"})
	s.status = "terminated"
	s.stop()
}

func (s *managedSession) remove() {
	s.record(object{"type": "session.deleted"})
	s.status = "terminated"
	s.deleted = true
	s.stop()
	s.endAll()
}

// receive reports whether it kept the event. It drops an answer to a call that is already resolved.
func (s *managedSession) receive(event object) (kept bool, _ *refusal) {
	var sent struct {
		Type        string         `json:"type"`
		Content     []contentBlock `json:"content"`
		CustomID    string         `json:"custom_tool_use_id"`
		ToolUseID   string         `json:"tool_use_id"`
		IsError     bool           `json:"is_error"`
		Result      string         `json:"result"`
		DenyMessage string         `json:"deny_message"`
	}
	encoded, _ := json.Marshal(event)
	why := decodeStrictly(encoded, &sent)
	found, badBlock := readBlocks(sent.Content)
	if why := cmp.Or(why, badBlock); why != nil {
		return false, why
	}
	i := slices.IndexFunc(s.calls, func(c *managedCall) bool { return c.id == sent.CustomID+sent.ToolUseID })
	switch {
	case s.status == "terminated":
		return false, badRequest("", "The session has ended.")
	case sent.Type == "user.message":
		return true, s.receiveMessage(event, found)
	case sent.Type == "user.interrupt":
		s.record(event)
		time.AfterFunc(s.server.quirks.CancelDelay, s.stop)
		return true, nil
	case i < 0:
		return false, badRequest("", "No such call.")
	}
	c := s.calls[i]
	resultKinds := map[string]string{
		"":               "user.custom_tool_result",
		"agent.tool_use": pick(s.selfHosted, "user.tool_result", ""),
	}
	isVerdict := sent.Type == "user.tool_confirmation"
	wrongVerdict := c.Permission == "" || c.Permission == "allow" || sent.Result == "allow" && sent.DenyMessage != ""
	wrongResult := sent.Type != resultKinds[c.Event] || c.result == nil && c.asks()
	switch {
	case isVerdict && wrongVerdict, !isVerdict && wrongResult:
		return false, badRequest("", "That is the wrong kind of answer for this call.")
	case s.server.quirks.TextOnly && len(found["image"])+len(found["document"]) > 0:
		return false, errTextOnly
	case c.result != nil, isVerdict && c.verdict != "":
		return false, nil
	case isVerdict:
		s.confirm(c, event)
	default:
		s.record(event)
		s.resolve(c, !sent.IsError, strings.Join(slices.Concat(found["text"], found["search_result"]), "|"))
		c.result.Files = strings.Join(slices.Concat(found["image"], found["document"]), " ")
	}
	return true, nil
}

func (s *managedSession) confirm(c *managedCall, event object) {
	s.record(event)
	c.verdict, _ = event["result"].(string)
	reason, _ := event["deny_message"].(string)
	s.advance(c, reason)
}

// advance runs or denies a call that no client is to run.
func (s *managedSession) advance(c *managedCall, reason string) {
	denied := c.Permission == "deny" || c.verdict != "" && c.verdict != "allow"
	if c.asks() || !denied && (c.Event == "" || c.Event == "agent.tool_use" && s.selfHosted) {
		return
	}
	text := pick(denied, "Denied. "+reason, c.Name+" ran at the provider")
	failed := denied
	if !denied && s.sealed && c.Event == "agent.tool_use" {
		switch c.Name {
		case "web_search":
			text = "No results."
		case "web_fetch":
			text = "The environment does not allow this host."
			failed = true
		}
	}
	result := object{
		"type":        "agent.tool_result",
		"tool_use_id": c.id,
		"is_error":    failed,
		"content":     []object{{"type": "text", "text": text}},
	}
	if c.Event == "agent.mcp_tool_use" {
		result["type"] = "agent.mcp_tool_result"
		result["mcp_tool_use_id"] = c.id
		delete(result, "tool_use_id")
	}
	s.record(result)
	s.resolve(c, !failed, text)
}

func (s *managedSession) resolve(c *managedCall, success bool, text string) {
	c.result = &Result{Name: c.Name, Success: success, Text: text}
	select {
	case s.answered <- struct{}{}:
	default:
	}
}

func (s *managedSession) receiveMessage(event object, found map[string][]string) *refusal {
	switch {
	case len(found) == 0:
		return badRequest("", "A message needs content.")
	case slices.ContainsFunc(s.calls, func(c *managedCall) bool { return c.result == nil }):
		return badRequest("", "The session waits for answers to its calls.")
	}
	event["id"] = newID("sevt_")
	event["processed_at"] = nil
	if s.server.quirks.LoseMessages > 0 {
		s.server.quirks.LoseMessages--
		return nil
	}
	s.queued = append(s.queued, event)
	if !s.working {
		s.working = true
		s.server.running.Go(s.work)
	}
	return nil
}
