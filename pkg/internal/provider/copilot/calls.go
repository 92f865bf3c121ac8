package copilot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	sdk "github.com/github/copilot-sdk/go"
	"github.com/github/copilot-sdk/go/rpc"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// call is a tool call that the runtime has told of.
type call struct {
	name, arguments string
	// streamed is the arguments as the model wrote them.
	streamed strings.Builder
	// recorded lists the ids under which the ledger has it.
	recorded []string
	// permitted marks a built-in tool that has been let run.
	pending, permitted, finished bool
}

// request is the runtime's wait for a tool's result, or for a permission.
type request struct {
	ID         string `json:"id"`
	CallID     string `json:"call_id"`
	RecordedAs string `json:"recorded_as"`
	Permission bool   `json:"permission,omitzero"`
	call       provider.Call
}

func (h *hop) call(id string) *call {
	if known := h.calls[id]; known == nil || known.finished {
		h.calls[id] = &call{}
	}
	return h.calls[id]
}

// waiting reports whether only our answers can move the session on.
func (h *hop) waiting(quiet bool) bool {
	return h.pending != nil &&
		!slices.ContainsFunc(h.round, func(c *call) bool { return !c.finished && !c.pending && (c.permitted || !quiet) })
}

// record gives the id for the ledger: the runtime's own, unless the model or a second question has used that before.
func (h *hop) record(id string, c *call) string {
	_, open := h.host.Permitted(id)
	id = provider.FreshCallID(h.host, id, open || c.recorded != nil)
	c.recorded = append(c.recorded, id)
	return id
}

// exactArguments prefers the model's own text, since the runtime's copy has lost the digits of large numbers.
func (c *call) exactArguments(parsed any) string {
	var streamed any
	if err := json.Unmarshal(
		[]byte(c.streamed.String()),
		&streamed,
	); c.streamed.Len() > 0 &&
		(err != nil && !c.pending || reflect.DeepEqual(streamed, parsed)) {
		return c.streamed.String()
	}
	encoded, _ := plainjson.Marshal(parsed)
	return strings.TrimPrefix(string(encoded), "null")
}

func (h *hop) isBuiltin(name string) bool {
	_, ours := h.turn.Agent.Tool(name)
	return !ours && slices.Contains(builtins(h.turn.Agent.Bypass), "builtin:"+name)
}

func (h *hop) started(data *sdk.ToolExecutionStartData) {
	c := h.call(data.ToolCallID)
	c.name, c.arguments = data.ToolName, h.Scrub(c.exactArguments(data.Arguments))
	h.usedBuiltins = h.usedBuiltins || h.isBuiltin(c.name)
}

// notForSubagents answers a subagent at once. It cannot wait, because its work is not in the saved session.
const notForSubagents = "A subagent cannot use this. Report back, and let the main agent do it."

func (h *hop) requested(ctx context.Context, data *sdk.ExternalToolRequestedData, isRoot bool) error {
	// A call that no message made is the runtime's compaction's, which is a subagent in all but name.
	c := h.call(data.ToolCallID)
	if !isRoot || !slices.Contains(h.round, c) {
		return h.sendResult(ctx, data.RequestID, event.Result{Outcome: event.OutcomeDenied, Output: notForSubagents})
	}
	c.pending = true
	id := h.record(data.ToolCallID, c)
	h.pending = append(h.pending, request{
		ID:         data.RequestID,
		CallID:     data.ToolCallID,
		RecordedAs: id,
		call:       provider.Call{ID: id, Name: data.ToolName, Arguments: h.Scrub(c.exactArguments(data.Arguments))},
	})
	return nil
}

