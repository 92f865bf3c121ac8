package anthropicsessions

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/usage"
)

const (
	customCall     = "agent.custom_tool_use"
	builtinCall    = "agent.tool_use"
	mcpCall        = "agent.mcp_tool_use"
	requiresAction = "requires_action"
)

// turnState is what a turn's events add up to. Neither a repeated event nor the order of a call and its verdict
// matters to it.
type turnState struct {
	begun bool
	seen  map[string]bool
	size  provider.AnswerSize
	// outputs holds the agent's messages and calls, in order.
	outputs []wireEvent
	// outputAt finds an output by its id. touched has the ids of those that are new, or have a new verdict or result.
	outputAt map[string]int
	touched  []string
	verdicts map[string]event.Verdict
	results  map[string]*event.Result

	// stop is why the session is idle, and empty while it runs or has input to act on.
	stop                               string
	lastError                          provider.VendorError
	interrupted, terminated, duplicate bool
	// ended remembers the stop reason across the status_running that comes just before the next turn's message.
	// followed means that this message has come, so that no later event is ours.
	ended    string
	followed bool

	// tokens is the sum of calls.
	tokens usage.Tokens
	calls  []usage.Tokens
	// unmetered holds the model requests that have begun and have no usage.
	unmetered map[string]bool
	// miscounted means that a model request's usage lacks a count, or has a negative one.
	miscounted bool
}

// buildState adds up a turn's events. The first one must be our message.
func buildState(events []wireEvent) turnState {
	s := turnState{
		seen:      map[string]bool{},
		outputAt:  map[string]int{},
		verdicts:  map[string]event.Verdict{},
		results:   map[string]*event.Result{},
		unmetered: map[string]bool{},
	}
	for _, e := range events {
		s.take(e)
	}
	return s
}

// take adds the turn's next event.
func (s *turnState) take(e wireEvent) {
	if s.seen[e.ID] || s.followed {
		return
	}
	s.seen[e.ID] = true
	e.addTo(&s.size)
	if s.begun && e.Type == userMessage {
		s.duplicate = true
		if s.ended != "" {
			s.stop = s.ended
			s.followed = true
			return
		}
	}
	s.begun = true
	s.add(e)
	if s.over() {
		s.ended = s.stop
	} else if e.Type != "session.status_running" && !strings.HasPrefix(e.Type, "session.thread_") {
		s.ended = ""
	}
}

// takeTouched returns the outputs that have been touched since it was last called.
func (s *turnState) takeTouched() (outputs []wireEvent) {
	for _, id := range s.touched {
		if i, isKnown := s.outputAt[id]; isKnown {
			outputs = append(outputs, s.outputs[i])
		}
	}
	s.touched = nil
	return outputs
}

func (s *turnState) add(e wireEvent) {
	if e.isOutput() {
		s.outputAt[e.ID] = len(s.outputs)
		s.outputs = append(s.outputs, e)
		s.touched = append(s.touched, e.ID)
		return
	}
	answers := cmp.Or(e.ToolUseID, e.CustomToolUseID, e.MCPToolUseID)
	if answers != "" {
		s.touched = append(s.touched, answers)
	}
	switch e.Type {
	case "user.tool_confirmation":
		s.verdicts[answers] = event.Deny
		s.stop = ""
		if e.Result == string(event.Allow) {
			s.verdicts[answers] = event.Allow
		}
	case "user.custom_tool_result", "user.tool_result":
		s.results[answers] = resultOf(e)
		s.stop = ""
	case "agent.tool_result", "agent.mcp_tool_result":
		s.results[answers] = resultOf(e)
	case "span.model_request_start":
		s.unmetered[e.ID] = true
	case "span.model_request_end":
		if e.Usage != nil {
			s.addCall(e.Usage.Tokens(), e.IsError)
		}
		// A request that failed was not charged for.
		if e.Usage != nil || e.IsError {
			delete(s.unmetered, e.RequestID)
		}
	case "user.interrupt":
		s.interrupted = s.interrupted || !s.over()
	case "session.error":
		s.lastError = e.Error
	case "session.status_running", "session.status_rescheduled":
		s.stop = ""
	case "session.status_idle":
		s.stop = cmp.Or(e.StopReason.Type, "end_turn")
	case "session.status_terminated", "session.deleted":
		s.terminated = true
	}
}

// addCall checks a model request's usage on its own, since the sum would hide a count that is missing or negative.
func (s *turnState) addCall(reported usage.Tokens, failed bool) {
	call := usage.OfCall(&reported).Checked()
	isEmpty := reported.Input == nil && reported.Output == nil
	s.miscounted = s.miscounted || call.Incomplete || isEmpty && !failed
	s.tokens = s.tokens.Plus(*call.Tokens)
	s.calls = append(s.calls, *call.Tokens)
}

// over reports whether Anthropic has stopped, and waits for nothing.
func (s turnState) over() bool { return s.stop != "" && s.stop != requiresAction }

func (s turnState) usage() usage.Reading {
	incomplete := s.miscounted || len(s.unmetered) > 0
	return usage.Reading{Tokens: &s.tokens, Calls: s.calls, Settled: true, Incomplete: incomplete}
}

// end describes how the turn ended. Call it only if the turn is over or the session is terminated.
func (s turnState) end(account provider.Account) *provider.End {
	end := &provider.End{Usage: s.usage(), Lost: s.terminated || s.duplicate}
	// The cost of a second message is not counted here.
	end.Usage.Incomplete = end.Usage.Incomplete || s.duplicate
	fail := func(message string) { end.Failure = &event.Failure{Code: event.CodeProvider, Message: message} }
	switch {
	// An interrupt ends a turn with the same reason as success.
	case s.interrupted:
		fail("the turn was interrupted at Anthropic, and not by Turnbook")
	case s.stop == "end_turn":
	case s.stop == "refusal":
		end.StopReason = s.stop
	case s.stop != "budget_reached" && s.lastError != provider.VendorError{}:
		end.Failure = account.Failure(s.lastError)
	case s.over():
		// A session at its budget refuses every later message.
		end.Failure = account.Failure(provider.VendorError{Type: s.stop, Message: "the session stopped"})
		end.Lost = true
	default:
		fail("Anthropic's session was terminated or deleted; the next turn starts a new one from the ledger")
	}
	return end
}

func textOf(blocks []json.RawMessage) string {
	var text strings.Builder
	for _, encoded := range blocks {
		var block struct{ Text string }
		_ = json.Unmarshal(encoded, &block)
		text.WriteString(block.Text)
	}
	return text.String()
}

func resultOf(e wireEvent) *event.Result {
	result := &event.Result{Outcome: event.OutcomeOK, Output: textOf(e.Content)}
	if e.IsError {
		result.Outcome = event.OutcomeError
	}
	return result
}
