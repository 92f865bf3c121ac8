package editor

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/turnbook/turnbook/pkg/client"
)

const (
	actor = "the editor"
	// cancelTimeout limits the request that cancels a turn on the server, after the editor has cancelled.
	cancelTimeout = 30 * time.Second
)

var (
	stopReasons = map[string]sdk.StopReason{
		"max_tokens":        sdk.StopReasonMaxTokens,
		"refusal":           sdk.StopReasonRefusal,
		"max_turn_requests": sdk.StopReasonMaxTurnRequests,
	}
	choices = []sdk.PermissionOption{
		{OptionId: "allow_once", Kind: sdk.PermissionOptionKindAllowOnce, Name: "Allow"},
		{OptionId: "allow_always", Kind: sdk.PermissionOptionKindAllowAlways, Name: "Allow in this session"},
		{OptionId: "reject_once", Kind: sdk.PermissionOptionKindRejectOnce, Name: "Deny"},
	}
	answers = map[sdk.PermissionOptionId]client.Answer{
		"allow_once":   {Decision: client.Allow},
		"allow_always": {Decision: client.Allow, Remember: true},
		"reject_once":  {Decision: client.Deny},
	}
)

// Prompt runs a turn. It interrupts any turn that an earlier editor left unfinished.
func (a *agent) Prompt(ctx context.Context, request sdk.PromptRequest) (sdk.PromptResponse, error) {
	input, err := inputOf(request.Prompt)
	if err != nil {
		return sdk.PromptResponse{}, rpcError(err)
	}
	// A cancel must not cut the send short, or there might be a turn and no id to cancel it by.
	turn, err := a.server.Send(
		context.WithoutCancel(ctx),
		string(request.SessionId),
		client.TurnRequest{Input: input, Stream: true, IfBusy: "interrupt"},
	)
	if err != nil {
		return sdk.PromptResponse{}, rpcError(err)
	}
	ended, err := a.follow(ctx, turn)
	switch {
	case ctx.Err() != nil:
		return sdk.PromptResponse{StopReason: sdk.StopReasonCancelled}, rpcError(a.cancel(ctx, turn))
	case ended.Status == client.Cancelled:
		return sdk.PromptResponse{StopReason: sdk.StopReasonCancelled}, nil
	case ended.Error != nil && ended.Error.Code == "max_steps":
		return sdk.PromptResponse{StopReason: sdk.StopReasonMaxTurnRequests}, nil
	case ended.Error != nil:
		err = ended.Error
	}
	return sdk.PromptResponse{StopReason: cmp.Or(stopReasons[ended.StopReason], sdk.StopReasonEndTurn)}, rpcError(err)
}

func (a *agent) cancel(ctx context.Context, turn client.Turn) error {
	select {
	case <-a.conn.Done():
		return nil
	default:
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer stop()
	_, err := a.server.Cancel(ctx, turn.SessionID, turn.ID)
	return err
}

// follow streams a turn to the editor. It asks for permissions in the background, so that the turn still moves on if a
// call is answered somewhere else.
func (a *agent) follow(ctx context.Context, turn client.Turn) (none client.TurnEnded, _ error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	withdraw := map[string]func(){}
	for update, err := range a.server.FollowTurn(ctx, turn) {
		if err == nil {
			err = a.sendUpdates(ctx, sdk.SessionId(turn.SessionID), updatesFor(update)...)
		}
		switch payload := update.Payload().(type) {
		case client.ApprovalRequested:
			if stopEarlier := withdraw[payload.ID]; stopEarlier != nil {
				stopEarlier()
			}
			question, stop := context.WithCancel(ctx)
			withdraw[payload.ID] = stop
			asking.Go(func() {
				if err := a.ask(question, turn.SessionID, payload); err != nil && question.Err() == nil {
					fail(err)
				}
			})
		case client.ApprovalResolved:
			if stop := withdraw[payload.CallID]; stop != nil {
				stop()
			}
		case client.ResultRequested:
			if payload.Runner == "client" {
				_, err = a.server.PostResult(
					ctx,
					turn.SessionID,
					payload.ID,
					client.Result{Output: "This tool cannot be run from an editor.", IsError: true, Actor: actor},
				)
			}
		case client.TurnEnded:
			return payload, nil
		}
		err = ignoreConflict(err)
		if err != nil {
			return none, cmp.Or(context.Cause(ctx), err)
		}
	}
	return none, context.Cause(ctx)
}

func (a *agent) ask(ctx context.Context, sessionID string, call client.ApprovalRequested) error {
	title := cmp.Or(call.Title, call.Name)
	if call.OverLimit != "" {
		title += ", although " + call.OverLimit
	}
	response, err := a.conn.RequestPermission(ctx, sdk.RequestPermissionRequest{
		SessionId: sdk.SessionId(sessionID), Options: choices, ToolCall: sdk.ToolCallUpdate{
			ToolCallId: sdk.ToolCallId(call.ID),
			Title:      sdk.PatchSet(title),
			RawInput:   sdk.PatchSet(call.Arguments),
		},
	})
	if err != nil {
		return err
	}
	answer := client.Answer{Decision: client.Deny}
	if chosen := response.Outcome.Selected; chosen != nil {
		answer = cmp.Or(answers[chosen.OptionId], answer)
	}
	remember := answer.Remember
	answer = client.Call(call).Answer(answer.Decision)
	answer.Remember = remember
	answer.Actor = actor
	_, err = a.server.Answer(ctx, sessionID, call.ID, answer)
	return ignoreConflict(err)
}

// ignoreConflict drops the error that means that somebody else has answered first.
func ignoreConflict(err error) error {
	if refused, answered := errors.AsType[*client.Error](err); answered && refused.Status == http.StatusConflict {
		return nil
	}
	return err
}