func (h *hop) asked(ctx context.Context, data *sdk.PermissionRequestedData, isRoot bool) error {
	question := data.PermissionRequest
	own, isOwn := question.(*rpc.PermissionRequestCustomTool)
	switch {
	case data.ResolvedByHook != nil && *data.ResolvedByHook:
		return nil
	case isOwn && !own.RequiresManagedApproval():
		return h.sendDecision(ctx, data.RequestID, &rpc.PermissionDecisionApproveOnce{})
	case !isRoot:
		return h.sendDecision(ctx, data.RequestID, &rpc.PermissionDecisionReject{Feedback: new(notForSubagents)})
	}
	var about struct{ ToolCallID, Intention string }
	encoded, _ := plainjson.Marshal(question)
	_ = json.Unmarshal(encoded, &about)
	permission := &provider.Permission{
		Question: event.Question{
			Title: h.Scrub(strings.TrimSuffix(fmt.Sprint(question.Kind(), ": ", about.Intention), ": ")),
		},
		Approver: session.PolicyOnly,
	}
	if question.RequiresManagedApproval() {
		permission.Approver = session.PersonOnly
	}
	c := h.call(about.ToolCallID)
	c.pending = true
	id := h.record(about.ToolCallID, c)
	h.pending = append(
		h.pending,
		request{ID: data.RequestID, CallID: about.ToolCallID, RecordedAs: id, Permission: true, call: provider.Call{
			ID:         id,
			Name:       cmp.Or(c.name, string(question.Kind())),
			Arguments:  cmp.Or(c.arguments, h.Scrub(string(encoded))),
			Remote:     true,
			Permission: permission,
		}},
	)
	return nil
}

// completed records what the runtime settled by itself: a built-in tool's result, or a call that it could not make.
func (h *hop) completed(data *sdk.ToolExecutionCompleteData) {
	c := h.call(data.ToolCallID)
	result := &event.Result{Outcome: event.OutcomeOK}
	if data.Result != nil {
		result.Output = h.Scrub(data.Result.Content)
	}
	if !data.Success {
		result.Outcome = event.OutcomeError
		result.Output = h.Scrub(cmp.Or(data.Error, &sdk.ToolExecutionCompleteError{}).Message)
	}
	c.finished = true
	if c.recorded == nil && c.name != "" {
		h.record(data.ToolCallID, c)
	}
	h.pending = slices.DeleteFunc(h.pending, func(asked request) bool { return asked.CallID == data.ToolCallID })
	if len(h.pending) == 0 {
		h.pending = nil
	}
	for _, id := range c.recorded {
		h.host.Call(provider.Call{ID: id, Name: c.name, Arguments: c.arguments, Remote: h.isBuiltin(c.name), Result: result})
	}
}

// answer gives the saved session one of the things that it waits for.
func (h *hop) answer(ctx context.Context, asked request) error {
	c := h.call(asked.CallID)
	h.round = append(h.round, c)
	c.recorded = append(c.recorded, asked.RecordedAs)
	result, _ := h.host.Result(asked.RecordedAs)
	if !asked.Permission {
		return h.sendResult(ctx, asked.ID, result)
	}
	_, c.permitted = h.host.Permitted(asked.RecordedAs)
	if c.permitted {
		h.usedBuiltins = true
		return h.sendDecision(ctx, asked.ID, &rpc.PermissionDecisionApproveOnce{})
	}
	// A rejection without feedback would abort the turn.
	return h.sendDecision(ctx, asked.ID, &rpc.PermissionDecisionReject{Feedback: new(provider.ResultText(result.Output))})
}

var errNotWaiting = &provider.Lost{
	Reason: "Copilot's saved session did not wait for an answer that it had asked for",
	Begun:  true,
}

func (h *hop) sendResult(ctx context.Context, requestID string, result event.Result) error {
	sent := &rpc.ExternalToolTextResultForLlm{
		TextResultForLlm: provider.ResultText(result.Output),
		ResultType:       new("success"),
	}
	// Its other kinds of failure would end the turn.
	if result.Outcome != event.OutcomeOK {
		sent.ResultType = new("failure")
	}
	for _, part := range result.Attachments() {
		if part.Type == event.ImagePart {
			sent.BinaryResultsForLlm = append(sent.BinaryResultsForLlm, rpc.ExternalToolTextResultForLlmBinaryResultsForLlm{
				Type: rpc.ExternalToolTextResultForLlmBinaryResultsForLlmTypeImage, MIMEType: part.MediaType, Data: part.Data,
			})
		}
	}
	taken, err := h.session.RPC.Tools.HandlePendingToolCall(
		ctx,
		&rpc.HandlePendingToolCallRequest{RequestID: requestID, Result: sent},
	)
	if err == nil && !taken.Success {
		return errNotWaiting
	}
	return h.refused(ctx, err)
}

func (h *hop) sendDecision(ctx context.Context, requestID string, decision rpc.PermissionDecision) error {
	taken, err := h.session.RPC.Permissions.HandlePendingPermissionRequest(
		ctx,
		&rpc.PermissionDecisionRequest{RequestID: requestID, Result: decision},
	)
	if err == nil && !taken.Success {
		return errNotWaiting
	}
	return h.refused(ctx, err)
}
