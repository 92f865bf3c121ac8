package agui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
	"github.com/turnbook/turnbook/pkg/internal/turns"
)

const (
	maxFrontToolBytes = 256 << 10
	runIDKey          = "ag_ui_run"
	// maxRetriesOfMessage bounds how often one message may fail and be sent again.
	maxRetriesOfMessage = 20
)

// interruptID differs for each of a call's questions, so that a late answer to one is not mistaken for the answer to
// the next.
func interruptID(callID string, asksOutcome bool, revision int) string {
	switch {
	case asksOutcome:
		return callID + ":outcome"
	case revision > 1:
		return fmt.Sprint(callID, ":", revision)
	default:
		return callID
	}
}

func (r Resume) callID() string {
	id, _, _ := strings.Cut(r.InterruptID, ":")
	return id
}

// answer is for the call as its interrupt showed it.
func (h Handler) answer(
	ctx context.Context,
	ref session.Ref,
	call turns.Pending,
	decision session.ResolveApproval,
) error {
	answer := turns.Answer{ResolveApproval: decision, Revision: call.Revision}
	if call.Revision > 1 {
		answer.Arguments = call.Arguments
	}
	_, err := h.Turns.Answer(ctx, auth.CallerOf(ctx), ref, answer)
	return err
}

// applyAnswers records the input's answers to calls that still wait. Other answers are ignored: they are old, or
// someone else answered first, and the stream will show that.
func (h Handler) applyAnswers(ctx context.Context, head session.Head, input Input) error {
	pending, err := h.Turns.AllPending(ctx, head)
	if err != nil {
		return err
	}
	byID := map[string]turns.Pending{}
	for _, call := range pending {
		byID[call.CallID] = call
	}
	var answers []func() error
	who := auth.CallerOf(ctx)
	post := func(callID string, result turns.ResultRequest) func() error {
		return func() error {
			if !who.Has(auth.ScopeResults) {
				return auth.LacksScope(auth.ScopeResults, "a tool's result")
			}
			_, err := h.Turns.PostResult(ctx, who, head.Ref, callID, result)
			return err
		}
	}
	for _, message := range input.Messages {
		call := byID[message.ToolCallID]
		if message.Role == "tool" && call.State == session.AwaitingResult && call.Runner == event.ByClient {
			answers = append(answers, post(call.CallID, message.result()))
		}
	}
	for i, resume := range input.Resume {
		call := byID[resume.callID()]
		if !slices.Contains(session.PersonStates, call.State) ||
			resume.InterruptID != interruptID(call.CallID, call.State == session.AwaitingResolution, call.Revision) {
			continue
		}
		if !who.Has(auth.ScopeApprove) {
			return auth.LacksScope(auth.ScopeApprove, "answering an interrupt")
		}
		decision, result, err := resume.read(call.State)
		switch {
		case err != nil:
			return apierr.Invalid(fmt.Sprintf("resume[%d].payload", i), "%s", err)
		case call.State == session.AwaitingApproval:
			answers = append(answers, func() error { return h.answer(ctx, head.Ref, call, decision) })
		case resume.Status == "cancelled":
			answers = append(answers, func() error {
				_, err := h.Turns.Engine.Apply(ctx, head.Ref, session.Cancel{TurnID: head.Active.ID})
				return err
			})
		default:
			answers = append(answers, post(call.CallID, result))
		}
	}
	for _, answer := range answers {
		err := answer()
		refusal, refused := errors.AsType[*apierr.Error](err)
		tooLate := refused && refusal.Kind == apierr.Conflict
		if err != nil && !tooLate {
			return err
		}
	}
	return nil
}

// turnOfRun finds the turn of the last user message, and starts it if there is none. Every run resends all the
// messages.
func (h Handler) turnOfRun(ctx context.Context, head session.Head, agent string, input Input) (turnID string, _ error) {
	last := len(input.Messages) - 1
	for last >= 0 && input.Messages[last].Role != event.UserRole {
		last--
	}
	if last < 0 {
		return "", apierr.Invalid("messages", "there is no message from the user; add one")
	}
	runID, _ := plainjson.Marshal(input.RunID)
	for try := range maxRetriesOfMessage {
		key := input.Messages[last].key(try)
		turn, err := h.Turns.Engine.Ledger.Turn(ctx, head, session.TurnID(head.Ref, key))
		switch {
		case err != nil:
			return "", err
		case turn == nil && turnID != "" && (last < len(input.Messages)-1 || len(input.Resume) > 0):
			return turnID, nil
		case turn == nil || !head.Exists():
			request := session.TurnRequest{Agent: agent, Metadata: event.Metadata{runIDKey: runID}}
			return h.startRun(ctx, head, key, input, last, request)
		}
		// A message is tried again only if its turn failed or was cancelled, and this is a new run.
		unsuccessful := turn.Status == session.Failed || turn.Status == session.Cancelled
		sameRun := string(turn.Metadata[runIDKey]) == string(runID)
		if !unsuccessful || sameRun {
			return turn.ID, nil
		}
		turnID = turn.ID
	}
	return turnID, nil
}

func (h Handler) startRun(
	ctx context.Context,
	head session.Head,
	key string,
	input Input,
	last int,
	request session.TurnRequest,
) (string, error) {
	tools, err := input.frontTools()
	if err != nil {
		return "", err
	}
	// The turn also takes the user messages just before the last one, if they have had no turn of their own.
	first := last
	for ; first > 0 && last-first < turns.MaxParts && input.Messages[first-1].Role == event.UserRole; first-- {
		earlierID := session.TurnID(head.Ref, input.Messages[first-1].key(0))
		sent, err := h.Turns.Engine.Ledger.Turn(ctx, head, earlierID)
		if err != nil {
			return "", err
		}
		if sent != nil {
			break
		}
	}
	request.Kind = event.MessageTurn
	request.IfBusy = session.Interrupt
	request.Stream = true
	request.Input = input.appContext()
	for i := first; i <= last; i++ {
		// A front end resends a message that was refused. Skip it, or every later message would be refused too.
		parts, err := input.Messages[i].parts()
		if err != nil && i == last {
			return "", err
		}
		request.Input = append(request.Input, parts...)
	}
	if !head.Exists() {
		if err := h.seedThread(ctx, head.Ref, request.Agent, input.Messages[:first]); err != nil {
			return "", err
		}
	}
	frontTools, err := h.Turns.Agents.StoreFrontTools(ctx, tools)
	if err != nil {
		return "", err
	}
	return h.Turns.Accept(ctx, turns.Submission{Ref: head.Ref, Key: key, Request: request, FrontTools: frontTools})
}

// seedThread opens a session with the text of a conversation that began elsewhere.
func (h Handler) seedThread(ctx context.Context, ref session.Ref, agent string, earlier []Message) error {
	var entries []event.Entry
	for _, message := range earlier {
		parts, err := message.parts()
		wanted := message.Role == event.UserRole || message.Role == event.AssistantRole && message.text() != ""
		if err == nil && wanted {
			entries = append(entries, event.Entry{Role: message.Role, Content: parts})
		}
	}
	if entries == nil {
		return nil
	}
	options := session.Open{Agent: agent, Context: &event.ContextAdded{Messages: entries}}
	_, _, err := h.Turns.Open(ctx, auth.CallerOf(ctx), ref, options)
	return err
}
