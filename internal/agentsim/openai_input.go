package agentsim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	messageEvent = "agent.session.input.message"
	resultEvent  = "agent.session.input.tool_result"
	cancelEvent  = "agent.session.input.cancel"
)

func eventType(event json.RawMessage) string {
	var typed struct{ Type string }
	_ = json.Unmarshal(event, &typed)
	return typed.Type
}

// inputOp names a request by its first event.
func inputOp(body []byte) Op {
	var batch struct{ Events []json.RawMessage }
	if json.Unmarshal(body, &batch) == nil && len(batch.Events) > 0 {
		switch eventType(batch.Events[0]) {
		case resultEvent, "user.custom_tool_result", "user.tool_result":
			return SendResult
		case "user.tool_confirmation":
			return SendVerdict
		case cancelEvent, "user.interrupt":
			return SendCancel
		}
	}
	return SendMessage
}

func receiveEvents(r request) reply {
	var batch struct {
		Events []json.RawMessage `json:"events"`
	}
	if decodeStrictly(r.body, &batch) != nil || len(batch.Events) == 0 {
		return refuse(badRequest("events", "events is required."))
	}
	for _, event := range batch.Events {
		var why *refusal
		switch eventType(event) {
		case messageEvent:
			why = r.session.receiveMessage(event, r.Header.Get("Idempotency-Key"))
		case resultEvent:
			why = r.session.receiveResult(event)
		case cancelEvent:
			why = r.session.receiveCancel(event)
		default:
			why = badRequest("events", "Unknown event type.")
		}
		if why != nil {
			return refuse(why)
		}
	}
	return reply{status: http.StatusAccepted}
}

func (s *agentSession) receiveMessage(event json.RawMessage, key string) *refusal {
	var message struct {
		Type  string          `json:"type"`
		Input json.RawMessage `json:"input"`
	}
	if why := decodeStrictly(event, &message); why != nil {
		return why
	}
	prompt, why := readInput(message.Input)
	switch {
	case why != nil:
		return why
	case s.keys[key]:
		return nil
	case s.failure != "":
		return conflict("The session has failed.")
	case s.inputPending:
		return conflict("Earlier input is still pending.")
	}
	s.keys[key] = key != ""
	switch {
	case s.server.quirks.LoseMessages > 0:
		s.server.quirks.LoseMessages--
	case s.busy():
		// It steers the running turn, and starts none of its own.
		turn := s.turns[len(s.turns)-1]
		turn.prompt.Earlier = append(turn.prompt.Earlier, turn.prompt.Input)
		turn.prompt.Input = prompt.Input
	case s.status == "idle":
		s.startTurn(prompt)
	}
	return nil
}

func (s *agentSession) receiveResult(event json.RawMessage) *refusal {
	var sent struct {
		Type    string          `json:"type"`
		TurnID  string          `json:"turn_id"`
		CallID  string          `json:"call_id"`
		Success *bool           `json:"success"`
		Output  json.RawMessage `json:"output"`
		Error   *string         `json:"error"`
	}
	if why := decodeStrictly(event, &sent); why != nil {
		return why
	}
	if sent.Success == nil || *sent.Success != (sent.Error == nil) || *sent.Success != (sent.Output != nil) {
		return badRequest("events", "A result needs success, with output if true and error if false.")
	}
	output := Prompt{Input: *cmp.Or(sent.Error, new(""))}
	// Parts of an output are those of a message.
	if sent.Output != nil && json.Unmarshal(sent.Output, &output.Input) != nil {
		var why *refusal
		output, why = readInput(fmt.Appendf(nil, `[{"role": "user", "content": %s}]`, sent.Output))
		if why != nil {
			return why
		}
	}
	if output.Images != nil && s.server.quirks.TextOnly {
		return errTextOnly
	}
	turn := s.turn(sent.TurnID)
	i := -1
	if turn != nil {
		i = slices.IndexFunc(turn.calls, func(c *call) bool { return c.id == sent.CallID })
	}
	if i < 0 {
		return badRequest("", "Unknown pending tool call: %s", sent.CallID)
	}
	call := turn.calls[i]
	result := Result{Name: call.Name, Success: *sent.Success, Text: output.Input, Files: strings.Join(output.Images, " ")}
	switch {
	case call.result != nil && *call.result == result:
	case call.result != nil:
		return conflict("The call has another result.")
	case turn.status == "cancelled":
		return conflict("The turn was cancelled.")
	default:
		s.answer(turn, call, result)
	}
	return nil
}

// receiveCancel hits whichever turn is running, since a cancel names none.
func (s *agentSession) receiveCancel(event json.RawMessage) *refusal {
	var cancel struct {
		Type string `json:"type"`
	}
	why := decodeStrictly(event, &cancel)
	if why == nil && s.busy() {
		time.AfterFunc(s.server.quirks.CancelDelay, s.cancelTurn)
	}
	return why
}
