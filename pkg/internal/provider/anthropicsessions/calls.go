package anthropicsessions

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/provider"
	"github.com/turnbook/turnbook/pkg/internal/provider/anthropicmessages"
	"github.com/turnbook/turnbook/pkg/internal/tool/output"
)

// callOf converts a call's event, and adds the verdict and the result that the history has for it.
func (r *run) callOf(e wireEvent, state turnState) provider.Call {
	call := provider.Call{
		ID:        e.ID,
		Name:      e.Name,
		Arguments: string(e.Input),
		Verdict:   event.Verdict(e.Permission),
		Shared:    true,
		Result:    state.results[e.ID],
		// In a self-hosted environment, the built-in tools are for the client to run.
		Remote: e.Type == mcpCall || e.Type == builtinCall && r.turn.Agent.Bypass.Environment != "self_hosted",
	}
	if e.Server != "" {
		call.Name = e.Server + "__" + e.Name
		call.Server = e.Server
		call.Tool = e.Name
	}
	if verdict := state.verdicts[e.ID]; verdict != "" && call.Verdict != event.Deny {
		call.Verdict = verdict
	}
	// The error that Anthropic gives the model in place of a denied call is not the tool's result.
	if call.Verdict == event.Deny {
		call.Result = nil
	}
	return call
}

// answer sends the verdict or the result that Anthropic needs for a call. It reports whether the call still waits for
// a person, a client or a tool.
func (r *run) answer(ctx context.Context, e wireEvent, call provider.Call) (waiting bool, _ error) {
	if call.Result != nil || call.Verdict == event.Deny {
		return false, nil
	}
	result, finished := r.host.Result(call.ID)
	if call.Verdict != "" && call.Verdict != event.Allow {
		confirmation := object{"type": "user.tool_confirmation", "tool_use_id": call.ID, "result": event.Allow}
		approved := r.host.Approved(call.ID)
		if !approved && !finished {
			return true, nil
		}
		if !approved {
			confirmation["result"] = event.Deny
			confirmation["deny_message"] = provider.ResultText(result.Output)
		}
		if err := r.sendOnce(ctx, "verdict "+call.ID, confirmation); err != nil || !approved {
			return false, err
		}
	}
	if call.Remote || !finished {
		return !call.Remote, nil
	}
	return false, r.deliver(ctx, e, result)
}

func (r *run) deliver(ctx context.Context, call wireEvent, result event.Result) error {
	answer := object{"type": "user.tool_result", "tool_use_id": call.ID}
	if call.Type == customCall {
		answer = object{"type": "user.custom_tool_result", "custom_tool_use_id": call.ID}
	}
	answer["content"] = blocksOf(result)
	answer["is_error"] = result.Outcome != event.OutcomeOK
	err := r.sendOnce(ctx, "result "+call.ID, answer)
	if provider.RefusedContent(err) && result.Blocks != nil {
		answer["content"] = []any{textBlock(provider.WithoutAttachments(result.Output))}
		err = r.sendOnce(ctx, "result "+call.ID, answer)
	}
	if !provider.RefusedContent(err) {
		return err
	}
	// The refusal is final. Without some result, the session would wait for ever.
	notice := "The tool ran and ended as " + string(result.Outcome) + ", but its result was refused. Do not run it again."
	answer["content"] = []any{textBlock(notice)}
	answer["is_error"] = true
	return r.sendOnce(ctx, "result "+call.ID, answer)
}

// sendOnce sends an answer, unless this run has sent it recently. Sending one again is harmless.
func (r *run) sendOnce(ctx context.Context, key string, answer object) error {
	if r.sent[key] {
		return nil
	}
	return provider.Within(ctx, r.host, func(ctx context.Context) error {
		saved, err := r.send(ctx, &r.at, answer)
		if provider.Details(err).Status == http.StatusNotFound {
			if _, readErr := r.getSession(ctx, &r.at); readErr == nil {
				return provider.Final(err.Error())
			}
		}
		r.sent[key] = err == nil
		for _, echo := range saved {
			r.state.take(echo)
		}
		r.resumed = r.resumed || len(saved) > 0
		return err
	})
}

// textBlock returns a block whose text is never empty, since the API refuses that.
func textBlock(text string) object { return object{"type": "text", "text": provider.ResultText(text)} }

func blocksOf(result event.Result) (blocks []any) {
	for _, piece := range output.Split(result) {
		var block struct{ Source json.RawMessage }
		_ = json.Unmarshal(piece.Other, &block)
		isNative := block.Source != nil &&
			slices.Contains([]string{event.ImagePart, event.DocumentPart, "search_result"}, piece.Type)
		switch {
		case piece.IsAttachment():
			blocks = append(blocks, anthropicmessages.Block(piece.Part))
		case isNative:
			blocks = append(blocks, piece.Other)
		default:
			blocks = append(blocks, textBlock(piece.Text+string(piece.Other)))
		}
	}
	return blocks
}
