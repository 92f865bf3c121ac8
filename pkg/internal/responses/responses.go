// Package responses translates between OpenAI's Responses API and sessions. A model is an agent, a conversation is a
// session, and a response is a turn, or the part of one between two of the caller's answers.
package responses

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/apierr"
	"github.com/turnbook/turnbook/pkg/internal/auth"
	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/follow"
	"github.com/turnbook/turnbook/pkg/internal/frontend"
	"github.com/turnbook/turnbook/pkg/internal/ledger"
	"github.com/turnbook/turnbook/pkg/internal/session"
)

// Handler serves one tenant's responses.
type Handler struct {
	frontend.Service
	Tenant string
}

func (h Handler) ref(ctx context.Context, sessionID string) (session.Ref, error) {
	return session.Ref{Tenant: h.Tenant, ID: sessionID}, auth.CallerOf(ctx).CheckSession(sessionID)
}

// reading is one pass over a response's turn.
type reading struct {
	*view
	turn  frontend.Turn
	input []event.Part
}

func (h Handler) open(ctx context.Context, id ID) (reading, error) {
	ref, err := h.ref(ctx, id.SessionID)
	if err != nil {
		return reading{}, err
	}
	turn, err := h.Find(ctx, ref, id.TurnID)
	if refusal, isRefusal := errors.AsType[*apierr.Error](err); isRefusal && refusal.Kind == apierr.NotFound {
		err = notFound(id.String())
	}
	if err != nil {
		return reading{}, err
	}
	accepted, err := ledger.PayloadAt[event.TurnAccepted](ctx, h.Ledger().Reader(turn.Head), turn.AcceptedSeq)
	out := &writer{id: id, response: newResponse(id, turn, accepted)}
	v := &view{id: id, out: out, wantsJSON: turn.WantsJSON, approvals: map[string]string{}}
	return reading{v, turn, accepted.Input}, err
}

func (h Handler) read(ctx context.Context, id ID, limit time.Duration) (reading, error) {
	r, err := h.open(ctx, id)
	if err != nil {
		return r, err
	}
	if _, err := h.Wait(ctx, r.turn, r.view, limit); err != nil {
		return r, err
	}
	if !r.exists() {
		return r, notFound(id.String())
	}
	return r, nil
}

// Get reads a response, once it has ended or some time has passed.
func (h Handler) Get(ctx context.Context, id ID, wait time.Duration) (Response, error) {
	r, err := h.read(ctx, id, wait)
	if err != nil {
		return Response{}, err
	}
	if wait == 0 && r.out.response.Status == inProgress && slices.Contains(r.turn.Head.Queue, id.TurnID) {
		r.out.response.Status = queued
	}
	return r.out.response, nil
}

// HasEnded reports whether the response is as it will stay.
func (r Response) HasEnded() bool { return r.Status != queued && r.Status != inProgress }

// Follow returns the function that streams a response's events, from the one after a number. The first is number 0.
func (h Handler) Follow(ctx context.Context, id ID, after int) (func(context.Context, http.ResponseWriter), error) {
	if id.Index > 0 {
		if _, err := h.read(ctx, id, 0); err != nil {
			return nil, err
		}
	}
	r, err := h.open(ctx, id)
	return func(ctx context.Context, writer http.ResponseWriter) {
		r.out.frames = follow.NewFrames(writer)
		r.out.after = after
		r.out.begin()
		if isComplete := h.Stream(ctx, r.out.frames, r.turn, r.view); !isComplete {
			r.out.breakOff(frontend.Unfinished("retrieve " + id.String() + " with stream and starting_after to go on"))
		}
	}, err
}

// InputItems lists what a response began with: a user's message, or answers to the response before it.
func (h Handler) InputItems(ctx context.Context, id ID) ([]map[string]any, error) {
	r, err := h.read(ctx, id, 0)
	if err != nil {
		return nil, err
	}
	if id.Index == 0 {
		return []fields{userMessage(id, r.input)}, nil
	}
	return append([]fields{}, r.answers...), nil
}

// Cancel ends a response's turn, unless that has ended. A response that has ended stays as it is.
func (h Handler) Cancel(ctx context.Context, id ID) (Response, error) {
	r, err := h.read(ctx, id, 0)
	if err != nil {
		return Response{}, err
	}
	if _, err := h.Turns.Engine.Apply(ctx, r.turn.Head.Ref, session.Cancel{TurnID: id.TurnID}); err != nil {
		return Response{}, err
	}
	return h.Get(ctx, id, 0)
}

// Delete deletes a response's session. A ledger is never rewritten, so that must hold no other turn.
func (h Handler) Delete(ctx context.Context, id ID) error {
	r, err := h.read(ctx, id, 0)
	if err != nil {
		return err
	}
	head := r.turn.Head
	for turn, err := range h.Ledger().AllTurns(ctx, head) {
		if err != nil {
			return err
		}
		if turn.ID != id.TurnID {
			const format = "its conversation has other turns; delete all of that, with DELETE /v1/sessions/%s"
			return apierr.New(apierr.Conflict, "response_not_alone", format, id.SessionID)
		}
	}
	_, err = h.Turns.Engine.Apply(ctx, head.Ref, session.Delete{})
	return err
}
