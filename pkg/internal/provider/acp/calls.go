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

// This file passes an agent's calls to the gate: its permission requests for its own tools, and its calls of ours.

// callFields is a tool call, or what has changed of it.
type callFields struct {
	ToolCallID, Name, Title, Status         string
	ToolKind                                string `json:"kind"`
	Content, Locations, RawInput, RawOutput json.RawMessage
}

// agentCall is everything that the agent has reported about one of its calls.
type agentCall struct {
	callFields
	// announcedAs is its first name and title, and askedAs the title in its permission request.
	announcedAs []string
	askedAs     string
	// recorded lists the ids under which the ledger has it.
	recorded []string
	ended    bool
}

// merge applies an update to the call that it names, and returns that call.
func (r *run) merge(change callFields, isStart bool) *agentCall {
	c := r.calls[change.ToolCallID]
	if c == nil || c.ended && isStart {
		c = &agentCall{announcedAs: []string{change.Name, change.Title}}
		r.calls[change.ToolCallID] = c
		r.size.AddItem(len(change.Name) + len(change.Title))
	}
	before := c.heldBytes()
	c.ToolCallID = change.ToolCallID
	c.Name = cmp.Or(change.Name, c.Name)
	c.Title = cmp.Or(change.Title, c.Title)
	c.ToolKind = cmp.Or(change.ToolKind, c.ToolKind)
	setIfPresent := func(into *json.RawMessage, value json.RawMessage) {
		if value != nil && string(value) != "null" {
			*into = value
		}
	}
	setIfPresent(&c.Content, change.Content)
	setIfPresent(&c.RawInput, change.RawInput)
	setIfPresent(&c.RawOutput, change.RawOutput)
	r.size.Add(c.heldBytes() - before)
	return c
}

func (c *agentCall) heldBytes() int {
	return len(c.ToolCallID) + len(c.Name) + len(c.Title) + len(c.ToolKind) +
		len(c.Content) + len(c.RawInput) + len(c.RawOutput)
}

// dropOutput forgets the output of a call that has ended. That is a tool's, so it is no part of the answer's size.
func (r *run) dropOutput(c *agentCall) {
	if c.ended {
		r.size.Add(-len(c.Content) - len(c.RawOutput))
		c.Content = nil
		c.RawOutput = nil
	}
}

// toolNameForms are how agents name a tool of an MCP server.
var toolNameForms = []string{"%s-%s", "%s/%s", "%s_%s", "%s.%s", "mcp__%s__%s", "%[2]s (%[1]s MCP Server)"}

// isOurs reports whether a call is for one of our tools, which the gate checks when the call arrives over MCP. A model
// could imitate our tool's name in the title of a command or an edit, or in its arguments, so those never count.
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

// asCall gives the call a new id for the ledger. Remembered approvals are looked up by the name that it picks.
func (r *run) asCall(c *agentCall) provider.Call {
	id := provider.FreshCallID(r.host, c.ToolCallID, c.recorded != nil)
	c.recorded = append(c.recorded, id)
	name := cmp.Or(c.Name, strings.TrimPrefix(c.ToolKind, "other"), c.Title, "tool")
	// An approval that is remembered for the agent's tool must not apply to our tool of the same name.
	if _, taken := r.turn.Agent.Tool(name); taken {
		name = "agent:" + name
	}
	return provider.Call{ID: id, Name: fmt.Sprintf("%.128s", name), Arguments: string(c.RawInput), Remote: true}
}

func (r *run) takeProgress(change callFields, isStart bool) {
	c := r.merge(change, isStart)
	defer r.dropOutput(c)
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

// permissionRequest is an agent's request to run one of its own tools.
type permissionRequest struct {
	ToolCall callFields
	Options  []struct{ OptionID, Name, Kind string }
	// answer takes an option's id, or nothing for a request that is cancelled.
	answer chan string
}

// choose returns the option of the first kind that is on offer. Callers list the "once" kind first: Turnbook remembers
// answers itself, so that the gate sees every call.
func (q *permissionRequest) choose(kinds ...string) string {
	for _, kind := range kinds {
		for _, option := range q.Options {
			if option.Kind == kind {
				return option.OptionID
			}
		}
	}
	return ""
}

// waiter is a *permissionRequest or a *toolCall that has no answer yet, with its id in the ledger.
type waiter struct {
	id    string
	asked any
}

func (r *run) takePermissionRequest(q *permissionRequest) {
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
		offered := event.Option{ID: option.OptionID, Name: option.Name, Kind: option.Kind}
		call.Permission.Options = append(call.Permission.Options, offered)
	}
	r.host.Call(call)
	r.waits = append(r.waits, waiter{call.ID, q})
	r.size.AddItem(0)
}

func (r *run) takeToolCall(asked *toolCall) {
	id := "mcp_" + strings.ToLower(rand.Text())
	r.host.Call(provider.Call{ID: id, Name: asked.name, Arguments: string(r.scrubJSON(asked.arguments))})
	r.waits = append(r.waits, waiter{id, asked})
	r.usedTools = true
	r.size.AddItem(len(asked.name) + len(asked.arguments))
}

// answerWaits answers each waiting request that the ledger now has a verdict or a result for.
func (r *run) answerWaits() {
	r.waits = slices.DeleteFunc(r.waits, func(w waiter) bool {
		result, finished := r.host.Result(w.id)
		chosen, permitted := r.host.Permitted(w.id)
		switch q, isPermission := w.asked.(*permissionRequest); {
		case !isPermission && finished:
			r.flush()
			w.asked.(*toolCall).answer <- result
		case isPermission && permitted:
			q.answer <- cmp.Or(chosen, q.choose("allow_once", "allow_always"))
		case isPermission && result.Outcome == event.OutcomeDenied:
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
	case *permissionRequest:
		asked.answer <- ""
	case *toolCall:
		asked.answer <- event.Result{Outcome: event.OutcomeCancelled, Output: "No turn is running, so the tool did not run."}
	}
}
