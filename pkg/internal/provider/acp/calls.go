package acp

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
)

// This file takes an agent's calls to the gate: its questions about its own tools, and its calls of ours.

// callFields is a tool call, or what has changed of it.
type callFields struct {
	ToolCallID, Name, Title, Status         string
	ToolKind                                string `json:"kind"`
	Content, Locations, RawInput, RawOutput json.RawMessage
}

// agentCall is all that the agent has said of one of its calls.
type agentCall struct {
	callFields
	// announcedAs is its first name and title, and askedAs the title in its permission request.
	announcedAs []string
	askedAs     string
	// recorded lists the ids under which the ledger has it.
	recorded []string
	ended    bool
}

func (r *run) merge(change callFields, isStart bool) *agentCall {
	c := r.calls[change.ToolCallID]
	if c == nil || c.ended && isStart {
		c = &agentCall{announcedAs: []string{change.Name, change.Title}}
		r.calls[change.ToolCallID] = c
	}
	c.ToolCallID, c.Name, c.Title, c.ToolKind = change.ToolCallID, cmp.Or(
		change.Name,
		c.Name,
	), cmp.Or(
		change.Title,
		c.Title,
	), cmp.Or(
		change.ToolKind,
		c.ToolKind,
	)
	for into, value := range map[*json.RawMessage]json.RawMessage{&c.Content: change.Content, &c.RawInput: change.RawInput, &c.RawOutput: change.RawOutput} {
		if value != nil && string(value) != "null" {
			*into = value
		}
	}
	return c
}

// toolNameForms are how agents name a tool of an MCP server.
var toolNameForms = []string{"%s-%s", "%s/%s", "%s_%s", "%s.%s", "mcp__%s__%s", "%[2]s (%[1]s MCP Server)"}

// isOurs reports whether a call is for a tool of ours, which meets the gate when it arrives over MCP. A model may choose
// the title of a command or an edit, or give one in its arguments, so those never pass for one.
func (r *run) isOurs(c *agentCall) bool {
	// Copilot announces a call under the model's description of it, if there is one, and asks under the tool's bare name.
	if r.name == copilot && c.askedAs != "" {
		_, ours := r.turn.Agent.Tool(c.askedAs)
		return ours && c.ToolKind == "other"
	}
	if !slices.Contains([]string{"", "other", "read", "search"}, c.ToolKind) {
		return false
	}
	return slices.ContainsFunc(r.turn.Agent.Tools, func(tool config.Tool) bool {
		return slices.ContainsFunc(toolNameForms, func(form string) bool {
			name := fmt.Sprintf(form, serverName, tool.Name)
			return slices.Contains(c.announcedAs, name) && !bytes.Contains(c.RawInput, []byte(name))
		})
	})
}

// asCall is the call under a new id for the ledger. Its name is what a remembered answer goes by.
func (r *run) asCall(c *agentCall) provider.Call {
	id := provider.FreshCallID(r.host, c.ToolCallID, c.recorded != nil)
	c.recorded = append(c.recorded, id)
	name := cmp.Or(c.Name, strings.TrimPrefix(c.ToolKind, "other"), c.Title, "tool")
	// An answer that is remembered for the agent's tool must not stand for ours.
	if _, taken := r.turn.Agent.Tool(name); taken {
		name = "agent:" + name
	}
	return provider.Call{ID: id, Name: fmt.Sprintf("%.128s", name), Arguments: string(c.RawInput), Remote: true}
}

