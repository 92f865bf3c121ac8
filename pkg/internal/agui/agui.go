// Package agui translates between the AG-UI protocol and a session.
package agui

import (
	"context"
	"net/http"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/plainjson"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

const runIDKey = "ag_ui_run"

var asks = frontend.Asks(session.PersonStates)

// Handler serves runs.
type Handler struct{ frontend.Service }

// Start applies a run's input to its session, and returns the function that streams the run.
func (h Handler) Start(
	ctx context.Context, ref session.Ref, agent, user string, input Input,
) (stream func(context.Context, http.ResponseWriter), _ error) {
	head, err := h.Load(ctx, ref, agent, "threadId")
	if err != nil {
		return nil, err
	}
	if err := h.Apply(ctx, head, input.answers()); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(input.Messages, Message.isSpoken) {
		return h.startSnapshot(ctx, ref, agent, input)
	}
	turnID, err := h.turnOfRun(ctx, head, session.TurnRequest{Agent: agent, User: user}, input)
	if err != nil {
		return nil, err
	}
	turn, err := h.Find(ctx, ref, turnID)
	return func(ctx context.Context, writer http.ResponseWriter) {
		r := newRun(ctx, follow.NewFrames(writer), input)
		h.closeEarlierCalls(ctx, r, turn)
		h.stream(ctx, r, turn)
	}, err
}

func (h Handler) stream(ctx context.Context, r *run, turn frontend.Turn) {
	if isComplete := h.Stream(ctx, r.out, turn, r); !isComplete {
		r.fail(frontend.Unfinished("run again with the same messages to go on"))
	}
}

// turnOfRun finds the turn of the last user message, and starts it if there is none.
func (h Handler) turnOfRun(
	ctx context.Context, head session.Head, request session.TurnRequest, input Input,
) (turnID string, _ error) {
	chat := input.chat()
	last, tries, err := h.LastInput(ctx, head, chat)
	if err != nil {
		return "", err
	}
	runID, _ := plainjson.Marshal(input.RunID)
	if turn := tries.Last(); turn != nil {
		// A message is tried again only if its turn failed or was cancelled, and a new run brings nothing after it.
		goesOn := last < len(input.Messages)-1 || len(input.Resume) > 0
		if !tries.LastFailed() || goesOn || string(turn.Metadata[runIDKey]) == string(runID) {
			return turn.ID, nil
		}
	}
	tools, err := frontend.ReadTools(input.toolSpecs())
	if err != nil {
		return "", err
	}
	request.Metadata = event.Metadata{runIDKey: runID}
	request.Context = input.appContext()
	submission := frontend.Submission{Key: tries.NextKey, Request: request, Tools: tools, Asks: asks}
	return h.SendChat(ctx, head, chat, last, submission)
}

// closeEarlierCalls sends the results of calls from an earlier turn. That is needed when one run both answers a call
// and brings a new message, which interrupts the call's turn.
func (h Handler) closeEarlierCalls(ctx context.Context, r *run, turn frontend.Turn) {
	for _, resume := range r.input.Resume {
		id := frontend.CallOfQuestion(resume.InterruptID)
		if !r.called[id] || turn.Head.Call(id) != nil {
			continue
		}
		if history, err := h.Ledger().CallHistory(ctx, turn.Head, id); err == nil && history.TurnID != turn.ID {
			r.sendResult(history.Finished.CallID, history.Finished.Output)
		}
	}
}
