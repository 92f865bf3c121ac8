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

// call is a tool call that the runtime has reported.
type call struct {
	name, arguments string
	// streamed is the arguments as the model wrote them.
	streamed strings.Builder
	// recorded lists the ids under which the ledger has it.
	recorded []string
	// permitted marks a built-in tool that has been allowed to run.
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

func (r *run) call(id string) *call {
	if known := r.calls[id]; known == nil || known.finished {
		r.calls[id] = &call{}
		r.size.AddItem(len(id))
	}
	return r.calls[id]
}

// waiting reports whether only our answers can move the session on.
func (r *run) waiting(quiet bool) bool {
	return r.pending != nil &&
		!slices.ContainsFunc(r.round, func(c *call) bool { return !c.finished && !c.pending && (c.permitted || !quiet) })
}

// record picks the call's id in the ledger. That is the runtime's own id, unless the model or an earlier permission
// request has already used it.
func (r *run) record(id string, c *call) string {
	_, open := r.host.Permitted(id)
	id = provider.FreshCallID(r.host, id, open || c.recorded != nil)
	c.recorded = append(c.recorded, id)
	return id
}

// exactArguments prefers the model's own text, since the runtime's copy has lost the digits of large numbers.
func (c *call) exactArguments(parsed any) string {
	var streamed any
	err := json.Unmarshal([]byte(c.streamed.String()), &streamed)
	malformed := err != nil && !c.pending
	if c.streamed.Len() > 0 && (malformed || reflect.DeepEqual(streamed, parsed)) {
		return c.streamed.String()
	}
	encoded, _ := plainjson.Marshal(parsed)
	return strings.TrimPrefix(string(encoded), "null")
}

func (r *run) isBuiltin(name string) bool {
	_, ours := r.turn.Agent.Tool(name)
	return !ours && slices.Contains(builtins(r.turn.Agent.Bypass), "builtin:"+name)
}

func (r *run) onToolStarted(data *sdk.ToolExecutionStartData) {
	c := r.call(data.ToolCallID)
	c.name = data.ToolName
	c.arguments = r.Scrub(c.exactArguments(data.Arguments))
	r.usedBuiltins = r.usedBuiltins || r.isBuiltin(c.name)
}

// notForSubagents is the immediate answer to a subagent's call. A subagent cannot wait for a real answer, because its
// work is not in the saved session.
const notForSubagents = "A subagent cannot use this. Report back, and let the main agent do it."

func (r *run) onToolRequested(ctx context.Context, data *sdk.ExternalToolRequestedData, isRoot bool) error {
	// A call that belongs to no message comes from the runtime's compaction, which is treated as a subagent.
	c := r.call(data.ToolCallID)
	if !isRoot || !slices.Contains(r.round, c) {
		return r.sendResult(ctx, data.RequestID, event.Result{Outcome: event.OutcomeDenied, Output: notForSubagents})
	}
	c.pending = true
	id := r.record(data.ToolCallID, c)
	r.pending = append(r.pending, request{
		ID:         data.RequestID,
		CallID:     data.ToolCallID,
		RecordedAs: id,
		call:       provider.Call{ID: id, Name: data.ToolName, Arguments: r.Scrub(c.exactArguments(data.Arguments))},
	})
	return nil
}

func (r *run) onPermissionRequested(ctx context.Context, data *sdk.PermissionRequestedData, isRoot bool) error {
	question := data.PermissionRequest
	own, isOwn := question.(*rpc.PermissionRequestCustomTool)
	switch {
	case data.ResolvedByHook != nil && *data.ResolvedByHook:
		return nil
	case isOwn && !own.RequiresManagedApproval():
		return r.sendDecision(ctx, data.RequestID, &rpc.PermissionDecisionApproveOnce{})
	case !isRoot:
		return r.sendDecision(ctx, data.RequestID, &rpc.PermissionDecisionReject{Feedback: new(notForSubagents)})
	}
	var about struct{ ToolCallID, Intention string }
	encoded, _ := plainjson.Marshal(question)
	_ = json.Unmarshal(encoded, &about)
	permission := &provider.Permission{
		Question: event.Question{
			Title: r.Scrub(strings.TrimSuffix(fmt.Sprint(question.Kind(), ": ", about.Intention), ": ")),
		},
		Approver: session.PolicyOnly,
	}
	if question.RequiresManagedApproval() {
		permission.Approver = session.PersonOnly
	}
	c := r.call(about.ToolCallID)
	c.pending = true
	id := r.record(about.ToolCallID, c)
	r.pending = append(r.pending, request{
		ID:         data.RequestID,
		CallID:     about.ToolCallID,
		RecordedAs: id,
		Permission: true,
		call: provider.Call{
			ID:         id,
			Name:       cmp.Or(c.name, string(question.Kind())),
			Arguments:  cmp.Or(c.arguments, r.Scrub(string(encoded))),
			Remote:     true,
			Permission: permission,
		},
	})
	return nil
}

// onToolCompleted records a call that the runtime ended by itself: a built-in tool, or a call that it could not make.
func (r *run) onToolCompleted(data *sdk.ToolExecutionCompleteData) {
	c := r.call(data.ToolCallID)
	result := &event.Result{Outcome: event.OutcomeOK}
	if data.Result != nil {
		result.Output = r.Scrub(data.Result.Content)
	}
	if !data.Success {
		result.Outcome = event.OutcomeError
		result.Output = r.Scrub(cmp.Or(data.Error, &sdk.ToolExecutionCompleteError{}).Message)
	}
	c.finished = true
	if c.recorded == nil && c.name != "" {
		r.record(data.ToolCallID, c)
	}
	r.pending = slices.DeleteFunc(r.pending, func(asked request) bool { return asked.CallID == data.ToolCallID })
	if len(r.pending) == 0 {
		r.pending = nil
	}
	for _, id := range c.recorded {
		r.host.Call(provider.Call{ID: id, Name: c.name, Arguments: c.arguments, Remote: r.isBuiltin(c.name), Result: result})
	}
}

// answer gives the saved session one of the things that it waits for.
func (r *run) answer(ctx context.Context, asked request) error {
	c := r.call(asked.CallID)
	r.round = append(r.round, c)
	c.recorded = append(c.recorded, asked.RecordedAs)
	result, _ := r.host.Result(asked.RecordedAs)
	if !asked.Permission {
		return r.sendResult(ctx, asked.ID, result)
	}
	_, c.permitted = r.host.Permitted(asked.RecordedAs)
	if c.permitted {
		r.usedBuiltins = true
		return r.sendDecision(ctx, asked.ID, &rpc.PermissionDecisionApproveOnce{})
	}
	// A rejection without feedback would abort the turn.
	return r.sendDecision(ctx, asked.ID, &rpc.PermissionDecisionReject{Feedback: new(provider.ResultText(result.Output))})
}

var errNotWaiting = &provider.Lost{
	Reason: "Copilot's saved session did not wait for an answer that it had asked for",
	Begun:  true,
}

func (r *run) sendResult(ctx context.Context, requestID string, result event.Result) error {
	sent := &rpc.ExternalToolTextResultForLlm{
		TextResultForLlm: provider.ResultText(result.Output),
		ResultType:       new("success"),
	}
	// Always use "failure", since the runtime's other types of failed result would end the turn.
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
	taken, err := r.session.RPC.Tools.HandlePendingToolCall(
		ctx,
		&rpc.HandlePendingToolCallRequest{RequestID: requestID, Result: sent},
	)
	if err == nil && !taken.Success {
		return errNotWaiting
	}
	return r.requestError(ctx, err)
}

func (r *run) sendDecision(ctx context.Context, requestID string, decision rpc.PermissionDecision) error {
	taken, err := r.session.RPC.Permissions.HandlePendingPermissionRequest(
		ctx,
		&rpc.PermissionDecisionRequest{RequestID: requestID, Result: decision},
	)
	if err == nil && !taken.Success {
		return errNotWaiting
	}
	return r.requestError(ctx, err)
}