func (r *run) takeProgress(change callFields, isStart bool) {
	c := r.merge(change, isStart)
	progress := event.AgentToolCall{
		ProviderCallID: c.ToolCallID,
		Title:          change.Title,
		Kind:           change.ToolKind,
		Status:         change.Status,
		Input:          change.RawInput,
		Locations:      change.Locations,
	}
	ends := change.Status == "completed" || change.Status == "failed"
	// An output that tool.finished has is not stored twice.
	if ours := r.isOurs(c); !ends && !ours {
		progress.Output = textOf(change.Content)
	}
	r.host.Emit(progress)
	if !ends || c.ended {
		return
	}
	c.ended = true
	if r.isOurs(c) {
		return
	}
	result := &event.Result{Outcome: event.OutcomeOK, Output: cmp.Or(textOf(c.Content), string(c.RawOutput))}
	if change.Status == "failed" {
		result.Outcome = event.OutcomeError
	}
	if c.recorded == nil {
		r.host.Call(r.asCall(c))
	}
	for _, id := range c.recorded {
		r.host.Call(provider.Call{ID: id, Result: result})
	}
}

// question is a permission request.
type question struct {
	ToolCall callFields
	Options  []struct{ OptionID, Name, Kind string }
	// answer takes an option's id, or nothing for a request that is cancelled.
	answer chan string
}

// choose returns the narrowest option for a decision. Turnbook remembers answers itself, so that the gate sees every call.
func (q *question) choose(kinds ...string) string {
	for _, kind := range kinds {
		for _, option := range q.Options {
			if option.Kind == kind {
				return option.OptionID
			}
		}
	}
	return ""
}

// waiter is a *question or a *toolCall, with its id in the ledger.
type waiter struct {
	id    string
	asked any
}

func (r *run) takeQuestion(q *question) {
	if r.turn.Summary {
		q.answer <- q.choose("reject_once")
		return
	}
	c := r.merge(q.ToolCall, false)
	c.askedAs = q.ToolCall.Title
	if once := q.choose("allow_once"); r.isOurs(c) && once != "" {
		q.answer <- once
		return
	}
	call := r.asCall(c)
	call.Permission = &provider.Permission{Question: event.Question{Title: c.Title}}
	for _, option := range q.Options {
		call.Permission.Options = append(
			call.Permission.Options,
			event.Option{ID: option.OptionID, Name: option.Name, Kind: option.Kind},
		)
	}
	r.host.Call(call)
	r.waits = append(r.waits, waiter{call.ID, q})
}

func (r *run) takeToolCall(asked *toolCall) {
	id := "mcp_" + strings.ToLower(rand.Text())
	r.host.Call(provider.Call{ID: id, Name: asked.name, Arguments: string(r.clean(asked.arguments))})
	r.waits = append(r.waits, waiter{id, asked})
	r.usedTools = true
}

// answerWaits gives the agent whatever the ledger now has for it.
func (r *run) answerWaits() {
	r.waits = slices.DeleteFunc(r.waits, func(w waiter) bool {
		result, finished := r.host.Result(w.id)
		chosen, permitted := r.host.Permitted(w.id)
		switch q, isQuestion := w.asked.(*question); {
		case !isQuestion && finished:
			r.flush()
			w.asked.(*toolCall).answer <- result
		case isQuestion && permitted:
			q.answer <- cmp.Or(chosen, q.choose("allow_once", "allow_always"))
		case isQuestion && result.Outcome == event.OutcomeDenied:
			q.answer <- cmp.Or(chosen, q.choose("reject_once", "reject_always"))
		case finished:
			decline(w.asked)
		default:
			return false
		}
		return true
	})
}

func (r *run) withdraw(asked any) {
	r.waits = slices.DeleteFunc(r.waits, func(w waiter) bool {
		if w.asked == asked {
			r.host.Withdraw(w.id)
		}
		return w.asked == asked
	})
}

// dismiss answers what still waits when the turn ends.
func (r *run) dismiss() {
	for _, w := range r.waits {
		if call, ok := w.asked.(*toolCall); ok {
			call.answer <- event.UnknownResult("the turn ended before the tool's result came")
		} else {
			decline(w.asked)
		}
	}
	r.waits = nil
}

// decline answers what an agent asks outside a turn.
func decline(item any) {
	switch asked := item.(type) {
	case *question:
		asked.answer <- ""
	case *toolCall:
		asked.answer <- event.Result{Outcome: event.OutcomeCancelled, Output: "No turn is running, so the tool did not run."}
	}
}
